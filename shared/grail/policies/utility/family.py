"""The base class of the random-utility families: fitting, errors, draws and storage."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from pydantic import InstanceOf, TypeAdapter

from grail.core.errors import InputError
from grail.core.randomness import generator
from grail.core.records import Choices, Slates, States
from grail.core.store import Store
from grail.policies.registry import Context, Family
from grail.policies.signs import signs_of
from grail.policies.utility.estimates import Estimates, Tastes, as_reported, tabulate
from grail.policies.utility.likelihood import Likelihood, Optimum, Sample
from grail.policies.utility.plain import PlainLikelihood, problems
from grail.policies.utility.specification import specify
from grail.policies.utility.terms import Design, Options, Term, TermGroup

ARRAYS, ARRAYS_FILE = {"parameters", "covariance", "variances"}, "utility.safetensors"
MOST_REFITTED = 120  # terms. A richer family keeps the conditional logit's coefficients for the rest.

_specifications: WeakKeyDictionary[Choices, tuple[Any, tuple[list[Term], Optimum]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class FitRecord:
    """How a fit went."""

    log_likelihood: float = 0
    slates: int = 0
    people: int = 0
    converged: bool = True
    problems: dict[str, str] | None = None  # by term. Unset where errors were not estimated.


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomUtility(Family):
    """People take the option of greatest utility, which is a sum of terms and some noise.

    No term reads an option's rivals, so dropping an option never lowers the chance of another.
    """

    terms: tuple[Term, ...]
    can_decline: bool
    signs: dict[str, int]  # that hold for every person, in every draw
    parameters: InstanceOf[np.ndarray]  # the family's own, and then one for each term
    covariance: InstanceOf[np.ndarray] = field(default_factory=lambda: np.zeros((0, 0)))  # of the first ones
    variances: InstanceOf[np.ndarray] = field(default_factory=lambda: np.zeros(0))  # of the rest
    record: FitRecord = FitRecord()
    file, sees_order, pooled, random_utility = "utility.json", False, True, True

    # What a family defines.

    @classmethod
    def extend(cls, plain: Mapping[str, Any], sample: Sample, context: Context) -> Self:
        """The model from which the search starts, given the fields of the conditional logit."""
        return cls(**plain)

    @property
    def own(self) -> int:
        """How many parameters come before those of the terms."""
        return 0

    def likelihood(self, sample: Sample) -> Likelihood:
        raise NotImplementedError

    def bounded(self, parameters: np.ndarray) -> np.ndarray:
        """The nearest parameters that keep the signs."""
        signed = np.append(np.zeros(self.own, dtype=bool), [bool(term.sign) for term in self.terms])
        return np.where(signed, parameters.clip(min=0), parameters)

    def spread(self) -> Tastes:
        """The population's parameters for the first terms, which are those in which tastes differ."""
        return Tastes(np.zeros((0, 1)), np.ones(1))

    def structure(self) -> dict[str, float]:
        """Its other parameters, by name."""
        return {}

    def remarks(self) -> list[str]:
        """What a reader of its estimates should know."""
        return []

    # What they share.

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Self:
        sample = Sample(choices)
        if isinstance(context.start, cls):
            policy = context.start.with_rest_refitted(sample)
        else:
            terms, plain = _specified(sample, context)
            signs = signs_of(sample.tables, context.signs)
            shared = {"can_decline": choices.can_decline, "signs": signs, "parameters": plain.parameters}
            policy = cls.extend({"terms": tuple(terms), **shared}, sample, context)
        likelihood = policy.likelihood(sample)
        count = len(likelihood.penalties)
        optimum = likelihood.maximise(policy.parameters[:count], f"Fitting {policy.kind}")
        parameters = np.append(optimum.parameters, policy.parameters[count:])
        record = FitRecord(optimum.log_likelihood, sample.count, sample.people, optimum.converged)
        covariance, variances = np.zeros((0, 0)), np.zeros(0)
        if context.errors:
            record = replace(record, problems=problems(sample, policy.terms))
            covariance, variances = likelihood.covariance(optimum.parameters, doubtful=bool(record.problems))
            if count < len(parameters):
                rest = PlainLikelihood(sample, policy.terms[count - policy.own :])
                variances = 1 / (rest.exact(parameters[count:], 0)[1] + rest.penalties)
        return replace(
            policy, parameters=parameters, covariance=covariance, variances=variances, record=record
        )

    def rest(self, sample: Sample) -> np.ndarray:
        """Each option's utility from the terms that a richer family does not fit again."""
        return Design(self.terms[MOST_REFITTED:], sample).times(self.parameters[self.own + MOST_REFITTED :])

    def with_rest_refitted(self, sample: Sample) -> Self:
        """Fits those terms to this sample, so that they owe nothing to the people of an earlier one."""
        if len(self.terms) <= MOST_REFITTED:
            return self
        plain = PlainLikelihood(sample, self.terms).maximise(self.parameters[self.own :]).parameters
        return replace(
            self, parameters=np.append(self.parameters[: self.own + MOST_REFITTED], plain[MOST_REFITTED:])
        )

    def design(self, states: States, slates: Slates) -> Design:
        """The latest is kept, and shared with the draws, which are asked about one batch in turn."""
        latest = self._latest.get("design")
        if not latest or latest[0] is not states or latest[1] is not slates:
            design = self.design_of(Options(states.tables, states.person, slates, self.can_decline))
            if not self._latest:  # it has no draws
                return design
            latest = self._latest["design"] = states, slates, design
        found: Design = latest[2]
        return found

    def design_of(self, options: Options) -> Design:
        return Design(self.terms, options, self._groups)

    def draws(self, count: int, seed: int) -> list[Self]:
        """The model with parameters from their sampling distribution, for the interval of any result."""
        self._check_errors()
        strengths, axes = np.linalg.eigh(self.covariance)
        normal = generator(seed, "parameters").standard_normal((-(-count // 2), len(self.parameters)))
        joint, rest = np.hsplit(normal, [len(strengths)])
        moves = np.hstack([joint @ (axes * np.sqrt(strengths.clip(min=0))).T, rest * np.sqrt(self.variances)])
        mirrored = np.stack([moves, -moves], axis=1).reshape(2 * len(moves), len(self.parameters))[:count]
        drawn = [replace(self, parameters=self.bounded(self.parameters + move)) for move in mirrored]
        shared = {"design": None}
        for policy in drawn:
            vars(policy)["_latest"] = shared
        return drawn

    def coefficients(self) -> pd.Series:
        """By term, in the data's units. Where tastes differ, it is their mean."""
        values, means = self.parameters[self.own :].copy(), self.spread().means
        values[: len(means)] = means
        return pd.Series(as_reported(self.terms) @ values, [term.name for term in self.terms])

    def tastes(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Kinds of people by the coefficients in which they differ, and the share of each kind."""
        spread = self.spread()
        terms = self.terms[: len(spread.points)]
        units, names = np.array([term.unit for term in terms]), [term.name for term in terms]
        apart = (spread.points.T - spread.means) / units
        return pd.DataFrame(
            apart + self.coefficients().to_numpy()[: len(terms)], columns=names
        ), spread.weights

    def estimates(self) -> Estimates:
        self._check_errors()
        return tabulate(self)

    def save(self, store: Store) -> None:
        fields = TypeAdapter(type(self)).dump_python(self, mode="json", exclude=ARRAYS | {"terms"})
        terms = TypeAdapter(tuple[Term, ...]).dump_python(self.terms, mode="json", exclude_defaults=True)
        store.write_json(self.file, fields | {"terms": terms})
        store.write_arrays(ARRAYS_FILE, {name: getattr(self, name) for name in ARRAYS})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        arrays = store.read_arrays(ARRAYS_FILE)
        policy = TypeAdapter(cls).validate_python(
            store.read_json(cls.file) | {name: arrays[name] for name in ARRAYS}
        )
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise store.damaged(ARRAYS_FILE, "it holds values that are not numbers")
        if policy.parameters.shape != (policy.own + len(policy.terms),):
            raise store.damaged(ARRAYS_FILE, f"it does not belong with {cls.file}")
        return policy

    @cached_property
    def _groups(self) -> list[TermGroup]:
        return TermGroup.all_of(self.terms)

    @cached_property
    def _latest(self) -> dict[str, Any]:
        return {}

    def _check_errors(self) -> None:
        if self.record.problems is None:
            raise InputError(f"This {self.kind} was fitted without errors. Fit it again, with train or run.")


def _specified(sample: Sample, context: Context) -> tuple[list[Term], Optimum]:
    """It is kept for as long as the choices are, so that the members of a pool search only once."""
    asked, known = (context.utility, dict(context.signs), context.seed), _specifications.get(sample.choices)
    if not known or known[0] != asked:
        known = _specifications[sample.choices] = asked, specify(sample, *asked)
    return known[1]

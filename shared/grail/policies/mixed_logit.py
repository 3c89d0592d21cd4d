"""The mixed logit, in which tastes are spread over people as a multivariate normal."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy.special import ndtri, rel_entr
from scipy.stats import qmc

from grail.core.errors import InputError
from grail.core.randomness import generator, id_keys, uniform
from grail.core.records import Choices
from grail.policies.registry import POLICIES, Context
from grail.policies.utility.estimates import Tastes
from grail.policies.utility.family import MOST_REFITTED
from grail.policies.utility.likelihood import Likelihood, Optimum, Own, Sample
from grail.policies.utility.mixtures import FEWEST_REPEATING, Mixture, varying_first
from grail.policies.utility.panel import Block, Panel
from grail.policies.utility.plain import NO_PENALTY

MOST_RANDOM = 30
DRAWS = {5000: 256, 80_000: 128, np.inf: 64}  # for up to so many options
MOST_DRAWN = 2**28  # people times terms times draws
POINTS = (32, 64, 128, 256, 512, 1024, 2048)  # that may stand for the population once it is fitted
POINTS_OF_DRAWS = 256
CHECKED_OPTIONS, CLOSE_ENOUGH = 2000, 0.002  # in log-loss, to the most points
FIRST_SPREAD = 0.5
SPREAD_PENALTY = 0.05
SOFTNESS = 0.02  # of the corner at which a signed taste is held to zero
BITS = 30
FEWEST_USEFUL = 0.25  # as a share of the draws
MOST_MOVES, SETTLED = 5, 0.01  # log-likelihood for each parameter
LEAST_CURVATURE = 0.5  # where each person has one run. In a right model the true share is 1.
LOGISTIC_SCALE = 0.65  # a little wider than the standard normal


@POLICIES.register("mixed-logit")
@dataclass(frozen=True, eq=False, kw_only=True)
class MixedLogit(Mixture):
    """Its own parameters are a Cholesky factor of the tastes' covariance. A signed taste is censored at 0."""

    correlated: bool
    draws_per_person: int
    seed: int
    spread_penalty: float
    repeating: int  # people who chose more than once
    points: int = POINTS[-1]  # over which it predicts

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Self:
        """It predicts with as few points as serve, since a simulation's time grows with them."""
        model = super().fit(choices, context)
        if isinstance(context.start, cls):
            return model
        count = max(CHECKED_OPTIONS // choices.slates.item.shape[1], 20)
        checked = choices[generator(context.seed, "points").permutation(len(choices))[:count]]
        exact = model.probabilities(checked.states, checked.slates)
        for points in POINTS[:-1]:
            chances = (fewer := replace(model, points=points)).probabilities(checked.states, checked.slates)
            if rel_entr(exact, chances.clip(min=1e-12)).sum(axis=1).mean() < CLOSE_ENOUGH:
                return fewer
        return model

    @classmethod
    def is_declared(cls, context: Context) -> bool:
        return bool(context.utility.random)

    @classmethod
    def extend(cls, plain: Mapping[str, Any], sample: Sample, context: Context) -> Self:
        settings = context.utility
        fields, _ = varying_first(plain, sample, settings.random)
        count = fields["varying"]
        if count > MOST_RANDOM:
            raise InputError(
                f"utility.random names {count} terms, and the most is {MOST_RANDOM}. Name fewer."
            )
        draws = settings.draws or next(draws for most, draws in DRAWS.items() if len(sample) <= most)
        if sample.people * count * draws > MOST_DRAWN:
            raise InputError(
                f"{draws:,} draws of {count} tastes for each of {sample.people:,} people would not fit in "
                "memory. Lower utility.draws, or name fewer terms in utility.random."
            )
        factor = FIRST_SPREAD * np.eye(count)[_cells(count, settings.correlated)]
        fields["parameters"] = np.append(factor, fields["parameters"])
        return cls(
            **fields,
            correlated=settings.correlated,
            draws_per_person=draws,
            seed=context.seed,
            spread_penalty=SPREAD_PENALTY if settings.penalty else NO_PENALTY,
            repeating=int((np.bincount(sample.person) > 1).sum()),
        )

    @property
    def own(self) -> int:
        return len(self.cells[0])

    @cached_property
    def cells(self) -> tuple[np.ndarray, ...]:
        return _cells(self.varying, self.correlated)

    @cached_property
    def signed(self) -> list[int]:
        return [place for place, term in enumerate(self.terms[: self.varying]) if term.sign]

    def factor(self, parameters: np.ndarray) -> np.ndarray:
        """[K + 1, K + 1] takes normal draws with a one last to tastes with a one last."""
        factor = np.zeros((self.varying + 1,) * 2)
        factor[self.cells] = parameters[: self.own]
        factor[:, -1] = np.append(parameters[self.own : self.own + self.varying], 1)
        return factor

    def likelihood(self, sample: Sample) -> "SimulatedLikelihood":
        return SimulatedLikelihood(self, sample)

    def draws(self, count: int, seed: int) -> list[Self]:
        # They serve for shares of many slates, in which the error of fewer points cancels.
        return super(MixedLogit, replace(self, points=min(self.points, POINTS_OF_DRAWS))).draws(count, seed)

    def kinds(self) -> Tastes:
        return self.spread(self.points)

    def spread(self, size: int = POINTS[-1]) -> Tastes:
        factor = self.factor(self.parameters)[:-1]
        points = factor[:, :-1] @ _population(self.varying, size) + factor[:, -1:]
        points[self.signed] = _censored(points[self.signed])
        return Tastes(points, np.full(points.shape[1], 1 / points.shape[1]))

    def structure(self) -> dict[str, float]:
        if not self.correlated:
            return {}
        tastes, terms = self.spread(), self.terms
        standard = (tastes.points - tastes.means[:, None]) / tastes.spreads[:, None].clip(min=1e-12)
        standard *= np.sign([term.unit for term in terms[: self.varying]])[:, None]
        return {
            f"correlation of {terms[one].name} and {terms[other].name}": standard[one]
            * standard[other]
            @ tastes.weights
            for one, other in combinations(range(self.varying), 2)
        }

    def remarks(self) -> list[str]:
        if not self.varying:
            return ["Tastes showed no sign of differing, so this is a conditional logit."]
        if self.repeating < FEWEST_REPEATING:
            return ["Few people chose more than once, so the spread of tastes rests on its assumed shape."]
        return []


class SimulatedLikelihood(Likelihood):
    """Averages over each person's own quasi-random draws, with an analytic gradient.

    Where people's choices say much of their tastes, few draws from the population fit them. The draws are
    then moved to each person's posterior, and weighted to make up for it.
    """

    tolerance = 2e-3

    def __init__(self, model: MixedLogit, sample: Sample) -> None:
        count, draws, self._model = model.varying, model.draws_per_person, model
        penalties = [model.spread_penalty] * model.own + [term.penalty for term in model.terms[:count]]
        lowest = [-np.inf] * model.own + [0 if term.sign else -np.inf for term in model.terms[:count]]
        own = Own(np.array(penalties), np.array(lowest))
        super().__init__(sample, model.terms[count:MOST_REFITTED], own, model.rest(sample))
        self.panel = Panel(sample, model.terms[:count], draws)
        # The draws' noise can flatten the likelihood in some direction, which would swell every error.
        self.least_curvature = LEAST_CURVATURE * sample.people / len(self.panel.slate) * bool(count)
        ids = sample.tables.people.index[sample.choices.states.person[self.panel.slate]]
        shifts = uniform(model.seed, "tastes", id_keys(ids)[:, None], np.arange(count)) * 2**BITS
        self._net, self._shifts = _net(count, draws), shifts.astype(np.int64)[..., None]
        self.normals = np.ones((len(ids), count + 1, draws), dtype=np.float32)
        self._log_weights = np.full((len(ids), draws), -np.log(draws), dtype=np.float32)
        for block in self.panel.blocks:
            self.normals[block.runs, :-1] = ndtri(self._uniforms(block))
        self._last: dict[bytes, tuple[float, np.ndarray, np.ndarray]] = {}

    def at(self, parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Keeps its last result, since the search and the errors ask again for each point's scores."""
        if (key := parameters.tobytes()) not in self._last:
            self._last = {key: super().at(parameters)}
        return self._last[key]

    def evaluate(self, own: np.ndarray, utilities: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        model, gaps, slopes = self._model, self.panel.gaps(utilities), np.zeros(len(utilities) + 1)
        total, factor = 0.0, model.factor(own).astype(np.float32)
        scores = np.empty((len(self.normals), model.varying, model.varying + 1))
        for block in self.panel.blocks:
            normals = self.normals[block.runs]
            tastes, censoring = self._tastes(factor, normals)
            logs, _, pull = block.evaluate(gaps, tastes, self._log_weights[block.runs], slopes)
            pull[:, model.signed] *= censoring
            scores[block.runs] = pull @ normals.mT
            total += logs.sum()
        row, column = model.cells
        scores = np.hstack([scores[:, row, column], scores[:, :, -1]])
        return total, self.panel.completed(slopes), self.panel.by_person @ scores

    def maximise(self, start: np.ndarray, description: str = "Fitting mixed-logit") -> Optimum:
        if self._useful_share(start) >= FEWEST_USEFUL:
            optimum = super().maximise(start, description)
            if self._useful_share(start := optimum.parameters) >= FEWEST_USEFUL:
                return optimum
        self.tolerance = SETTLED * len(start)  # a closer search would only fit these draws
        self._move_draws(start)
        self._move_draws(start)  # the first move was aimed by a few useful draws
        for _ in range(MOST_MOVES):
            optimum = super().maximise(start, description)
            if np.array_equal(optimum.parameters, start):
                break
            self._move_draws(start := optimum.parameters)
        return replace(optimum, log_likelihood=self(start)[0])

    def _useful_share(self, parameters: np.ndarray) -> float:
        """Of the draws, in effect, for the typical person."""
        squares = np.concatenate([(each**2).sum(axis=1) for *_, each in self._posteriors(parameters)])
        return float(1 / squares.mean() / self._model.draws_per_person)

    def _move_draws(self, parameters: np.ndarray) -> None:
        """To each posterior's mean, with the spread that its curvature gives, and tails that are heavier."""
        model, factor = self._model, self._model.factor(parameters).astype(np.float32)
        self._last = {}
        for block, gaps, posterior in self._posteriors(parameters):
            normals = self.normals[block.runs]
            middle = normals @ posterior[..., None]
            loadings = np.tile(factor[:-1, :-1], (len(middle), 1, 1))
            loadings[:, model.signed] *= self._tastes(factor, normals)[1] @ posterior[..., None]
            information = block.information(gaps, self._tastes(factor, middle)[0])
            root = np.linalg.cholesky(np.eye(model.varying) + loadings.mT @ information @ loadings)
            uniforms = self._uniforms(block)
            below, above = np.log(uniforms), np.log1p(-uniforms)
            moved = middle[:, :-1] + LOGISTIC_SCALE * np.linalg.inv(root).mT @ (below - above)
            scales = np.log(LOGISTIC_SCALE / np.sqrt(2 * np.pi) / root.diagonal(axis1=1, axis2=2))
            ratios = (scales[..., None] - moved**2 / 2 - below - above).sum(axis=1)
            normals[:, :-1], self._log_weights[block.runs] = moved, ratios - np.log(model.draws_per_person)

    def _posteriors(self, parameters: np.ndarray) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
        """Each block, with the panel's gaps, and its draws' shares of each person's likelihood."""
        gaps = self.panel.gaps(self.offset + self.design.times(parameters[self.own :]))
        factor, slopes = self._model.factor(parameters).astype(np.float32), np.zeros(len(gaps))
        for block in self.panel.blocks:
            tastes, _ = self._tastes(factor, self.normals[block.runs])
            yield block, gaps, block.evaluate(gaps, tastes, self._log_weights[block.runs], slopes)[1]

    def _tastes(self, factor: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N, K + 1, R], and the slope of the censoring for each signed taste."""
        tastes, signed = factor @ normals, self._model.signed
        uncensored = tastes[:, signed]
        tastes[:, signed] = _censored(uncensored)
        return tastes, 1 / (1 + np.exp(-(uncensored / SOFTNESS).clip(-15, 15)))

    def _uniforms(self, block: Block) -> np.ndarray:
        """[N, K, R]. A digital shift for each person leaves the points as evenly spread as they were."""
        return np.asarray(((self._net ^ self._shifts[block.runs]) + 0.5) / 2**BITS)


def _cells(count: int, correlated: bool) -> tuple[np.ndarray, ...]:
    return np.tril_indices(count) if correlated else np.diag_indices(count)


def _censored(tastes: np.ndarray) -> np.ndarray:
    """A softplus."""
    return np.asarray(tastes.clip(min=0) + SOFTNESS * np.log1p(np.exp(-abs(tastes / SOFTNESS).clip(max=30))))


def _net(count: int, points: int) -> np.ndarray:
    """[count, points] Sobol's points, as whole numbers of BITS bits."""
    engine = qmc.Sobol(max(count, 1), scramble=False, bits=BITS)
    return (engine.random_base2(int(np.ceil(np.log2(points))))[:points, :count].T * 2**BITS).astype(np.int64)


@lru_cache
def _population(count: int, size: int) -> np.ndarray:
    """[count, size] evenly spread normal points, whose mean and covariance are exact."""
    if not count:
        return np.zeros((0, 1))
    points = ndtri(_net(count, size) / 2**BITS + 0.5 / size)
    strengths, axes = np.linalg.eigh(points @ points.T / size)
    return np.asarray(axes / np.sqrt(strengths.clip(min=1e-3)) @ axes.T @ points)

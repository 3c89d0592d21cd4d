"""A fitted random-utility model as tables, in the data's own units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.text import first_few
from grail.policies.utility.plain import NOT_IDENTIFIED, SEPARATED
from grail.policies.utility.settings import DECLINING
from grail.policies.utility.terms import Term

if TYPE_CHECKING:
    from grail.policies.utility.family import RandomUtility

AT_BOUND, SHRUNK = "at its bound", "shrunk"
NEAR_ZERO = 0.02  # a signed parameter that is smaller does nothing
STEP = 1e-5
COUNTS_HELD = (
    "Each item's running counts are held as they were. They carry part of the effect of its attributes, so "
    "the whole effect is probably larger."
)
MEANINGS = {
    NOT_IDENTIFIED: "The data cannot tell {} apart from other terms, so there is no estimate.",
    SEPARATED: "Some choices are predicted perfectly by {}, so there is no finite estimate.",
    AT_BOUND: (
        "The data show no effect of {} in the direction of its sign, so it is held at about zero. A price is "
        'negative unless it is declared "free" under [signs].'
    ),
}


@dataclass(frozen=True)
class Tastes:
    """Kinds of people, as `points` [terms, kinds], and their shares."""

    points: np.ndarray
    weights: np.ndarray

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.points @ self.weights)

    @property
    def spreads(self) -> np.ndarray:
        return np.asarray(np.sqrt((self.points - self.means[:, None]) ** 2 @ self.weights))


@dataclass(frozen=True, eq=False)
class Estimates:
    """docs/how-to/specify-a-logit.md explains the columns."""

    table: pd.DataFrame  # by term
    covariances: sparse.csr_array  # of the table's estimates. Past the first few hundred, it is diagonal.
    structure: pd.DataFrame  # dissimilarities, classes' shares or correlations, with their errors
    log_likelihood: float
    slates: int
    people: int
    notes: list[str]

    def covariance(self, rows: pd.Index, columns: pd.Index) -> pd.DataFrame:
        """Of these terms' estimates with those. It is NaN for a term that has none."""
        one, other = (self.table.index.get_indexer(names) for names in (rows, columns))
        unknown, block = self.table["estimate"].isna().to_numpy(), self.covariances[one][:, other].toarray()
        return pd.DataFrame(np.where(unknown[one, None] | unknown[other], np.nan, block), rows, columns)


def tabulate(policy: "RandomUtility") -> Estimates:
    terms, record, tastes = policy.terms, policy.record, policy.spread()
    count, units = len(tastes.points), np.array([term.unit for term in terms])
    covariance, derived = _covariances(policy, count)
    estimate, reported = policy.coefficients(), as_reported(terms)
    variances, covariance = covariance.diagonal(), reported @ covariance @ reported.T
    fixed = np.zeros(len(terms) - count)
    positive = tastes.weights @ (policy.tastes()[0].to_numpy() > 0)
    table = pd.DataFrame(
        {
            "kind": [term.kind for term in terms],
            "attribute": [_attribute(term) for term in terms],
            "level": [term.level or "" if term.kind != "constant" else "" for term in terms],
            "base": [term.base or "" for term in terms],
            "item": [_item(term) for term in terms],
            "log": [term.log for term in terms],
            "estimate": estimate,
            "error": np.sqrt(covariance.diagonal().clip(min=0)),
            "spread": np.append(tastes.spreads, fixed) / abs(units),
            "spread_error": np.append(derived[:count], fixed) / abs(units),
            "positive": np.append(positive, estimate.iloc[count:] > 0),
            "problem": [
                (record.problems or {}).get(term.name) or _caveat(term, value, variance)
                for term, value, variance in zip(terms, estimate * units, variances, strict=True)
            ],
        },
        index=estimate.index,
    )
    unknown = table["problem"].isin([NOT_IDENTIFIED, SEPARATED]).to_numpy()
    table.loc[unknown, ["estimate", "error", "spread", "spread_error", "positive"]] = np.nan
    notes = (
        [] if record.converged else ["The search stopped short of a maximum, so the estimates may be off."]
    )
    for problem, meaning in MEANINGS.items():
        if names := list(table.index[table["problem"] == problem]):
            notes.append(meaning.format(first_few(names, 8)))
    shown = (table["kind"] != "control").to_numpy(dtype=bool)
    notes += [] if shown.all() else [COUNTS_HELD]
    return Estimates(
        table[shown],
        covariance[shown][:, shown],
        pd.DataFrame({"estimate": pd.Series(policy.structure(), dtype=float), "error": derived[count:]}),
        record.log_likelihood,
        record.slates,
        record.people,
        notes + policy.remarks(),
    )


def as_reported(terms: Sequence[Term]) -> sparse.csr_array:
    """Takes the terms' parameters to coefficients in the data's units.

    A taste with interactions is given for the average person, and an interaction for one unit of its trait.
    """
    cells = {(place, place): 1 / term.unit for place, term in enumerate(terms)}
    for place, term in enumerate(terms):
        if term.by:
            cells[place, place] *= (-1 if term.by.falling else 1) / term.by.trait.unit
            for main, other in enumerate(terms):
                if other.taste == term.taste and other.kind in ("attribute", "level"):
                    cells[main, place] = term.by.mean / term.unit
    places = np.array(list(cells), dtype=int).reshape(-1, 2).T
    return sparse.csr_array((np.array(list(cells.values()), dtype=float), tuple(places)), (len(terms),) * 2)


def _covariances(policy: "RandomUtility", count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """By the delta method: that of the terms' mean parameters, and the errors of spreads and structure."""

    def derive(parameters: np.ndarray) -> np.ndarray:
        moved = replace(policy, parameters=parameters)
        tastes = moved.spread()
        return np.concatenate([tastes.means, tastes.spreads, list(moved.structure().values())])

    own, middle = policy.own + count, derive(policy.parameters)
    steps = STEP * np.eye(own, len(policy.parameters))
    slopes = (
        np.array([derive(policy.parameters + step) - middle for step in steps]).reshape(own, len(middle)).T
        / STEP
    )
    whole = _with_diagonal(policy.covariance, policy.variances)
    to_means = _with_diagonal(slopes[:count], np.ones(len(policy.parameters) - own))
    derived = np.einsum("ij,jk,ik->i", slopes[count:], whole[:own, :own].toarray(), slopes[count:])
    return to_means @ whole @ to_means.T, np.sqrt(derived.clip(min=0))


def _with_diagonal(block: np.ndarray, rest: np.ndarray) -> sparse.csr_array:
    return sparse.block_diag([sparse.coo_array(block), sparse.diags_array(rest)], format="csr")


def _attribute(term: Term) -> str:
    if term.by:
        return f"{term.attribute} × {term.by.trait.attribute}"
    return "" if term.kind == "constant" else term.attribute


def _item(term: Term) -> str:
    return (
        DECLINING
        if term.declining
        else (term.level if term.kind == "constant" else term.item or term.owner) or ""
    )


def _caveat(term: Term, value: float, variance: float) -> str:
    if term.sign and not term.by and value < NEAR_ZERO:
        return AT_BOUND
    return SHRUNK if term.penalty * variance > 0.1 else ""

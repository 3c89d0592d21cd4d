"""What the mixed and latent-class logits share: which tastes differ, and learning a person's own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.metrics import MANY_OPTIONS
from grail.core.records import (
    ABSENT,
    HISTORY_WINDOW,
    Choices,
    EarlierChoices,
    Slates,
    States,
    Tables,
    batches,
)
from grail.core.text import column_name
from grail.policies.utility.estimates import Tastes
from grail.policies.utility.family import MOST_REFITTED, RandomUtility
from grail.policies.utility.likelihood import Sample
from grail.policies.utility.panel import BLOCK_CELLS, shape_of
from grail.policies.utility.plain import PlainLikelihood
from grail.policies.utility.specification import check_names
from grail.policies.utility.terms import Design, Options, Term, summing

MOST_VARYING, FEW_ATTRIBUTES = 10, 6
CLEAR = 2.5  # standard errors
FEWEST_REPEATING = 30  # people
MOST_CELLS = 250_000  # padded options
MOST_ATTRIBUTES = 100
MOST_REMEMBERED = 2**23  # states times kinds
FAR_BELOW = -1e30  # the utility of padding


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixture(RandomUtility):
    """A logit for each kind of person. Earlier choices say which kind someone is likely to be."""

    varying: int  # how many of the first terms

    @classmethod
    def obstacle(cls, choices: Choices) -> str | None:
        tables = choices.states.tables
        if (np.bincount(choices.states.person) > 1).sum() < FEWEST_REPEATING:
            return f"Fewer than {FEWEST_REPEATING} people chose twice, so tastes cannot be told from chance."
        if tables.items.shape[1] + tables.offer_attributes.shape[1] > MOST_ATTRIBUTES:
            return f"The options have more than {MOST_ATTRIBUTES} attributes, which would take too long."
        _, _, rivals, lengths = shape_of(Sample(choices))
        if rivals @ lengths > MOST_CELLS:
            return "The log has so many options that it would take too long."
        return None

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        design, posterior = self.design(states, slates), self._posterior(states)
        chances = np.zeros(design.options.allowed.shape)
        for rows, columns, utilities in self._utilities(design):
            odds = np.exp(utilities, out=utilities)
            weights = posterior[rows] / odds.sum(axis=0)
            chances[rows[:, None], columns] = np.vecdot(odds, weights).T
        return chances / chances.sum(axis=1, keepdims=True).clip(min=1e-300)

    def kinds(self) -> Tastes:
        """The kinds of people over which it predicts."""
        return self.spread()

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        """[K + 1, R] the tastes with ones last, and the logarithms of their shares."""
        tastes = self.kinds()
        return with_ones(tastes.points), np.log(tastes.weights.clip(min=1e-30)).astype(np.float32)

    @cached_property
    def _remembered(self) -> WeakKeyDictionary[Tables, tuple[pd.Index, np.ndarray]]:
        """The evidence of a simulation's last step, by a hash of the earlier choices that gave it."""
        return WeakKeyDictionary()

    def _posterior(self, states: States) -> np.ndarray:
        """[B, R] in proportion to each kind's chance, given the person's earlier choices."""
        earlier, is_simulated = states.earlier_choices(), states.trail is not None and states.trail.since
        if is_simulated and len(states) * len(self._points[1]) <= MOST_REMEMBERED:
            logs = self._points[1] + self._carried_on(states.tables, earlier)
        else:
            logs = self._points[1] + self._evidence(states.tables, earlier, earlier.rows)
        logs -= logs.max(axis=1, keepdims=True)
        return np.asarray(np.exp(logs.clip(min=-40, out=logs), out=logs))

    def _carried_on(self, tables: Tables, earlier: EarlierChoices) -> np.ndarray:
        """As `_evidence`, but a state that follows one of the last step needs only its newest slate."""
        hashes, rows = _hashes(earlier), earlier.rows.copy()
        keys, known = self._remembered.get(tables) or (pd.Index([]), np.zeros((0, len(self._points[1]))))
        place = keys.get_indexer(pd.Index(hashes[:, :-1].sum(axis=1)))
        rows[place >= 0, :-1] = ABSENT
        evidence = kept = self._evidence(tables, earlier, rows)
        evidence[place >= 0] += known[place[place >= 0]]
        if rows.shape[1] == HISTORY_WINDOW:  # the oldest is about to leave it
            hashes, kept = hashes[:, 1:], evidence - self._evidence(tables, earlier, earlier.rows[:, :1])
        keys, first = np.unique(hashes.sum(axis=1), return_index=True)
        self._remembered[tables] = pd.Index(keys), kept[first]
        return evidence

    def _evidence(self, tables: Tables, earlier: EarlierChoices, rows: np.ndarray) -> np.ndarray:
        """[B, R] the log-likelihood of what each state chose from its `rows` [B, ·] of the earlier slates."""
        state, column = (rows != ABSENT).nonzero()
        place, used = pd.factorize(rows[state, column])
        logs = np.zeros((len(used), len(self._points[1])), dtype=np.float32)
        if len(used):
            options = Options(tables, earlier.person[used], earlier.slates[used], self.can_decline)
            chosen = earlier.chosen[used] % options.allowed.shape[1]
            for slates, columns, utilities in self._utilities(self.design_of(options)):
                taken = np.searchsorted(columns, chosen[slates]).clip(max=len(columns) - 1)
                own = utilities[taken, np.arange(len(slates))]
                logs[slates] = own - np.log(np.exp(utilities, out=utilities).sum(axis=0))
            logs[~options.allowed[np.arange(len(used)), chosen]] = 0  # a decline, which this model never saw
        starts = np.searchsorted(state, np.arange(len(rows) + 1))
        whose = sparse.csr_array((np.ones(len(state), np.float32), place, starts), (len(rows), len(used)))
        return np.asarray(whose @ logs)

    def _utilities(self, design: Design) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some slates, the columns that they use, and [columns, slates, R] utilities less the highest."""
        options, points = design.options, self._points[0]
        values = np.zeros((len(options) + 1, self.varying + 1))
        values[:-1, :-1] = design.dense(self.varying)
        values[:-1, -1] = design.times(np.append(values[-1, :-1], self.parameters[self.own + self.varying :]))
        values[:-1] -= values.take(options.starts[options.slate], axis=0)  # so single precision is enough
        values[-1, -1] = FAR_BELOW
        values = values.astype(np.float32)
        place, sizes = options.padded(np.arange(len(options)), len(options)), np.diff(options.starts)
        order = sizes.argsort(kind="stable")[(sizes == 0).sum() :]
        for run in batches(len(order), max(BLOCK_CELLS // points.shape[1] // max(int(sizes.mean()), 1), 1)):
            rows = order[run]
            columns = np.flatnonzero(options.allowed[rows].any(axis=0))
            utilities = values.take(place[rows][:, columns].T.ravel(), axis=0) @ points
            utilities = utilities.reshape(len(columns), len(rows), -1)
            utilities -= utilities.max(axis=0)
            yield rows, columns, utilities


def _hashes(earlier: EarlierChoices) -> np.ndarray:
    """[B, K] a number for each earlier choice, from all that its likelihood depends on. 0 where none."""
    slates, columns = earlier.slates, np.arange(earlier.slates.item.shape[1])
    shown = (slates.item.astype(np.int64) << 32) + slates.offer
    places = pd.util.hash_array((slates.position * np.int64(2**16) + columns).ravel()).view(np.int64)
    options = pd.util.hash_array(shown.ravel() ^ places)
    whole = np.einsum("pm->p", options.reshape(shown.shape) * slates.shown).view(np.int64)
    hashes = pd.util.hash_array(whole + (earlier.person.astype(np.int64) << 16) + earlier.chosen)
    return np.asarray(np.append(hashes.view(np.int64), 0)[earlier.rows])


def with_ones(tastes: np.ndarray) -> np.ndarray:
    return np.vstack([tastes, np.ones(tastes.shape[1])], dtype=np.float32)


def varying_first(
    plain: Mapping[str, Any], sample: Sample, named: Sequence[str] | None
) -> tuple[dict[str, Any], np.ndarray]:
    """The logit's fields with the terms in which tastes differ first, and [slates, K] their scores."""
    terms, parameters = plain["terms"], plain["parameters"]
    likelihood, count = PlainLikelihood(sample, terms), min(len(terms), MOST_REFITTED)
    _, slopes, _ = likelihood.at(parameters)
    if named is None:
        scores = likelihood.design.totals_by(sample.slate, slopes, count)
        first = _likely_to_vary(terms[:count], scores, sample)
    else:
        known = [name for term in terms for name in _names(term)]
        check_names("random", named, list(dict.fromkeys(known)), "a term in the utility")
        first = [place for place, term in enumerate(terms) if {*_names(term)} & {*named}]
    # A taste with no spread, if it came early, would leave the rest of a Cholesky factor free to turn.
    scores = Design([terms[place] for place in first], sample).totals_by(sample.slate, slopes, len(first))
    ranks = np.argsort(-_evidence_of_spread(scores, sample), kind="stable")
    first, scores = [first[rank] for rank in ranks], scores[:, ranks]
    order = [*first, *(place for place in range(len(terms)) if place not in first)]
    terms = tuple(terms[place] for place in order)
    return {**plain, "terms": terms, "parameters": parameters[order], "varying": len(first)}, scores


def _names(term: Term) -> list[str]:
    """By which `random` can name it."""
    if term.kind in ("trait", "interaction"):
        return []
    return ["constants" if term.kind == "constant" else term.attribute, column_name(term.name)]


def _evidence_of_spread(scores: np.ndarray, sample: Sample) -> np.ndarray:
    """A z for each term: whether one person's choices depart from the logit in the same direction."""
    by_person = summing(sample.person)
    products = (by_person @ scores) ** 2 - by_person @ scores**2
    return np.asarray(products.sum(axis=0) / np.sqrt((products**2).sum(axis=0) + 1e-12))


def _likely_to_vary(terms: Sequence[Term], scores: np.ndarray, sample: Sample) -> list[int]:
    """The numeric attributes if they are few, and any other term whose spread is clear."""
    evidence = _evidence_of_spread(scores, sample)
    evidence[[term.kind in ("trait", "interaction", "control", "missing") for term in terms]] = -np.inf
    if len(sample) > MANY_OPTIONS * sample.count:
        # Many items are then never chosen. Everyone passes them over, which is no difference between people.
        is_flag = np.array([term.level is not None for term in terms], dtype=bool)
        evidence[is_flag & (scores <= 0).all(axis=0)] = -np.inf
    numbers = np.array([term.kind == "attribute" and not term.group for term in terms], dtype=bool)
    evidence += 1e3 * numbers * (numbers.sum() <= FEW_ATTRIBUTES)
    ranked = np.argsort(-evidence, kind="stable")[:MOST_VARYING]
    return list(ranked[evidence[ranked] > CLEAR])

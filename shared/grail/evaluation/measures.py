"""Intervals from a bootstrap over people."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.metrics import batch_size, log_losses, predict
from grail.core.protocols import Policy
from grail.core.randomness import generator
from grail.core.records import Choices, Slates
from grail.evaluation.levels import MOST_LEVELS, is_identifier, levels, people_levels

DRAWS = 1000
PEOPLE_AT_ONCE = 4096

Estimate = dict[str, float | None]  # value, low, high


class Bootstrap:
    """Every statistic is computed on the same draws of people, so a difference of two is paired."""

    def __init__(self, person: np.ndarray, seed: int) -> None:
        codes, people = pd.factorize(person, sort=True)
        self.people = len(people)
        self._by_person = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        draws = generator(seed, "bootstrap")
        counts = (
            np.bincount(draws.integers(self.people, size=self.people), minlength=self.people)
            for _ in range(DRAWS)
        )
        # The first row is the sample itself.
        self._counts = np.stack([np.ones(self.people, np.uint8), *(row.astype(np.uint8) for row in counts)])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """[1 + DRAWS, K] the sums of [N, K] values."""
        by_person = self._by_person @ values.astype(float)
        starts = range(0, self.people, PEOPLE_AT_ONCE)
        parts = (slice(start, start + PEOPLE_AT_ONCE) for start in starts)
        return np.sum([self._counts[:, part] @ by_person[part] for part in parts], axis=0)

    def means(self, values: np.ndarray) -> np.ndarray:
        totals = self.totals(np.column_stack([np.ones(len(values)), values]))
        return totals[:, 1:] / totals[:, :1]

    def mean(self, values: np.ndarray) -> Estimate:
        return self.estimate(self.means(values)[:, 0])

    def distance(self, gaps: np.ndarray) -> Estimate:
        """For the summed size of the mean gaps in [N, K].

        Resampling can only add to such a distance, so percentiles would lie above it. The interval is
        the value, give or take how far the resampled gaps stray from the sample's.
        """
        means = self.means(gaps)
        value = float(np.abs(means[0]).sum())
        if self.people < 2:
            return {"value": value, "low": None, "high": None}
        slack = float(np.quantile(np.abs(means[1:] - means[0]).sum(axis=1), 0.95))
        return {"value": value, "low": max(value - slack, 0), "high": value + slack}

    def estimate(self, draws: np.ndarray) -> Estimate:
        """One person alone gives no interval."""
        low, high = np.quantile(draws[1:], [0.025, 0.975]).tolist() if self.people > 1 else (None, None)
        return {"value": float(draws[0]), "low": low, "high": high}


# MERGED: How well one policy's probabilities describe what people chose.
# MERGED: The share of choices that go to each position, and to each level of an attribute.
LISTED_POSITIONS = 10


def choice_shares(
    choices: Choices, probabilities: Mapping[str, np.ndarray], bootstrap: Bootstrap
) -> list[dict[str, Any]]:
    """For each way of sorting options: real and simulated shares, and the total variation between them."""
    results = []
    for name, level in _sortings(choices):
        names = [*level.categories, *(["(declined)"] if choices.can_decline else [])]
        if len(names) < 2:
            continue
        codes = np.full(choices.one_hot.shape, len(names) - 1)
        codes[:, :-1][choices.slates.shown] = level.codes
        real = by_level(choices.one_hot, codes, len(names))
        simulated = {
            policy: by_level(chances, codes, len(names)) for policy, chances in probabilities.items()
        }
        results.append(
            {
                "by": name,
                "levels": names,
                "real": [bootstrap.estimate(draws) for draws in bootstrap.means(real).T],
                "simulated": {policy: shares.mean(axis=0).tolist() for policy, shares in simulated.items()},
                "distance": {
                    policy: bootstrap.distance((shares - real) / 2) for policy, shares in simulated.items()
                },
            }
        )
    return results


def by_level(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """[N, count] each row's values, summed by their codes."""
    cells = codes + count * np.arange(len(codes))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), len(codes) * count).reshape(-1, count)


def _sortings(choices: Choices) -> Iterator[tuple[str, pd.Categorical]]:
    """A level for each option that was shown. Position comes first, if the log has any."""
    tables, shown = choices.states.tables, choices.slates[choices.slates.shown]
    if choices.ordered:
        places = [*map(str, range(1, LISTED_POSITIONS + 1)), f"{LISTED_POSITIONS + 1} or later"]
        position = pd.Categorical.from_codes(shown.position.clip(max=len(places)) - 1, places)
        yield "position", position.remove_unused_categories()
    if len(np.unique(shown.item)) <= MOST_LEVELS:
        yield "item", levels(tables.items.index.to_series().iloc[shown.item])
    for name, cells in tables.items.drop(columns="title", errors="ignore").items():
        if not is_identifier(cells.iloc[shown.item]):
            yield name, levels(cells.iloc[shown.item].reset_index(drop=True))
    # An offer's column may describe the person, as a query does.
    person = choices.states.person.repeat(choices.slates.sizes)
    for name, cells in tables.offers.items():
        if not is_identifier(cells.iloc[shown.offer]):
            yield name, people_levels(cells.iloc[shown.offer], person=person)


BINS = 10
TIE = 1e-9


def slate_measures(probabilities: np.ndarray, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """Each is [N], and is reported as its mean."""
    return {
        "log_loss": log_losses(probabilities, chosen),
        "top_1": top(probabilities, chosen, 1),
        "top_2": top(probabilities, chosen, 2),
        "consistency_4": (probabilities**4).sum(axis=1),  # the chance that four draws all agree
    }


def top(probabilities: np.ndarray, chosen: np.ndarray, count: int) -> np.ndarray:
    """The chance that the real choice is among the likeliest, when ties are broken at random."""
    own = probabilities[np.arange(len(chosen)), chosen][:, None]
    above = (probabilities > own + TIE).sum(axis=1)
    level = (np.abs(probabilities - own) <= TIE).sum(axis=1)
    return np.clip((count - above) / level, 0, 1)


def calibration(probabilities: np.ndarray, choices: Choices, bootstrap: Bootstrap) -> dict[str, Any]:
    """Each option's stated probability against how often such options were chosen, in equal bins."""
    bins = (probabilities * BINS).astype(int).clip(max=BINS - 1)
    options, stated, happened = (
        by_level(values, bins, BINS) for values in (choices.allowed, probabilities, choices.one_hot)
    )
    counts = options.sum(axis=0)
    curve = [
        {"options": int(count), "stated": float(said / count), "observed": float(seen / count)}
        for count, said, seen in zip(counts, stated.sum(axis=0), happened.sum(axis=0), strict=True)
        if count
    ]
    return {"error": bootstrap.distance((stated - happened) / options.sum(axis=1).mean()), "curve": curve}


# MERGED: One policy's answers on a set of slates, as a table that can be stored and joined across folds.
REORDERED_BATCHES = 2  # a sample will do, and a language model is slow


def score(policy: Policy, choices: Choices, seed: int, *, reorder: bool = True) -> pd.DataFrame:
    """A column of probabilities for each choice, and `order_shift` for the slates that were reordered."""
    probabilities = predict(policy, choices)
    if not reorder:
        return pd.DataFrame(probabilities).add_prefix("p").assign(order_shift=np.nan)
    draws = generator(seed, "reorder")
    rows = draws.permutation(len(choices))[: REORDERED_BATCHES * batch_size(policy, choices)]
    slates, order = _reordered(choices.slates[rows], draws)
    moved = predict(policy, replace(choices[rows], slates=slates))
    before = np.take_along_axis(probabilities[rows], order, axis=1)
    shift = np.full(len(choices), np.nan)
    shift[rows] = np.abs(moved - before).sum(axis=1) / 2
    return pd.DataFrame(probabilities).add_prefix("p").assign(order_shift=shift)


def probabilities_of(scores: pd.DataFrame) -> np.ndarray:
    return scores.drop(columns="order_shift").to_numpy()


def _reordered(slates: Slates, draws: np.random.Generator) -> tuple[Slates, np.ndarray]:
    """The same options dealt to the same positions at random, and [B, M + 1] where each came from."""
    keys = np.where(slates.shown, draws.random(slates.item.shape), 2)
    order = np.pad(keys, ((0, 0), (0, 1)), constant_values=3).argsort(axis=1, kind="stable")
    item, offer = (
        np.take_along_axis(values, order[:, :-1], axis=1) for values in (slates.item, slates.offer)
    )
    return Slates(item, offer, slates.position), order

"""How far rollouts go beyond what a log has seen."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from grail.core.records import ABSENT, batches
from grail.evaluation.exposure import Attribute, Measure, per_person, share
from grail.logs.dataset import Dataset
from grail.predictor.model import OutcomeModel
from grail.predictor.trajectories import final_batches
from grail.simulation.population import Population
from grail.simulation.rollouts import Rollouts

BATCH = 4096
USUAL = 0.95  # of real trajectories
ITEMS = "Options that no logged slate offered"
MOVES = "Moves from one item to the next that nobody made"
SIZES = "Slates of a size that the log lacks"
MIXES = "Slates with a mix of {} that the log lacks"
LENGTH = "Steps past the longest logged session"
AMOUNT = "People who choose more or fewer items in all than real ones did"
UNUSUAL = "Sessions outside the usual range, as the predictor sees them"


class Support:
    """`expected` says how often new real people would go as far: the share of cases that the log saw once."""

    def __init__(
        self,
        dataset: Dataset,
        population: Population,
        mixes: Sequence[Attribute],
        predictor: OutcomeModel | None,
    ) -> None:
        self._mixes, self._item_count, self._predictor = mixes, len(dataset.tables.items), predictor
        self._population = population
        cases: dict[str, list[np.ndarray]] = {}
        rows = dataset.scored[dataset.actions["repeat"].to_numpy()[dataset.scored] == 0]
        for batch in batches(len(rows), BATCH):
            before = dataset.states(rows[batch]).history.current_item
            chosen = dataset.actions["item"].to_numpy()[rows[batch]]
            for name, keys, counted in self._cases(dataset.slates(rows[batch]).item, before, chosen):
                cases.setdefault(name, []).append(keys[counted])
        counts = {name: pd.Series(np.concatenate(keys)).value_counts() for name, keys in cases.items()}
        self._seen = {name: times.index.to_numpy() for name, times in counts.items()}
        self._longest = dataset.actions["session_number"].iloc[rows].value_counts().max()
        self.expected: dict[str, Any] = {
            name: float((times == 1).sum() / max(times.sum(), 1)) for name, times in counts.items()
        } | {LENGTH: 0.0}
        if predictor:
            real = np.vstack([predictor.exposure(states) for states, _ in final_batches(dataset)])
            self._centre = real.mean(axis=0)
            # The ridge keeps a direction in which nobody moved from counting for nothing.
            self._precision = np.linalg.inv(np.cov(real.T, ddof=0) + 1e-3 * np.eye(real.shape[1]))
            self._furthest = np.quantile(self._distance(real), USUAL) + 1e-6
            self.expected[UNUSUAL] = 1 - USUAL
            odd = [predictor.odd_amount(states) for states, _ in final_batches(dataset)]
            self.expected[AMOUNT] = float(np.concatenate(odd).mean())

    def measures(self, rollouts: Rollouts) -> Iterator[Measure]:
        trajectories = rollouts.trajectories
        actions = trajectories.actions
        for name, keys, counted in self._cases(rollouts.slates, trajectories.items_before(), actions.item):
            new = ~np.isin(keys, self._seen[name])
            yield ("support", name), share(new, counted, axis=tuple(range(1, keys.ndim)))
        yield ("support", LENGTH), share(np.arange(actions.item.shape[1]) >= self._longest, actions.taken)
        if self._predictor:
            distance = self._distance(self._population.afterwards(self._predictor.exposure, trajectories))
            yield ("support", UNUSUAL), per_person(distance > self._furthest)
            odd = self._population.afterwards(self._predictor.odd_amount, trajectories)
            yield ("support", AMOUNT), per_person(odd)

    def _cases(
        self, slates: np.ndarray, before: np.ndarray, chosen: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """An integer for each case of a kind, and which of them count."""
        shown = slates != ABSENT
        yield ITEMS, slates, shown
        yield (
            MOVES,
            before.astype(np.int64) * self._item_count + chosen,
            (before != ABSENT) & (chosen != ABSENT),
        )
        yield SIZES, shown.sum(axis=-1), shown.any(axis=-1)
        for attribute in self._mixes:
            # A sum of hashes tells one mix from another, whatever the order.
            hashes = np.append(pd.util.hash_array(attribute.codes[:-1].astype(np.int64) + 1), np.uint64(0))
            yield MIXES.format(attribute.name), hashes[slates].sum(axis=-1), shown.any(axis=-1)

    def _distance(self, exposure: np.ndarray) -> np.ndarray:
        centred = exposure - self._centre
        return ((centred @ self._precision) * centred).sum(axis=1)

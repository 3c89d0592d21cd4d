"""Filling a slate from weighted candidates, and the exact chance of each result.

Items are drawn one at a time, without replacement, in proportion to their weights, from the groups that
still have a place.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from grail.core.records import Arrays, row_counts


@dataclass(frozen=True, eq=False)
class Candidates(Arrays):
    """[B, C] the candidates for each slate, best first."""

    item: np.ndarray
    group: np.ndarray  # from 0; ABSENT for a gap
    weight: np.ndarray  # zero for a gap

    def take(self, columns: np.ndarray) -> "Candidates":
        return Candidates(*(np.take_along_axis(array, columns, axis=1) for array in vars(self).values()))

    def supply(self, groups: int) -> np.ndarray:
        """[B, groups] the number of candidates."""
        return np.column_stack([row_counts(self.group == group) for group in range(groups)])


def draw(pool: Candidates, places: list[int], uniforms: np.ndarray) -> np.ndarray:
    """[B, M] items in the order drawn.

    Each waits an exponential time at the rate of its weight, and the first to arrive are taken. That is the
    same as drawing in turn, and with the same uniforms, two scenarios agree on as many items as they can.
    """
    with np.errstate(divide="ignore"):
        waits = -np.log(uniforms) / pool.weight
    firsts = [
        np.argpartition(np.where(pool.group == group, waits, np.inf), count - 1, axis=1)[:, :count]
        for group, count in enumerate(places)
    ]
    columns = np.hstack(firsts)
    order = np.take_along_axis(waits, columns, axis=1).argsort(axis=1)
    return np.take_along_axis(pool.item, np.take_along_axis(columns, order, axis=1), axis=1)


def chance_of_drawing(
    pool: Candidates, places: list[int], items: np.ndarray, *, in_order: bool
) -> np.ndarray:
    """[B] the chance that `draw` gives these [B, M] items: in this order, or else in any."""
    matches = pool.item[:, None, :] == items[:, :, None]
    slate, on_slate = pool.take(matches.argmax(axis=2)), matches.any(axis=1)
    possible = (on_slate.sum(axis=1) == items.shape[1]) & (slate.supply(len(places)) == places).all(axis=1)
    passed_over = [
        (pool.weight * (~on_slate & (pool.group == group))).sum(axis=1) for group in range(len(places))
    ]
    chances = np.zeros(len(items))
    chances[possible] = _sum_over_orders(slate[possible], np.column_stack(passed_over)[possible], in_order)
    return chances


def _sum_over_orders(slate: Candidates, passed_over: np.ndarray, in_order: bool) -> np.ndarray:
    """A slate's chance, summed by the sets of columns still to draw: 2^M sets, and not M! orders."""
    count, size = slate.item.shape
    chances = {tuple(range(size)): np.ones(count)}
    for _ in range(size):
        following: dict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros(count))
        for waiting, chance in chances.items():
            rest = slate[:, np.array(waiting)]
            has_place = rest.supply(passed_over.shape[1]) > 0
            total = rest.weight.sum(axis=1) + (passed_over * has_place).sum(axis=1)
            for column in waiting[:1] if in_order else waiting:
                later = tuple(other for other in waiting if other != column)
                following[later] += chance * slate.weight[:, column] / total
        chances = following
    return chances[()]

"""The categories that are too many for flags, in a batch and in the tables."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from grail.core.records import ABSENT, History, Slates, Tables
from grail.features.columns import Columns, ItemEncoding


@dataclass(frozen=True)
class Tails:
    """Categories that are too many for flags, as codes to look up, so that memory does not grow with them.

    A code counts from 1, and 0 stands for none.
    """

    options: np.ndarray  # [B, M, ·] of the item, and of the offer
    context: np.ndarray  # [B, ·] of the person, the slate's offers, the last item and all earlier items
    weights: np.ndarray  # [B, ·] how much each code of `context` counts


@dataclass(frozen=True)
class TailCodes:
    """The codes of each row of the three tables. Items and offers have a last row for ABSENT."""

    people: np.ndarray
    items: np.ndarray
    offers: np.ndarray
    counts: tuple[int, int, int]  # of the categories of each

    @classmethod
    def of(cls, tables: Tables, people: Columns, items: ItemEncoding, offers: Columns) -> Self:
        return cls(
            people.tail_codes(tables.people),
            np.pad(items.tail_codes(tables.items), ((0, 1), (0, 0))),
            np.pad(offers.tail_codes(tables.offers), ((0, 1), (0, 0))),
            (sum(people.tail_widths), sum(items.tail_widths), sum(offers.tail_widths)),
        )

    def encode(self, person: np.ndarray, history: History, slates: Slates) -> Tails:
        people, items, offers = self.counts
        offered, earlier = self.offers[slates.offer], self.items[history.item]
        # Each part is [B, rows, columns], and counts as the mean over the rows that are real.
        context = [
            (self.people[person, None], np.ones((len(person), 1), dtype=bool), 0),
            (offered, slates.shown, people),
            (earlier[:, -1:], history.item[:, -1:] != ABSENT, people + offers),
            (earlier, history.item != ABSENT, people + offers + items),
        ]
        codes, weights = [np.zeros((len(person), 0), dtype=np.int64)], [np.zeros((len(person), 0))]
        for part, real, start in context:
            count, rows, columns = part.shape
            if columns:
                codes.append(_after(start, part).reshape(count, rows * columns))
                weights.append((real / real.sum(axis=1, keepdims=True).clip(min=1)).repeat(columns, axis=1))
        return Tails(
            np.concatenate([self.items[slates.item], _after(items, offered)], axis=2),
            np.hstack(codes),
            np.hstack(weights, dtype=np.float32),
        )


def _after(start: int, codes: np.ndarray) -> np.ndarray:
    return np.where(codes > 0, codes + start, 0)

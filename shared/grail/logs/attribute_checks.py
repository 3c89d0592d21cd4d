"""Whether a column gives the choice away, judged by what it predicts for held-out people.

A strong preference predicts well too. The rest of the slate tells the two apart. Prices are set before the
choice, so a slate may hold two bargains or none. Dwell times follow the choice, so it holds one long one.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import bdtrc, expit, logit

from grail.core.randomness import generator
from grail.core.records import DECLINED
from grail.logs.dataset import Dataset
from grail.logs.findings import REMEDY, SEVERITIES, Finding, Severity

MOST_OPTIONS, FEWEST_SLATES = 200_000, 300  # in the sample
FEWEST_IN_CELL = 20
FEW_LEVELS = 0.08  # the share of the commonest value, in a column of about a dozen
SUSPECT, STRONG, DECISIVE = 0.25, 0.5, 0.7  # shares of the log-loss that item and position leave
FALSE_ALARMS = 0.002  # for each rule
VERBS = {"error": "leaks", "warning": "may leak", "note": "nearly decides"}


def attribute_leaks(dataset: Dataset, before: Collection[str]) -> Iterator[Finding]:
    slates, slate, rows = sample_slates(dataset)
    person, size, shown = slates["person"].to_numpy(), slates["size"].to_numpy(), dataset.events.options[rows]
    place = size[slate] + shown.position * dataset.events.has_positions * (size.max() + 1)
    options = Target(np.isin(rows, dataset.actions["offer"]), slate, person[slate], [shown.item, place])
    clicks = Target(slates["chosen"].to_numpy() != DECLINED, np.arange(len(slates)), person, [])
    found = None if "position" in before else clicks.judge(pd.Series(size, dtype=float))
    if found and found[0] != "note":
        message = f"Slate size gives away whether the person clicked: {found[1]}. {REMEDY['position']}"
        yield Finding("size_leak", found[0], message)
    for column, cells in option_columns(dataset, rows, before):
        codes, first = pd.factorize(cells)[0], size.cumsum() - size
        of_slates = size.max() > 1 and (codes == codes[first][slate]).all()
        if found := clicks.judge(cells.iloc[first]) if of_slates else options.judge(cells):
            check = "strong_attribute" if found[0] == "note" else "attribute_leak"
            message = f"'{column}' {VERBS[found[0]]} the choice: {found[1]}. {REMEDY['column']}"
            yield Finding(check, found[0], message, column)


def sample_slates(dataset: Dataset) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The slates of as many people as MOST_OPTIONS allows, and the slate and row of each of their options."""
    slates = dataset.actions[["person", "start", "size", "chosen", "repeat"]].query(
        "size > 0 and repeat == 0"
    )
    # Nobody gives more than a fiftieth of the sample, until everyone has given theirs.
    turn = slates.groupby("person")["size"].cumsum().to_numpy() // (MOST_OPTIONS // 50)
    lot = generator(0, "audit").random(len(dataset.people))[slates["person"]]
    slates = slates.iloc[np.argsort(turn + lot, kind="stable")]
    slates = slates.iloc[: max(FEWEST_SLATES, (slates["size"].cumsum() <= MOST_OPTIONS).sum())]
    slate = np.repeat(np.arange(len(slates)), slates["size"])
    offsets = (slates["start"] + slates["size"] - slates["size"].cumsum()).to_numpy()
    return slates, slate, offsets[slate] + np.arange(len(slate))


def option_columns(
    dataset: Dataset, rows: np.ndarray, but: Collection[str]
) -> Iterator[tuple[str, pd.Series]]:
    tables, item = dataset.tables, dataset.events.options.item[rows]
    for table, index in ((tables.offers, rows), (tables.items, item)):
        yield from ((column, table[column].iloc[index]) for column in table if column not in but)


class Target:
    """A yes or no for each row. Each half of the people is predicted from the other half."""

    def __init__(
        self, chosen: np.ndarray, slate: np.ndarray, person: np.ndarray, known: list[np.ndarray]
    ) -> None:
        self.chosen, self.slate, self.person = chosen, slate, pd.factorize(person)[0]
        self.half = (self.person if self.person.max() >= 10 else slate) % 2
        self.known = [_pooled(codes) for codes in known]

    def judge(self, cells: pd.Series) -> tuple[Severity, str] | None:
        if self.chosen.all() or not self.chosen.any():
            return None
        codes = self._cells(cells)
        gain = 1 - self._loss(self._fit(codes, self._baseline)) / self._loss(self._baseline)
        explains = f"for held-out people, it removes {gain:.0%} of the log-loss left by item and position"
        origin = self._origin(cells, codes) if gain > SUSPECT else "unknown"
        if origin == "choice" or (origin == "unknown" and gain > DECISIVE):
            return "error", explains
        found: list[tuple[Severity, str]] = [("warning", explains)] * (origin != "chance" and gain > STRONG)
        for rule, marks, honest in self._rules(cells, codes if origin == "unknown" else None):
            count, hits = int(marks.sum()), int(self.chosen[marks].sum())
            if count and hits >= 0.9 * count and _beyond(hits, count, expit(self._baseline[marks]).mean()):
                leaks = count - hits <= count * (1 - honest) / 4 and _beyond(hits, count, honest)
                doubt: Severity = "warning" if hits == count and honest < 0.95 else "note"
                evidence = f"where it is {rule}, {hits:,} of {count:,} were chosen"
                found.append(("error" if leaks else doubt, evidence))
        return min(found, key=lambda one: SEVERITIES.index(one[0]), default=None)

    def _rules(self, cells: pd.Series, codes: np.ndarray | None) -> Iterator[tuple[str, np.ndarray, float]]:
        """Rows, however few, that a leak may mark, and how often an honest column could be right there."""
        missing, values = cells.isna().to_numpy(), pd.factorize(cells, use_na_sentinel=False)[0]
        yield "filled in", ~missing, 0.8
        yield "empty", missing, 0.8
        others = np.bincount(values[~self.chosen])
        if others.max() >= 0.95 * others.sum():
            yield "not at its usual value", values != others.argmax(), 0.9
        has_rivals = self.slate[-1] + 1 < len(self.slate)
        if codes is not None and (has_rivals or not pd.api.types.is_float_dtype(cells)):
            own, length = codes * 2 + self.half, codes.max() * 2 + 2
            sure = np.bincount(own, self.chosen, length) > 0.98 * np.bincount(own, minlength=length) + 0.1
            yield "at values that marked other people's choices", sure[own ^ 1], 0.96
        if has_rivals and pd.api.types.is_float_dtype(cells):
            numbers, starts = cells.to_numpy(), np.flatnonzero(np.diff(self.slate, prepend=-1))
            contested = np.logical_or.reduceat(self.chosen, starts) & (np.bincount(self.slate) > 1)
            for rule, extreme in (("highest", np.fmax), ("lowest", np.fmin)):
                marks = numbers == extreme.reduceat(numbers, starts)[self.slate]
                alone = contested & (np.bincount(self.slate, marks) == 1)
                yield f"the {rule} of its slate", marks & alone[self.slate], 0.97

    def _origin(
        self, cells: pd.Series, codes: np.ndarray
    ) -> Literal["chance", "choice", "design", "unknown"]:
        """What made the values, going by how unlike one another the options of a slate are.

        Drawn by chance, they are like any two options. Caused by the choice, they are just as unlike as the
        choice explains. A design, such as each level once in a slate, makes them more unlike than that.
        """
        score, chosen = _cell_means(self.chosen, codes), self.chosen
        for known in self.known:
            score, chosen = score - _cell_means(score, known), chosen - _cell_means(chosen, known)
        caused = chosen * (score @ chosen) / max(chosen @ chosen, 1e-9)
        expected = self._contrast(caused)[0]
        found, error = self._contrast(score)
        rest, rest_error = self._contrast(score - caused)
        levels = cells.value_counts(normalize=True, dropna=False)
        # Designs have few levels. People's own paces make a measurement's rivals a little more unlike too.
        if rest > max(3 * rest_error, 0.3 * np.sum((score - caused) ** 2) * (levels.max() < FEW_LEVELS)):
            return "design"
        if found > max(0.6 * expected, 4 * error) and expected > 0.25 * (caused @ caused):
            # Levels that are used evenly, and sometimes twice in a slate, can look just the same.
            return "unknown" if FEW_LEVELS < levels.max() < 1.3 * levels.min() else "choice"
        return "chance" if found + 3 * error < expected else "unknown"

    def _contrast(self, values: np.ndarray) -> tuple[float, float]:
        """Minus the products of rivals' values, less those across a person's slates; and its error."""

        def products(of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slates = np.bincount(self.person, of * np.bincount(self.slate, of)[self.slate])
            return slates - np.bincount(self.person, of**2), np.bincount(self.person, of) ** 2 - slates

        (rivals, others), (pairs, other_pairs) = products(values), products(np.ones(len(values)))
        by_person = others * pairs / other_pairs.clip(min=1) - rivals
        by_slate = np.bincount(self.slate, values**2) - np.bincount(self.slate, values) ** 2
        spread = by_person if len(by_person) >= 30 else by_slate
        return float(by_person.sum()), float(spread.std() * np.sqrt(len(spread)))

    def _cells(self, cells: pd.Series) -> np.ndarray:
        """Categories, or bins that are as fine among the chosen as among the rest."""
        if not pd.api.types.is_float_dtype(cells):
            return _pooled(pd.factorize(cells)[0])
        numbers, missing = cells.to_numpy(), cells.isna().to_numpy()
        sides = (numbers[~missing & side] for side in (self.chosen, ~self.chosen))
        shares = [(side, np.clip(len(side) // 40, 2, 16)) for side in sides if len(side)]
        edges = [np.quantile(side, np.arange(1, count) / count, method="lower") for side, count in shares]
        cuts = np.unique(np.concatenate([[], *edges]))
        # A value that many rows share has a bin to itself.
        bins = np.searchsorted(cuts, numbers, "left") + np.searchsorted(cuts, numbers, "right")
        shared = np.bincount(bins)[bins] >= FEWEST_IN_CELL
        return np.where(missing, 0, 1 + np.where(shared, bins, bins // 2 * 2))

    @cached_property
    def _baseline(self) -> np.ndarray:
        odds = np.full(len(self.chosen), logit(self.chosen.mean()))
        for codes in self.known:
            odds = self._fit(codes, odds)
        return odds

    def _fit(self, codes: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Adds to the log-odds a ridge term for each cell, found by Newton's method on the other half."""
        own, terms = codes * 2 + self.half, np.zeros(codes.max() * 2 + 2)
        for _ in range(10):
            chance = expit(odds + terms[own])
            slope = np.bincount(own, self.chosen - chance, len(terms)) - terms / 4
            terms += (slope / (np.bincount(own, chance * (1 - chance), len(terms)) + 1 / 4)).clip(-1.5, 1.5)
        return np.asarray(odds + terms[own ^ 1])

    def _loss(self, odds: np.ndarray) -> float:
        return float(np.logaddexp(0, np.where(self.chosen, -odds, odds)).sum())


def _pooled(codes: np.ndarray) -> np.ndarray:
    """Numbered from 1, with 0 for all that are rare."""
    codes = pd.factorize(codes)[0]
    return np.where(np.bincount(codes)[codes] < FEWEST_IN_CELL, 0, codes + 1)


def _cell_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.asarray(np.bincount(codes, values)[codes] / np.bincount(codes)[codes])


def _beyond(hits: int, count: int, rate: float) -> bool:
    return bool(bdtrc(hits - 1, count, rate) < FALSE_ALARMS)

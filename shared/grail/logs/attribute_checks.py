"""Whether an attribute of the options gives the choice away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from grail.core.records import DECLINED
from grail.logs.dataset import Dataset
from grail.logs.findings import Finding
from grail.logs.position_checks import FEW

CERTAIN = 0.99  # a rule that is right this often is a leak, not a preference
STRONG = 0.9  # an honest attribute, such as price, may be right this often
FALSE_ALARMS = 0.01
MOST_VALUES = 20


@dataclass(frozen=True)
class Rule:
    text: str
    marks: np.ndarray  # one flag for each option
    about_presence: bool = False


def attribute_leaks(dataset: Dataset) -> Iterator[Finding]:
    slates = dataset.actions[(dataset.actions["size"] > 1) & (dataset.actions["chosen"] != DECLINED)]
    if slates.empty:
        return
    # A slate with several clicks has no single answer for a rule to point at, so any click counts.
    clicked = np.zeros(len(dataset.events.options.item), dtype=bool)
    clicked[slates["offer"]] = True
    slates = slates.drop_duplicates("start")
    sizes = slates["size"].to_numpy()
    starts = sizes.cumsum() - sizes
    rows = np.repeat(slates["start"].to_numpy() - starts, sizes) + np.arange(sizes.sum())
    tables, clicked = dataset.tables, clicked[rows]
    for table, index in ((tables.offers, rows), (tables.items, dataset.events.options.item[rows])):
        for column, cells in table.items():
            rules = list(_rules(cells, index, starts, sizes))
            found = [_judge(column, rule, len(rules), clicked, starts, sizes) for rule in rules]
            if ranked := sorted(filter(None, found), key=lambda finding: finding.severity != "error"):
                yield ranked[0]


def _rules(cells: pd.Series, index: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Iterator[Rule]:
    """Ways in which a column could single out an option."""
    codes, distinct = pd.factorize(cells)
    codes = codes[index]
    yield Rule("filled in", codes >= 0, about_presence=True)
    yield Rule("empty", codes < 0, about_presence=True)
    if not len(distinct):
        return
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    common = np.argsort(-counts, kind="stable")[:MOST_VALUES]
    is_number = pd.api.types.is_float_dtype(cells)
    shown = [f"{value:g}" if is_number else repr(value[:40]) for value in distinct[common]]
    for code, value in zip(common, shown, strict=True):
        yield Rule(value, codes == code)
    yield Rule(f"anything but {shown[0]}", codes != common[0])
    if is_number:
        numbers = cells.to_numpy()[index]
        yield Rule("highest", numbers == np.repeat(np.fmax.reduceat(numbers, starts), sizes))
        yield Rule("lowest", numbers == np.repeat(np.fmin.reduceat(numbers, starts), sizes))


def _judge(
    column: str, rule: Rule, rule_count: int, clicked: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> Finding | None:
    singled_out = np.add.reduceat(rule.marks, starts, dtype=np.int32) == 1
    count = int(singled_out.sum())
    hits = int(np.logical_or.reduceat(rule.marks & clicked, starts)[singled_out].sum())
    if not count or hits < STRONG * count:
        return None

    def unlikely(rate: float) -> bool:
        return bool(stats.binom.sf(hits - 1, count, rate) * rule_count < FALSE_ALARMS)

    chance = float(np.mean(1 / sizes[singled_out]))
    if not unlikely(chance):
        return None
    found = f"where '{column}' is {rule.text} for just one option, that option was chosen"
    found += f" in {hits:,} of {count:,} slates"
    remedy = "If it was recorded after the choice, list it in dataset.toml, under [roles], as after."
    if hits < CERTAIN * count or not (rule.about_presence or unlikely(STRONG)):
        return Finding("strong_attribute", "note", f"'{column}' nearly decides the choice: {found}. {remedy}")
    if count < FEW * len(sizes):
        return Finding(
            "attribute_leak", "warning", f"'{column}' leaks the choice in a few slates: {found}. {remedy}"
        )
    return Finding("attribute_leak", "error", f"'{column}' leaks the choice: {found}. {remedy}")

"""Whether the choice can be read from its position, or from the size of the slate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

from grail.core.records import DECLINED
from grail.logs.findings import Finding

FEW = 0.05  # a leak in less than this share of the slates is a warning
LEAK_HIT_RATE = 0.98
EVIDENCE_TO_WARN, EVIDENCE_TO_STOP = np.log(20), np.log(1000)
REMEDY = (
    "This happens when the chosen item was added to slates that lacked it, or when options were sorted by "
    "outcome. Export the slates as they were shown, and keep a choice from outside its slate as a step "
    "with one row and no position."
)


def position_leak(slates: pd.DataFrame) -> Iterator[Finding]:
    """`slates` has `size` and `chosen`. Each rule names one place, and is tried on each slate size."""
    clicked = slates[(slates["chosen"] != DECLINED) & (slates["size"] > 1)]
    if clicked.empty:
        return
    places = clicked["chosen"].value_counts().index[:10]
    rules = {"the last option": (clicked["chosen"] == clicked["size"] - 1, 0.5)} | {
        f"option {place + 1}": (clicked["chosen"] == place, 0.5 / len(places)) for place in places
    }
    leaked: dict[int, str] = {}
    evidence, hit_count = [], 0
    for rule, (hits, prior) in rules.items():
        by_size = hits.groupby(clicked["size"]).agg(["sum", "size"])
        readable, strength = _readable_sizes(by_size)
        readable = readable.drop(index=list(leaked), errors="ignore")
        if len(readable) and strength + np.log(prior) > EVIDENCE_TO_WARN:
            leaked |= dict.fromkeys(readable.index, rule)
            evidence.append(strength + np.log(prior))
            hit_count += int(readable["sum"].sum())
    if not leaked:
        return
    count = int(clicked["size"].isin(leaked).sum())
    places_text = ", and ".join(
        f"{rule} in slates of size {' or '.join(str(size) for size in leaked if leaked[size] == rule)}"
        for rule in dict.fromkeys(leaked.values())
    )
    how_many = f"all {count:,}" if hit_count == count else f"{hit_count:,} of {count:,}"
    found = f"The choice is {places_text}: {how_many} such slates, {count / len(slates):.1%} of the log."
    if count >= FEW * len(clicked) and max(evidence) > EVIDENCE_TO_STOP:
        message = f"The choice leaks through position and slate size. {found} {REMEDY}"
        yield Finding("position_leak", "error", message)
    else:
        message = f"{count:,} slates appear to leak the choice through its position. {found} {REMEDY}"
        yield Finding("position_leak", "warning", message)


def _readable_sizes(by_size: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    """The sizes where a rule nearly always holds, and the log likelihood ratio of "some sizes leak".

    Under an honest log, such a ratio passes k with chance at most 1/k, however many sizes are tried.
    """
    hits, count, size = by_size["sum"], by_size["size"], by_size.index.to_numpy()
    # Honest people favour some places, so chance is at least how often the rule holds at other sizes.
    elsewhere = (hits.sum() - hits) / (count.sum() - count).clip(lower=1)
    chance = np.maximum(1 / size, elsewhere.clip(upper=0.75))
    ratio = stats.binom.logpmf(hits, count, LEAK_HIT_RATE) - stats.binom.logpmf(hits, count, chance)
    readable = hits / count >= 1 - 0.1 * (1 - 1 / size)
    prior = min(0.5, 2 / len(by_size))
    either = [np.full(len(size), np.log(1 - prior)), np.log(prior) + np.where(readable, ratio, -np.inf)]
    return by_size[readable], float(logsumexp(either, axis=0).sum())


def decline_leak(slates: pd.DataFrame) -> Iterator[Finding]:
    """Whether the size of a slate tells a click from a decline."""
    declined = slates["chosen"] == DECLINED
    rarer = min(declined.sum(), (~declined).sum())
    counts = pd.crosstab(slates["size"], declined)
    if rarer < 20 or len(counts) > rarer / 5:
        return
    if counts.min(axis="columns").sum() <= (1 - LEAK_HIT_RATE) * rarer:
        sizes = ", ".join(map(str, counts.index[counts[True] > counts[False]]))
        message = f"Slate size gives away whether the person clicked: they declined at size {sizes}. {REMEDY}"
        yield Finding("size_leak", "error", message)


def position_bias(slates: pd.DataFrame) -> Iterator[Finding]:
    clicked = slates[(slates["chosen"] != DECLINED) & (slates["size"] > 1)]
    first, chance = clicked["chosen"] == 0, 1 / clicked["size"]
    if clicked.empty:
        return
    # Summed by person, because one person's habit is not many people's bias.
    excess = (first - chance).groupby(clicked["person"]).sum()
    if abs(excess.sum()) > 3 * np.sqrt((excess**2).sum()):
        yield Finding(
            "position_bias",
            "note",
            f"People chose the first option {first.mean():.0%} of the time, where chance gives "
            f"{chance.mean():.0%}. That is real behaviour, so a simulator has to beat position alone.",
        )

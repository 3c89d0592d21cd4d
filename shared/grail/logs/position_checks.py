"""Whether the choice can be read from its position."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from grail.core.records import DECLINED
from grail.logs.attribute_checks import option_columns, sample_slates
from grail.logs.dataset import Dataset
from grail.logs.findings import REMEDY, Finding

FEW = 0.05  # a leak in less than this share of the slates is a warning
FAVOURITE = 0.96  # how often honest people may take the top result, or an option that earns its place
EVIDENCE_TO_WARN, EVIDENCE_TO_STOP = np.log(20), np.log(1000)


def position_leak(dataset: Dataset) -> Iterator[Finding]:
    """Each rule names one place, and is tried on each slate size."""
    slates = dataset.actions[["size", "chosen"]].iloc[dataset.scored]
    counts = slates[(slates["chosen"] != DECLINED) & (slates["size"] > 1)].value_counts()
    size, chosen = (counts.index.get_level_values(name) for name in ("size", "chosen"))
    totals, places = counts.groupby(size).sum(), counts.groupby(chosen).sum().nlargest(10).index
    leaked: dict[int, str] = {}
    evidence, hit_count = 0.0, 0
    for place in [-1, *places] if len(places) else []:
        hits = (counts * (chosen == (size - 1 if place < 0 else place))).groupby(size).sum()
        readable, strength = _readable_sizes(hits, totals, place)
        # An option that was added because it was chosen is never passed over, whatever it is.
        if place and (hits < totals)[readable].any() and _earns_its_place(dataset, place, readable):
            readable, strength = _readable_sizes(hits, totals, 0)
        readable = readable.difference(list(leaked))
        strength += np.log(0.5 if place < 0 else 0.5 / len(places))
        if len(readable) and strength > EVIDENCE_TO_WARN:
            leaked |= dict.fromkeys(readable, "the last option" if place < 0 else f"option {place + 1}")
            evidence, hit_count = max(evidence, strength), hit_count + int(hits[readable].sum())
    if not leaked:
        return
    count = int(totals[list(leaked)].sum())
    places_text = ", and ".join(
        f"{rule} in slates of size {' or '.join(str(size) for size in leaked if leaked[size] == rule)}"
        for rule in dict.fromkeys(leaked.values())
    )
    how_many = f"all {count:,}" if hit_count == count else f"{hit_count:,} of {count:,}"
    found = f"The choice is {places_text}: {how_many} such slates, {count / len(slates):.1%} of the log."
    if count >= FEW * totals.sum() and evidence > EVIDENCE_TO_STOP:
        message = f"The choice leaks through position and slate size. {found} {REMEDY['position']}"
        yield Finding("position_leak", "error", message)
    else:
        message = (
            f"{count:,} slates appear to leak the choice through its position. {found} {REMEDY['position']}"
        )
        yield Finding("position_leak", "warning", message)


def _readable_sizes(hits: pd.Series, count: pd.Series, place: int) -> tuple[pd.Index, float]:
    """The sizes where a place is chosen more than honest people would, and the log Bayes factor of a leak.

    Under an honest log, such a factor passes k with chance at most 1/k, however many sizes are tried.
    """
    size = count.index.to_numpy()
    elsewhere = (hits.sum() - hits + 1) / (count.sum() - count + 1)  # at the other sizes
    if place == 0:
        chance, least = np.minimum(1 - (1 - elsewhere) / 4, FAVOURITE), np.full(len(size), 0.98)
    else:
        most = np.maximum(3 / (size + 2), 0.5 if place < 0 else 0.75)
        chance, least = np.clip(elsewhere, 1 / size, most), most + 0.08
    rates, misses = np.linspace(least, 0.999, 4), count - hits
    ratios = [hits * np.log(rate / chance) + misses * np.log((1 - rate) / (1 - chance)) for rate in rates]
    readable, prior = hits / count >= least, min(0.5, 2 / len(size))
    leak = np.where(readable, logsumexp(ratios, axis=0, b=prior / len(rates)), -np.inf)
    return count.index[readable], float(np.logaddexp(np.log(1 - prior), leak).sum())


def _earns_its_place(dataset: Dataset, place: int, sizes: pd.Index) -> bool:
    """Whether the place is kept for certain items or values, or the slates are sorted by a column."""
    slates, slate, rows = sample_slates(dataset)
    wanted = slates["size"].isin(sizes).to_numpy()[slate]
    rows, (size, start) = rows[wanted], slates[["size", "start"]].to_numpy()[slate[wanted]].T
    there, items = rows - start == place % size, pd.Series(dataset.events.options.item[rows])
    for _, cells in [("item", items), *option_columns(dataset, rows, ())] if there.any() else []:
        kept = pd.Series(there).groupby(cells.to_numpy()).transform
        if ((kept("mean") >= 0.99) & (kept("size") >= 20))[there].mean() >= 0.9:
            return True
        if pd.api.types.is_float_dtype(cells):
            rises = np.diff(cells)[np.diff(start) == 0]
            up, down = np.sum(rises > 0), np.sum(rises < 0)
            if max(up, down) >= max(0.99 * (up + down), there.sum() / 2):
                return True
    return False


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

"""The scale of a question: which of its labels have an order, which numbers it has, and its quantile bins."""

import math
import re
from collections.abc import Sequence
from itertools import count

import numpy as np
import pandas as pd

from grail.core.answers import Question
from grail.core.limits import MOST_BINS, MOST_NUMBERS, SMALLEST_GROUP
from grail.core.text import fold
from grail.logs.formats.cells import cell_text
from grail.logs.missing import MOST_POINTS, NO_NUMBER
from grail.logs.values import NUMBER

Values = tuple[float | None, ...]

EVEN_BINS = 10  # where too few people answered for quantiles
DOMINANT = 0.9  # of the spread in a bin. The mean would tell a value that makes up more.
# From low to high. A comma separates the steps, and a bar the words for one step.
LADDERS = (
    "never, almost never|hardly ever|very rarely, rarely|seldom, occasionally, sometimes|some of the time, "
    "about half the time, often|frequently, very often|very frequently|most of the time|usually, "
    "almost always, always|all the time|all of the time",
    "terrible, very poor|very bad, poor|bad, fair|average|neither good nor bad, good, very good, excellent",
    "none|none at all|not at all, very little, a little, some|somewhat, a moderate amount|moderately, "
    "quite a bit, a lot|very much, a great deal|extremely",
    "very low, low, medium|moderate, high, very high",
    "much worse, worse, somewhat worse, about the same|the same, somewhat better, better, much better",
)
OPPOSITES = (
    "disagree/agree no/yes false/true untrue/true oppose/support oppose/favor oppose/favour "
    "disapprove/approve dissatisfied/satisfied unsatisfied/satisfied unlikely/likely unimportant/important "
    "unhappy/happy unfair/fair negative/positive difficult/easy uncomfortable/comfortable bad/good "
    "dislike/like distrust/trust unacceptable/acceptable unfavorable/favorable unfavourable/favourable "
    "liberal/conservative"
)
# From weak to strong. The empty step is the bare word, as in "Agree".
DEGREES = (
    "slightly|a little, somewhat|probably|tend to, moderately|fairly, , very|strongly, "
    "extremely|completely|definitely|totally|very strongly"
)
NEGATIONS = "not at all|not, not very|not too|not so"
MIDDLE = r"neither .+ nor .+|neutral|moderate|maybe|might or might not"
AMOUNT = r"[$€£¥]?(\d[\d,]*(?:\.\d+)?)%?"
BELOW = r"under |below |less than |fewer than "
BRACKET = (
    rf"(?:{BELOW}|over |more than )?{AMOUNT}(?: ?(?:-|–|to) ?{AMOUNT})?(?: years(?: old)?)?"
    r"(?: ?\+| (?:or|and) (?:more|over|older|above))?"
)


def is_beside(label: str) -> bool:
    """Whether an option, such as "Do not know", has no place on any scale."""
    return bool(re.fullmatch(rf"{NO_NUMBER}|other", fold(label)))


def ranks(options: Sequence[str]) -> Values:
    """Each option's place in the order given, from 1."""
    rank = count(1)
    return tuple(None if is_beside(option) else float(next(rank)) for option in options)


def recognised(options: Sequence[str]) -> Values:
    """The number that each option stands for, or nothing unless their order is beyond doubt.

    Numbers stand for themselves, no and yes for 0 and 1, and other labels for their rank from low to high.
    """
    placed = [option for option in options if not is_beside(option)]
    labels = [fold(option) for option in placed]
    if all(re.fullmatch(NUMBER, label) for label in labels):
        numbers = list(map(float, labels))
    elif sorted(labels) in (["no", "yes"], ["false", "true"]):
        numbers = [float(label in ("yes", "true")) for label in labels]
    elif not (numbers := _numbered(labels)):
        keys = _on_ladder(labels) or _by_degree(labels) or _by_amount(labels)
        numbers = [float(sorted(keys).index(key) + 1) for key in keys]
    if len(set(numbers)) < max(len(placed), 2):
        return ()
    return tuple(map(dict(zip(placed, numbers, strict=True)).get, options))


def number_scale(
    name: str, numbers: pd.Series, people: pd.Series, ends: tuple[float, float] | None
) -> Question:
    """A question whose answers are `numbers`, given by `people`. `ends` are its min and max, if declared."""
    holders = people.groupby(numbers).nunique()
    given = holders.index.to_numpy(float)
    low, high = ends or (given[0], given[-1])
    points: Sequence[float] | np.ndarray = ()
    if not (np.r_[given, low, high] % 1).any():
        if not ends and MOST_POINTS <= high - low < MOST_NUMBERS:  # so that no end is one person's answer
            wide_low = low if holders.iloc[0] >= SMALLEST_GROUP else low // 10 * 10
            wide_high = high if holders.iloc[-1] >= SMALLEST_GROUP else -(-high // 10) * 10
            low, high = (wide_low, wide_high) if wide_high - wide_low < MOST_NUMBERS else (low, high)
        is_sparse = not ends and len(given) <= min((high - low) / 2, MOST_NUMBERS)  # such as 0, 50 and 100
        if is_sparse and holders.min() >= SMALLEST_GROUP:
            points = given
        elif high - low < MOST_NUMBERS:
            points = np.arange(low, high + 1)
    edges: tuple[float, ...] = ()
    if not len(points):
        edges, points = _quantile_bins(numbers, people) or _even_bins(*(ends or _round_ends(low, high)))
    values = tuple(map(float, points))
    return Question(name, tuple(map(cell_text, values)), values, edges, declared=ends is not None)


def _steps(ladder: str) -> dict[str, int]:
    return {word: step for step, words in enumerate(ladder.split(", "), 1) for word in words.split("|")}


def _numbered(labels: list[str]) -> list[float]:
    """The points of a scale with some of them named, as in `1 Not at all`, `2`, `3 Fully`."""
    found = [re.fullmatch(r"(-?\d+)\b\D*|\D*?(-?\d+)\)?", label) for label in labels]
    numbers = [float(match[1] or match[2]) for match in found if match]
    is_whole = len(numbers) == len(labels) and max(numbers) - min(numbers) < 2 * len(numbers)
    return numbers if is_whole and any(map(str.isdigit, labels)) else []


def _on_ladder(labels: list[str]) -> list[float]:
    steps = next((steps for steps in map(_steps, LADDERS) if steps.keys() >= set(labels)), {})
    return [steps[label] for label in labels] if steps else []


def _by_degree(labels: list[str]) -> list[float]:
    """Degrees of two opposites, as of agree and disagree, or of one word, from "Not at all sure" upwards."""
    degrees, negations = _steps(DEGREES), _steps(NEGATIONS)
    pairs = [pair.split("/") for pair in OPPOSITES.split()]
    scales: list[dict[str, float]] = [
        {
            " ".join(order).strip(): sign * step
            for sign, word in zip((-1, 1), pair, strict=True)
            for degree, step in degrees.items()
            for order in ((degree, word), (word, degree))
        }
        | {label: 0 for label in labels if re.fullmatch(MIDDLE, label)}
        for pair in pairs
        if any(word in label for word in pair for label in labels)
    ]
    word, one_sided = (
        labels[0].rpartition(" ")[2],
        {key: step - 3 for key, step in negations.items()} | degrees,
    )
    scales.append({f"{degree} {word}".strip(): step for degree, step in one_sided.items()})
    steps = next((steps for steps in scales if steps.keys() >= set(labels)), {})
    return [steps[label] for label in labels] if steps else []


def _by_amount(labels: list[str]) -> list[float]:
    """Brackets such as 18-29 and 65+, or one sentence about different sums of money."""
    sentences = {re.sub(AMOUNT, "", label) for label in labels}
    is_sum = len(sentences) == 1 and all(re.match(r"\D*[$€£¥]\d", label) for label in labels)
    if not (is_sum or all(re.fullmatch(BRACKET, label) for label in labels)):
        return []
    amounts = [re.findall(AMOUNT, label)[0] for label in labels]
    if not all(re.fullmatch(r"\d+(?:,\d{3})*(?:\.\d\d?)?,?", amount) for amount in amounts):
        return []  # 1,5 and 1.000 have two readings
    return [
        math.nextafter(float(amount.replace(",", "")), -math.inf if re.match(BELOW, label) else math.inf)
        for amount, label in zip(amounts, labels, strict=True)
    ]


def _quantile_bins(numbers: pd.Series, people: pd.Series) -> tuple[tuple[float, ...], list[float]] | None:
    """The edges and means of bins with about as many answers each, and SMALLEST_GROUP people at least."""
    order = np.argsort(numbers.to_numpy(), kind="stable")[: numbers.count()]
    given, person = numbers.to_numpy()[order], pd.factorize(people)[0][order]
    rises = np.flatnonzero(np.diff(given) > 0) + 1
    if not len(rises):
        return None
    above = np.searchsorted(rises, np.arange(1, MOST_BINS) * len(given) / MOST_BINS, side="right")
    # A value that fills a quantile by itself, as 0 often does, is cut off from both of its neighbours.
    bounds = np.r_[0, rises, len(given)]
    is_heavy = np.diff(bounds)[above] >= len(given) / MOST_BINS
    cuts = np.union1d(bounds[above], bounds[above + 1][is_heavy])
    starts = [0]
    for cut in cuts:
        if min(len(np.unique(part)) for part in (person[starts[-1] : cut], person[cut:])) >= SMALLEST_GROUP:
            starts.append(cut)
    while len(starts) > MOST_BINS:
        del starts[1 + int(np.argmin(np.diff([*starts[1:], len(given)]) + np.diff(starts)))]
    if len(starts) == 1:
        return None
    edges = tuple(_roundest(given[start - 1], given[start]) for start in starts[1:])
    return edges, [_rounded_mean(part) for part in np.split(given, starts[1:])]


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits strictly between two answers, so that an edge is nobody's answer."""
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((edge for edge in rounded if low < edge < high), float(high))


def _rounded_mean(given: np.ndarray) -> float:
    """A bin's mean, without an outlier that it would reveal, and to a thousandth of the bin's width."""
    distances = np.abs(given - np.median(given))
    if distances.max() > DOMINANT * distances.sum():
        given = given.clip(given[1], given[-2])
    mean, width = given.mean(), given[-1] - given[0]
    rounded = round(float(mean), 3 - math.ceil(math.log10(width))) if width else given[0]
    return float(np.clip(rounded, given[0], given[-1]))


def _round_ends(low: float, high: float) -> tuple[float, float]:
    unit = 10.0 ** math.ceil(math.log10(max(abs(low), abs(high))))
    return -unit if low < 0 else 0, unit


def _even_bins(low: float, high: float) -> tuple[tuple[float, ...], list[float]]:
    """Bins of one width, each standing for its middle."""
    marks = [float(f"{mark:.12g}") for mark in np.linspace(low, high, 2 * EVEN_BINS + 1)]
    return tuple(marks[2:-1:2]), marks[1::2]

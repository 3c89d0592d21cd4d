"""The words and the numbers that stand for no answer."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

# What programs write. "None" and "NA" can be answers, so they count among numbers only.
MISSING = ["#N/A", "#NULL!", "NULL", "null", "NaN", "nan", "<NA>", "\\N", "{}"]  # the last is MTurk's
MISSING += ["CONSENT_REVOKED", "CONSENT REVOKED", "DATA_EXPIRED", "DATA EXPIRED"]  # Prolific's
MISSING_NUMBERS = [*{mark.lower() for mark in MISSING}, "na", "n/a", "none", ".", "-", "–", "—"]
_WITHHELD = (
    r"refus(?:ed|al)|(?:refused|declined?|(?:prefer|rather|choose) not|do ?n.?t (?:wish|want))(?: to)? "
    r"(?:say|answer|state|disclose|respond)|do ?n.?t know|no (?:answer|response|reply)|missing|n/a|"
    r"not (?:asked|applicable|answered|stated|ascertained)|does ?n.?t apply|inap(?:plicable)?(?:[.,;:].*)?|"
    r"skipped(?: on web)?|keine angabe|wei(?:ß|ss) nicht|ne sai[st] pas|no (?:sabe|contesta)|weet niet"
)
# These can be answers, or a country's code, anywhere but among numbers.
_UNSURE = (
    r"not sure|unsure|no opinion|undecided|unknown|can ?(?:no|.)?t (?:say|choose)|have ?n.?t thought.*|"
    r"dk|na|iap|ref|rf|declined|nsp|ns|nc"
)
_ONE_OF = r"[-−\d.\s:=()\[\]]*(?:\(?vol\.?\)? )?(?:i(?:.d| would| am|.m)? )?(?:{})(?: ?\(.*\))?[.*]?"
_ANY = _ONE_OF.format(f"{_WITHHELD}|{_UNSURE}")
_MORE = rf"(?:(?: ?[/,;] ?| or | - ){_ANY})"
NO_ANSWER = f"{_ONE_OF.format(_WITHHELD)}|{_ANY}{_MORE}+"  # in lower case
NO_NUMBER = f"{_ANY}{_MORE}*"
LONG_CODES = [
    77,
    88,
    777,
    888,
    7777,
    8888,
    *(10**digits - less for digits in range(2, 10) for less in (1, 2, 3)),
]
FEWEST_ANSWERS = 20  # for a gap in a short scale to be more than chance


def labelled_codes(labels: Mapping[Any, str]) -> list[Any]:
    """Those whose label says that there is no answer. "Not sure" can also be a point of the scale."""
    if set(labels) in ({0, 1}, {1, 2}):  # such as Refused and Accepted
        return []
    words = {code: label.strip().lower() for code, label in labels.items()}
    scale = {code: text for code, text in words.items() if not re.fullmatch(NO_NUMBER, text)}
    asks_how_sure = any(re.search("sure|certain|confident", text) for text in scale.values())
    return [
        code
        for code in words.keys() - scale.keys()
        if re.fullmatch(NO_ANSWER, words[code])
        or not (scale and (asks_how_sure or min(scale) < code < max(scale)))
    ]


def far_off(numbers: pd.Series, labelled: Collection[float] = (), *, is_scale: bool = False) -> list[int]:
    """The usual codes for no answer that lie far from a column's other values.

    A negative value with a label counts as one, unless the labels run as far the other way.
    """
    marked = [] if -min(labelled, default=0) == max(labelled, default=0) else [c for c in labelled if c < 0]
    usual = [-1, -7, -8, -9, -66, *marked, *LONG_CODES, *np.negative(LONG_CODES)]
    is_code = numbers.isin(usual)
    rest = np.unique(numbers[~is_code].dropna()) if is_scale or is_code.any() else np.empty(0)
    if not len(rest):
        return sorted(map(int, numbers[is_code & (numbers < -9)].unique()))
    low, high, is_many = rest[0], rest[-1], numbers.count() >= FEWEST_ANSWERS

    def is_far(code: float) -> bool:
        if code > 0:
            return len(rest) > 1 and code > 3 * max(high, -low)
        if code in marked or code < -9:
            return low >= 0 or code < 3 * min(low, -high)
        return (
            (is_many and low >= 1 and len(rest) > 2)
            if code == -1
            else low >= 0 and numbers.count() >= FEWEST_ANSWERS / 2
        )

    found = list(filter(is_far, numbers[is_code].unique()))
    if is_scale and is_many and high in (8, 9):
        scale, beyond = rest[rest < 8], rest[rest >= 8]
        is_whole = len(scale) > 1 and (np.diff(scale) == 1).all() and np.isin(beyond, [8, 9]).all()
        if is_whole and scale[-1] + 1 < beyond[0] and numbers.isin(beyond).sum() > 2:
            found += list(beyond)
    return sorted(map(int, found))

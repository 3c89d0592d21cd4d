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
    r"(?:say|answer|state|disclose|respond)(?: th(?:is|at|e)(?: question)?)?|do ?n.?t know(?: enough.*)?|"
    r"(?:do|can) ?(?:no|n)?.?t (?:remember|recall)|no (?:answer|response|reply)|missing|n/a|"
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
USUAL_CODES = [7, 8, 9, -1, -7, -8, -9, -66, *LONG_CODES, *(-code for code in LONG_CODES)]
FEWEST_ANSWERS = 20  # for a gap in a short scale to be more than chance
MOST_POINTS = 11  # of a short scale
THIN = 0.05  # a count tails off into this share of the answers


def labelled_codes(labels: Mapping[Any, str]) -> tuple[list[Any], list[Any]]:
    """The codes whose label says that there is no answer, and those whose label may say so.

    "Declined" or "Undecided" can be an answer, unless its code is set apart, as -8 and 98 are.
    """
    if set(labels) in ({0, 1}, {1, 2}):  # such as Refused and Accepted
        return [], []
    words = {code: label.strip().lower() for code, label in labels.items()}
    scale = {code: text for code, text in words.items() if not re.fullmatch(NO_NUMBER, text)}
    asks_how_sure = any(re.search("sure|certain|confident", text) for text in scale.values())
    certain, doubtful = [], []
    for code in sorted(words.keys() - scale.keys(), key=str):
        is_withheld = re.fullmatch(NO_ANSWER, words[code])
        if not scale or (is_withheld and not re.fullmatch(r"refus(?:ed|al)(?: \(\d+\))?", words[code])):
            certain.append(code)
        elif isinstance(code, str):
            certain += [code] if is_withheld else []
        elif min(scale) < code < max(scale) or (asks_how_sure and min(scale) - 1 <= code <= max(scale) + 1):
            doubtful += [code] if is_withheld else []
        elif code != -max(scale) if code < 0 else code > max(scale) + 1 and str(code)[0] in "6789":
            certain.append(code)
        else:
            doubtful.append(code)
    return certain, doubtful


def far_off(
    numbers: pd.Series, labelled: Collection[float] = (), *, is_scale: bool = False, is_answer: bool = True
) -> list[int]:
    """The usual codes for no answer that lie beyond a gap from a short scale, or far from any column.

    A negative value with a label counts as one, unless the labels run as far the other way. What is not
    a person's answer, such as a price, can well be 999.
    """
    marked = [] if -min(labelled, default=0) == max(labelled, default=0) else [c for c in labelled if c < 0]
    counts = numbers.value_counts().sort_index()
    is_usual = counts.index.isin([*USUAL_CODES, *marked])
    rest = counts.index[~is_usual | counts.index.isin([7, 8, 9])]
    if rest.empty:
        return [int(code) for code in counts.index if code < -9]
    low, high, answers = rest[0], rest[-1], counts.sum()
    is_thin = counts <= max(THIN * answers, 2)
    run = np.cumsum(np.diff(counts.index, prepend=-np.inf) != 1)
    scale = counts.index[np.isin(run, run[~is_usual])]
    is_short = 1 < len(scale) <= MOST_POINTS and len(set(run[~is_usual])) == 1 and low % 1 == 0

    def is_past_gap(code: float) -> bool:
        if not is_short or code in scale or answers < FEWEST_ANSWERS / (2 if code < 0 else 1):
            return False
        if abs(code) > 9:
            return code < 0 or (scale[0] <= 1 and (is_scale or not is_thin[scale[-1]]))
        if code in (7, 8) and not is_answer:  # such as delivery in 1, 2, 3 or 7 days
            return False
        end = scale[0] if code < 0 else scale[-1]
        tails_off = is_thin[end] and counts[code] <= max(counts[end], 2) and not (is_scale and low == 1)
        is_odd_count = low == 0 and code > 0 and len(scale) > 4 and counts[code] == 1 and not is_scale
        return scale[0] <= 1 and not (tails_off or is_odd_count)

    def is_far(code: float) -> bool:
        if code > 0:
            is_chance = code < 99 and counts[code] == 1 and len(rest) > 5 and not is_scale
            return len(rest) > 1 and code > (3 if is_answer else 100) * max(high, -low) and not is_chance
        if code in marked or code < -9:
            return low >= 0 or code < 3 * min(low, -high)
        if code < -1:
            return low >= 0 and answers >= FEWEST_ANSWERS / 2
        if answers < FEWEST_ANSWERS or len(rest) < 3 or low < 0:
            return False
        tails_off = is_thin[high] and counts[code] <= max(counts[low], 2)
        is_change = high < 4 or (tails_off and (high < 10 or (high > 10 and is_thin[low])))
        return low >= 1 or (not is_change and (rest % 1 == 0).all() and (is_answer or is_short))

    usual = counts.index[is_usual]
    return [int(code) for code in usual if is_past_gap(code) or (code not in rest and is_far(code))]

"""Telling when two names for a category, or a number and a bracket, mean the same."""

import math
import re
from collections.abc import Sequence

from grail.core.names import fold

# Names that surveys give one and the same category. A built-in option comes first.
SYNONYMS = {
    "gender": [["man", "male", "m"], ["woman", "female", "f"], ["non-binary", "nonbinary"]],
    "race": [
        ["white", "caucasian"],
        ["black", "african american", "black or african american"],
        ["hispanic", "latino", "latina", "hispanic or latino"],
        ["asian", "asian american"],
        ["two or more races", "mixed", "multiracial"],
    ],
    "education": [
        ["no diploma", "no hs", "less than high school"],
        ["high school", "high school graduate", "high school diploma", "hs"],
        ["college degree", "4-year", "bachelor's", "bachelor's degree", "college graduate"],
        ["graduate degree", "post-grad", "postgraduate"],
        ["2-year", "associate degree", "associate's degree"],
        ["master's", "master's degree"],
        ["phd", "doctorate"],
    ],
    "party": [
        ["democrat", "democratic", "democrats", "dem"],
        ["republican", "republicans", "rep", "gop"],
        ["independent", "independents", "ind"],
    ],
}
# Narrower categories, each with the built-in option that holds it.
PART_OF = {
    "gender": {"non-binary": "other"},
    "race": dict.fromkeys(["two or more races", "native american", "middle eastern"], "other"),
    "education": {
        "grades 1 to 8": "no diploma",
        "some high school": "no diploma",
        "ged": "high school",
        "2-year": "some college",
        "master's": "graduate degree",
        "phd": "graduate degree",
    },
}
AMOUNT = r"[$€£]?(\d{1,3}(?:,\d{3})+|\d+(?:[.,]\d{1,2})?)(k?)"


def spellings(trait: str, category: str) -> list[str]:
    name = fold(category)
    return next((names for names in SYNONYMS.get(trait, []) if name in names), [name])


def same_category(trait: str, value: str, categories: Sequence[str]) -> list[str]:
    """The categories that the value names, or failing that, the one that holds it or those that it holds."""
    whole = PART_OF.get(trait, {})
    ours = spellings(trait, value)[0]
    names = {category: spellings(trait, category)[0] for category in categories}
    return [category for category, name in names.items() if name == ours] or [
        category for category, name in names.items() if name == whole.get(ours) or ours == whole.get(name)
    ]


def bracket(text: str) -> tuple[float, float] | None:
    """From and up to, for `34`, `18-29`, `65+`, `Under $30k` or `$30,000 to $39,999`."""
    text = re.sub(r" (?:years(?: old)?|a year)\b", "", fold(text))
    amounts = [_amount(*found) for found in re.findall(AMOUNT, text)]
    shape = re.sub(AMOUNT, "#", text)
    if shape == "#":
        return amounts[0], amounts[0] + 1
    if re.fullmatch(r"# ?(?:-|–|—|to) ?#", shape):
        return amounts[0], amounts[1] + (amounts[1] < 1000 or amounts[1] % 1000 > 0)  # $60k starts the next
    if re.fullmatch(r"(?:under|below|less than|<) ?#", shape):
        return -math.inf, amounts[0]
    if re.fullmatch(r"# ?(?:\+|(?:or|and) (?:more|over|older|above))|(?:over|above|more than|>) ?#", shape):
        return amounts[0], math.inf
    return None


def overlaps(value: str, categories: Sequence[str]) -> dict[str, float]:
    """For each bracket that a number or bracket meets, how much of the narrower the other covers."""
    shares = {}
    for category in categories:
        if (ours := bracket(value)) and (theirs := bracket(category)):
            common = min(ours[1], theirs[1]) - max(ours[0], theirs[0])
            narrower = min(ours[1] - ours[0], theirs[1] - theirs[0])
            if common > 0:
                shares[category] = 1.0 if math.isinf(narrower) else common / narrower
    return shares


def _amount(digits: str, thousands: str) -> float:
    number = float(re.sub(r",(?=\d{3})", "", digits).replace(",", "."))
    number *= 1000 if thousands else 1
    return math.floor(number) if math.isfinite(number) else number

"""What a speaker says of themselves in so many words."""

import re
from collections.abc import Sequence

from grail.core.names import fold
from grail.persona.categories import overlaps, spellings

# At the start of a sentence or clause only: "he thinks I am a Democrat" states nothing.
I_AM = r"(?:^|Answer: |[.!?,;] |\n|\b(?:and|but|so) )(?:I am|I['’]m|I identify as|I consider myself) "
AGE = r"(?:now |an? )?(\d{2})[- ]years?[- ]old\b"
MODIFIERS = (
    r"(?:(?:proud|lifelong|registered|staunch|strong|single|married|young|white|black|\d{2}-year-old) )*"
)
ENDS = r"(?=\s*(?:[.,;!]|$)|\s+(?:and|but|who|from|with|because|like|living)\b)"
# What comes before and after a category's name. Other traits have no such form: "I am poor" is not of health.
CLAIMS = {
    "gender": (rf"{I_AM}(?:an? )?{MODIFIERS}", ENDS),
    "race": (rf"{I_AM}(?:an? )?{MODIFIERS}", rf"(?: man| woman)?{ENDS}"),
    "party": (rf"{I_AM}an? {MODIFIERS}", ENDS),
}


def stated_ages(text: str) -> set[str]:
    return set(re.findall(I_AM + AGE, text, re.IGNORECASE))


def stated_options(text: str, trait: str, options: Sequence[str]) -> set[str]:
    """The options that the speaker claims, as in "I am 34 years old" or "I'm a proud Democrat"."""
    if trait == "age":
        return {option for age in stated_ages(text) for option in overlaps(age, options)}
    forms = [(rf"\bmy {re.escape(trait.replace('_', ' '))} is (?:an? )?", ENDS)]
    if trait in CLAIMS:
        forms.append(CLAIMS[trait])
    return {
        option
        for option in options
        for name in spellings(trait, option)
        if name == fold(option) or len(name) > 3  # a survey's "rep" is a Republican, and a speaker's is not
        for before, after in forms
        if re.search(before + re.escape(name) + after, text, re.IGNORECASE)
    }

"""What a speaker says of themselves in so many words."""

import re
from collections.abc import Sequence

from grail.persona.categories import overlaps, spellings

# At the start of a sentence or clause only: "he thinks I am a Democrat" states nothing.
I_AM = r"(?:^|Answer: |[.!?,;] |\n|\b(?:and|but|so) )(?:I am|I['’]m|I identify as|I consider myself) "
AGE = r"(?:now |an? )?(\d{2})[- ]years?[- ]old\b"
MODIFIERS = (
    r"(?:(?:proud|lifelong|registered|staunch|strong|single|married|young|white|black|\d{2}-year-old) )*"
)
NOUN_ENDS = r"(?=\s*(?:[.,;!]|$)|\s+(?:and|but|who|from|with|because|like|living|man|woman)\b)"


def stated_ages(text: str) -> set[str]:
    return set(re.findall(I_AM + AGE, text, re.IGNORECASE))


def stated_options(text: str, trait: str, options: Sequence[str]) -> set[str]:
    """The options that the speaker claims, as in "I am 34 years old" or "I'm a proud Democrat"."""
    if trait == "age":
        return {option for age in stated_ages(text) for option in overlaps(age, options)}
    lead = rf"(?:{I_AM}|\bmy {re.escape(trait.replace('_', ' '))} is )(?:an? )?{MODIFIERS}"
    return {
        option
        for option in options
        if option.casefold() != "other"  # no one's word for themselves
        and re.search(
            rf"{lead}(?:{'|'.join(map(re.escape, spellings(trait, option)))}){NOUN_ENDS}", text, re.I
        )
    }

"""Telling when two spellings are one name."""

import re
import unicodedata
from collections.abc import Collection

TWO_WORDS = {name.replace("_", ""): name for name in ("person_id", "item_id", "outcome_pre", "outcome_post")}


def column_name(header: object) -> str:
    """One spelling for `Person ID`, `PersonID`, `person-id` and `person_id`."""
    name = re.sub(r"[\s\-]+", "_", unicodedata.normalize("NFC", str(header)).strip()).lower()
    return TWO_WORDS.get(re.sub(r"[_.]", "", name), name)


def fold(value: str) -> str:
    """One spelling for `Some College.` and `some  college`. Signs and zeros count: `-1` is not `01`."""
    return " ".join(unicodedata.normalize("NFKC", value).replace("’", "'").casefold().split()).rstrip(".")


def as_seen(text: str) -> str:
    """Without the differences that nobody sees and a model would: split accents, and kinds of space."""
    return (
        unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\u00a0", " ").replace("\u202f", " ")
    )


def as_spelt_in(known: Collection[str], value: str) -> str:
    """The known value that this one stands for, if exactly one does, and otherwise itself."""
    if value in known:
        return value
    wanted = fold(value)
    alike = {each for each in known if fold(each) == wanted}
    return alike.pop() if len(alike) == 1 else value

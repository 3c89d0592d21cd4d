"""Users' text: decoding it, telling when two spellings are one name, and printing it safely."""

import io
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, TextIO

TWO_WORDS = {name.replace("_", ""): name for name in ("person_id", "item_id", "outcome_pre", "outcome_post")}

MOST_LISTED, MOST_QUOTED, LONGEST_LISTED = 30, 8, 100  # names, names, and characters of one

SAMPLE_BYTES = 2**26
# A small file cannot tell one single-byte code page from another, so the Western one alone is offered.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "gb18030", "cp949"),
)

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

log = logging.getLogger(__name__)


def column_name(header: object) -> str:
    """One spelling for `Person ID`, `PersonID`, `person-id` and `person_id`."""
    name = re.sub(r"[\s\-]+", "_", unicodedata.normalize("NFC", str(header)).strip()).lower()
    return TWO_WORDS.get(re.sub(r"[_.]", "", name), name)


def fold(value: str) -> str:
    """One spelling for `Some College.` and `some  college`. Signs and zeros count: `-1` is not `01`."""
    return " ".join(unicodedata.normalize("NFKC", value).replace("’", "'").casefold().split()).rstrip(".")


def as_seen(text: str) -> str:
    """The text without differences that only a model would see: split accents, and kinds of space."""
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


def spelt_once(values: Iterable[str]) -> tuple[str, ...]:
    """The distinct values, each in the first of its spellings."""
    first: dict[str, str] = {}
    for value in values:
        first.setdefault(fold(value), value)
    return tuple(first.values())


def first_few(names: Iterable[str], most: int = MOST_LISTED, separator: str = ", ") -> str:
    """A list for a message, as in `a, b and 3 more`, which stays short however long the names are."""
    every = list(names)
    shown = (one if len(one) <= LONGEST_LISTED else f"{one[:LONGEST_LISTED]}…" for one in every[:most])
    return separator.join(shown) + (f" and {len(every) - most:,} more" if len(every) > most else "")


def quoted(names: Iterable[str]) -> str:
    return first_few((f"'{name[:60]}'" for name in names), MOST_QUOTED)


def decoded(file: Any, newline: str | None = None) -> TextIO:
    """The text of a binary file, in the encoding that its first `SAMPLE_BYTES` have."""
    import chardet

    buffered = io.BufferedReader(file, SAMPLE_BYTES)
    found = chardet.detect(
        buffered.peek(), max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS, compat_names=False
    )
    encoding = (found["encoding"] or "utf-8").replace("ascii", "utf-8")
    if not encoding.startswith("utf"):
        log.warning(
            "Note: %s is read as %s. If its letters look wrong, save it as UTF-8.", file.name, encoding
        )
    return io.TextIOWrapper(buffered, encoding, newline=newline)


def printable(text: str) -> str:
    """Spells out each control character but the tab and the line feed, as in `\\x1b`."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)

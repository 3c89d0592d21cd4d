"""Turning a file's bytes into text."""

import io
import logging
from typing import Any, TextIO

SAMPLE_BYTES = 2**26
# A small file cannot tell one single-byte code page from another, so the Western one alone is offered.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "gb18030", "cp949"),
)

log = logging.getLogger(__name__)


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

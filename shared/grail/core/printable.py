"""Users' text, where a control character would be obeyed or would spoil a file."""

import re

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spells out each control character but the tab and the line feed, as in `\\x1b`."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)

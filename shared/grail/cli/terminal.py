"""What reaches the terminal: users' text as text, and a plain last word when a command stops."""

import errno
import io
import logging
import sys

from grail.core.text import printable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
WHOLE = "No result is half written."
INTERRUPTED = f"Interrupted. {WHOLE} Run the same command again to go on."


class _Output(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(printable(text))
        return len(text)


class _Messages(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def prepare() -> None:
    """Makes output and logging printable. A terminal would obey an escape sequence, and may lack a letter."""
    plain = sys.stdout
    if isinstance(plain, io.TextIOWrapper):
        encoding, by_line = plain.encoding, bool(plain.line_buffering or plain.write_through)
        sys.stdout = _Output(plain.buffer, encoding, "backslashreplace", line_buffering=by_line)
    handler, log = logging.StreamHandler(), logging.getLogger("grail")
    handler.setFormatter(_Messages())
    log.addHandler(handler)
    log.setLevel(logging.INFO)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def explain(error: OSError) -> str:
    if error.errno in NO_ROOM:
        what = f"There is no room to write {error.filename or 'the results'}: {error.strerror}."
        return f"{what} {WHOLE} Make room, and run the same command again."
    return f"{error.filename}: {error.strerror}." if error.filename and error.strerror else str(error)

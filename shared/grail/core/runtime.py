"""Libraries and finalizers swallow about one KeyboardInterrupt in fifty, so the command remembers it."""

import gc
import signal

_was_pressed = False


def remember_ctrl_c() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _interrupt)


def stop_after_ctrl_c() -> None:
    if _was_pressed:
        raise KeyboardInterrupt


def _interrupt(*_: object) -> None:
    global _was_pressed
    _was_pressed = True
    raise KeyboardInterrupt


# MERGED: How often Python looks for cycles of garbage.
NEW_OBJECTS = 20_000  # between two looks. Python 3.11 waits for 700.


def collect_less_often() -> None:
    """Importing PyTorch and its kin makes a million lasting objects, which each full look goes over again."""
    gc.set_threshold(NEW_OBJECTS)

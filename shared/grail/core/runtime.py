"""The command's process: its handling of Ctrl-C, and its garbage collection."""

import gc
import signal

_was_pressed = False

NEW_OBJECTS = 20_000  # between two looks. Python 3.11 waits for 700.


def remember_ctrl_c() -> None:
    """Records a Ctrl-C, since libraries and finalizers swallow about one KeyboardInterrupt in fifty."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _interrupt)


def stop_after_ctrl_c() -> None:
    if _was_pressed:
        raise KeyboardInterrupt


def _interrupt(*_: object) -> None:
    global _was_pressed
    _was_pressed = True
    raise KeyboardInterrupt


def collect_less_often() -> None:
    """Makes collections rarer: each full one goes over the million objects that importing PyTorch makes."""
    gc.set_threshold(NEW_OBJECTS)

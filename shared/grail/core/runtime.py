"""The command's process: its handling of Ctrl-C, its garbage collection and its idle threads."""

import gc
import os
import signal

_was_pressed = False

NEW_OBJECTS = 20_000  # between two looks. Python 3.11 waits for 700.
# OpenBLAS spins for 2 to the power of its timeout in cycles, and 4 is the least.
SLEEPING_THREADS = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}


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


def share_cores() -> None:
    """Makes idle threads sleep. Spinning, two commands at once each take ten times as long as one alone.

    The numerical libraries read these settings when they are loaded, so this must come first.
    """
    for name, value in SLEEPING_THREADS.items():
        os.environ.setdefault(name, value)

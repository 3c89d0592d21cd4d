"""Keeping the threads that carry a crowd of small calls on one core.

They take turns at the interpreter, so a second core cannot help them. It hinders: each time that one lets go
of the interpreter, a thread on the other core wakes and takes it, which costs more than the call itself.
"""

import ctypes
import os
import sys
import time

from grail_services.rpc.queue import BATCH_OF_A_CALLER

CROWD = BATCH_OF_A_CALLER  # calls in a batch. One caller's flood must count, while others are present.
STAY_SECONDS = 1  # after which the system chooses again, in case other work has come to that core


class HomeCore:
    """There is a home only just after a crowd, and only on Linux. Each thread moves itself."""

    def __init__(self) -> None:
        self._core, self._until = 0, -float("inf")

    def note_batch(self, calls: int) -> None:
        """For a thread that is free to run anywhere. The home is where the system has put it."""
        if sys.platform == "linux" and calls >= CROWD and (now := time.monotonic()) >= self._until:
            self._core, self._until = ctypes.CDLL(None).sched_getcpu(), now + STAY_SECONDS

    def join(self) -> None:
        self._move({self._core} if time.monotonic() < self._until else set())

    def leave(self) -> None:
        """Call this before a model's work, whose own threads would inherit the one core."""
        self._move(set())

    def _move(self, cores: set[int]) -> None:
        if sys.platform == "linux" and self._until > -float("inf"):
            allowed = os.sched_getaffinity(os.getpid())  # those of the main thread, which never moves
            if (wanted := cores & allowed or allowed) != os.sched_getaffinity(0):
                os.sched_setaffinity(0, wanted)

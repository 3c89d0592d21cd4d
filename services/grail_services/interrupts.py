"""Being told to stop."""

import signal
import time


class Interrupts:
    """Python handles a signal in the main thread, and only while that runs, though the system may deliver
    it to any thread. So the main thread polls. An Event would not do: its lock may be held at that moment."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self._has_come = False
        for number in numbers:
            signal.signal(number, self._note)

    def comes_within(self, seconds: float) -> bool:
        if not self._has_come:
            time.sleep(seconds)
        return self._has_come

    def _note(self, *_: object) -> None:
        self._has_come = True

"""A cap on what one command may spend."""

import threading

from grail.core.errors import GrailError, InputError


class Budget:
    """A request first sets aside the most it could cost, so those in flight cannot pass the cap."""

    def __init__(self, cap: float | None = None) -> None:
        if cap is not None and not cap >= 0:
            raise InputError(f"--max-cost is {cap}. Give an amount of 0 or more.")
        self.cap = cap
        self.spent = 0.0
        self._held: list[float] = []
        self._changed = threading.Condition()

    def hold(self, amount: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._fits(amount) or not self._held)
            if not self._fits(amount):
                raise GrailError(
                    f"Stopped at the spending cap: {self.spent:.4g} of {self.cap:g} is spent, and the next "
                    f"request could cost {amount:.2g}. Finished work is kept. Repeat the command to go on, "
                    "with a new --max-cost for the rest."
                )
            self._held.append(amount)

    def settle(self, held: float, cost: float) -> None:
        with self._changed:
            self._held.remove(held)
            self.spent += cost
            self._changed.notify_all()

    def _fits(self, amount: float) -> bool:
        return self.cap is None or self.spent + sum(self._held) + amount <= self.cap

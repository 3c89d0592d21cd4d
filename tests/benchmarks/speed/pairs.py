"""Timing two ways of doing the same work, in turn, so that a busy machine slows both alike."""

import statistics
import time
from dataclasses import dataclass, field


@dataclass
class Side:
    """`run` does some work, and returns how many units it did."""

    name: str
    run: object
    clock: object = time.perf_counter
    rates: list = field(default_factory=list)

    def time(self):
        start = self.clock()
        units = self.run()
        return units / (self.clock() - start)

    def summary(self):
        rates = self.rates
        return {"name": self.name, "rate": statistics.median(rates), "spread": _spread(rates), "rates": rates}


@dataclass
class Pair:
    """`agreement` says how far apart the two sides' results were, and `details` holds further figures."""

    ours: Side
    peer: Side
    unit: str
    method: str
    agreement: dict
    details: dict = field(default_factory=dict)
    warm_ups: int = 1

    def measure(self, repeats=5):
        for turn in range(self.warm_ups + repeats):
            for side in (self.ours, self.peer)[:: -1 if turn % 2 else 1]:
                rate = side.time()
                if turn >= self.warm_ups:
                    side.rates.append(rate)
        return self

    def summary(self):
        ratios = [ours / peer for ours, peer in zip(self.ours.rates, self.peer.rates, strict=True)]
        return {
            "ratio": statistics.median(ratios),
            "spread": _spread(ratios),
            "unit": self.unit,
            "ours": self.ours.summary(),
            "peer": self.peer.summary(),
            "method": self.method,
            "agreement": self.agreement,
            **self.details,
        }


def fastest(settings, run):
    """The peer's best setting in a trial. `run` does some work with one, and returns how many units."""

    def rate(setting):
        side = Side("", lambda: run(setting))
        return max(side.time() for _ in range(2))  # the first may pay for new memory

    return max(settings, key=rate)


def agree(what, difference, tolerance):
    """Stops the benchmark if the sides differ, since their speeds would then mean nothing."""
    if not difference <= tolerance:
        raise AssertionError(f"{what}: the two sides differ by {difference:.3g}, and may by {tolerance:g}.")
    return {"what": what, "difference": float(difference), "tolerance": tolerance}


def _spread(values):
    return [min(values), max(values)]

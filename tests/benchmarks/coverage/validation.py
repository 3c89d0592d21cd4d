"""Estimates corrected by `grail validate`. The truth is the whole population's.

A world draws people from the population to be simulated, and a random part of them to be real. These designs
call the estimator alone, so thousands of worlds are quick. The last few go through the whole of `validate`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from grail.causal.prediction_powered import SHARE, UNBOUNDED, Linearised
from tests.benchmarks.coverage.scoring import Scored
from tests.validation.worlds import estimate, obstacles, validated, world


@dataclass(frozen=True)
class Design:
    """An answer is `shape` of a normal variable, and a simulated one is that of a correlated, shifted one."""

    shape: Callable = lambda latent: latent
    real: int = 100
    simulated: int = 1000
    correlation: float = 0.7
    group: int = 1  # people in a cluster, who share half of their variance
    effect: float | None = None  # on the normal variable, between people

    @cached_property
    def truth(self):
        latent = np.random.default_rng(0).normal(size=4_000_000)
        return (
            self.shape(latent + (self.effect or 0)).mean()
            - (self.effect is not None) * self.shape(latent).mean()
        )

    def __call__(self, seed):
        draws, cluster = np.random.default_rng([3, seed]), np.arange(self.simulated) // self.group
        foreseen, own = (
            draws.normal(size=(2, self.simulated)) + draws.normal(size=(2, self.simulated))[:, cluster]
        ) / 2**0.5
        treated = cluster % 2 == 1
        latent = self.correlation * foreseen + np.sqrt(1 - self.correlation**2) * own
        answers = self.shape(latent + (self.effect or 0) * treated), self.shape(foreseen + 0.2)
        is_real, scale = (
            np.arange(self.simulated) < self.real,
            SHARE if answers[0].dtype == bool else UNBOUNDED,
        )

        def mean(values, who):
            return Linearised.mean(values[who].astype(float), np.ones(who.sum()), cluster[who], len(cluster))

        def estimand(values, who):
            return (
                mean(values, who)
                if self.effect is None
                else mean(values, who & treated) - mean(values, who & ~treated)
            )

        alone = estimand(answers[0], is_real)
        found = {
            "real": alone,
            "corrected": alone.corrected(
                estimand(answers[1], is_real), estimand(answers[1], ~is_real), scale
            ),
        }
        return [Scored(name, self.truth, *one.interval(scale)[:3]) for name, one in found.items()]


def whole(seed, questions=5, select=None):
    """`checked` is the share of corrected questions. `select` gives each person's log-odds of being real."""
    population = world(seed, questions=questions, effect=0.5)
    pull = select(population) if select else 0
    who = np.argsort(-(pull + np.random.default_rng([4, seed]).gumbel(size=len(population.people))))[:100]
    results = validated(population.simulated, population.real(who))
    scores = []
    for question, obstacle in zip(results["questions"], obstacles(results), strict=True):
        for name, contrast, truth in (("mean", "", 0), ("effect", "frame: loss - gain", 0.5)):
            row = estimate(results, "real" if obstacle else "corrected", contrast, question)
            scores.append(Scored(name, truth, row["estimate"], row["low"], row["high"], obstacle is None))
    return scores


def rare(latent):
    return latent > 1.88


DESIGNS = {
    "estimator: normal": Design(),
    "estimator: 20 real people": Design(real=20),
    "estimator: a useless simulation": Design(correlation=0),
    "estimator: a nearly perfect simulation": Design(correlation=0.99),
    "estimator: 100 real people of 125": Design(simulated=125),
    "estimator: log-normal": Design(np.exp),
    "estimator: zero for 90%": Design(lambda latent: (latent - 1.28).clip(min=0)),
    "estimator: a share of a half": Design(lambda latent: latent > 0),
    "estimator: a share of 3%": Design(rare),
    "estimator: a share of 3%, nearly perfect": Design(rare, correlation=0.99),
    "estimator: 15 groups of 8": Design(real=120, group=8),
    "estimator: an effect": Design(effect=0.5),
    "estimator: an effect on a log-normal answer": Design(np.exp, effect=0.5),
    "estimator: an effect on a share of 3%": Design(rare, effect=0.5),
    "whole: a random part": whole,
    "whole: the old are keener": partial(whole, select=lambda one: (one.people["age"].to_numpy() - 48) / 18),
}

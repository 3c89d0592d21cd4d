"""Simulated effects, from the default predictor. Replays and reports bear on none, and are skipped."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from grail.core.store import Store
from grail.jobs.job import run_job
from grail.jobs.rollouts import Arms, Simulation, Stages
from grail.logs.reading import load
from grail.outcomes.fitting import fit_predictor
from grail.simulation.checks import TrialCheck
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population
from grail.training.recipes import Recipe, fit_policy, refit
from tests.benchmarks.coverage.scoring import Scored
from tests.benchmarks.coverage.video_worlds import Feed, World

PEOPLE, POLICY_REFITS = 2000, 4


@dataclass(frozen=True)
class Design:
    world: World
    feeds: tuple[Feed, Feed] = (Feed(), Feed(pro=3))
    policy: str = "position"  # which is the true one where people have no tastes
    groups: bool = False

    def __call__(self, seed):
        difference = self.simulate(seed)
        checked = difference["basis"] == "checked" if len(self.world.arms) > 1 else None
        found = {"effect": difference["outcome"]}
        if self.groups:
            found |= {one["level"]: one for one in difference["subgroups"] if one["by"] == "age"}
        if self.world.declining > -np.inf:
            found["share chosen"] = difference["exposure"]["genre"]["news"]["chosen"]
        return [
            Scored(name, self.truths[name], one["value"], one["low"], one["high"], checked)
            for name, one in found.items()
        ]

    @cached_property
    def truths(self):
        before, after = map(self.world.under, self.feeds)
        effects = self.world.shift(after) - self.world.shift(before)
        return {
            "effect": effects.mean(),
            "young": effects[after.young].mean(),
            "old": effects[~after.young].mean(),
            "share chosen": after.news.sum() / after.anything.sum()
            - before.news.sum() / before.anything.sum(),
        }

    def simulate(self, seed):
        dataset, recipe = load(self.world.data(seed)), Recipe(policy=self.policy)
        choices, predictor = dataset.choices(), fit_predictor(dataset, seed=seed)
        policy = fit_policy(recipe, choices).policy
        refits = [one for one, *_ in refit(recipe, None, choices, POLICY_REFITS, seed, None)]
        stages = Stages(policy, refits, policy, predictor, dataset.can_decline)
        recommenders = [Recommender(feed.scenario(str(feed)), dataset) for feed in self.feeds]
        parts = stages, predictor, dataset, Population(dataset, seed), recommenders
        check = TrialCheck(dataset)
        with tempfile.TemporaryDirectory() as folder:
            work = Store(folder)
            compared = run_job(Simulation(*parts, PEOPLE, PEOPLE, seed, work), work / "a")
            simulated = run_job(Arms(*parts, PEOPLE, seed), work / "b") if check.trial else None
        return next(check.checked(compared, check.arms(simulated), simulated))


def count(watched):
    return watched.pro.sum(axis=1)


TRIAL = World(lambda one: 0.9 * one.share, 1200, arms={"even": Feed(), "tilted": Feed(pro=3)})
NO_EFFECT = replace(TRIAL, shift=lambda one: 0.3 * one.hidden, hidden_pull=1.5)
DESIGNS = {
    "linear in the share": Design(World(lambda one: 0.6 * one.share)),
    "dose, 3 steps against 9": Design(
        World(lambda one: 0.1 * count(one), arms={"all": Feed(steps=10)}, shortest=2),
        (Feed(steps=3), Feed(steps=9)),
    ),
    "dose, longer than any logged session": Design(
        World(lambda one: 0.1 * count(one)), (Feed(steps=12), Feed(pro=3, steps=12))
    ),
    "one session of four": Design(World(lambda one: 0.6 * one.share, noise=0.15, later_sessions=3)),
    "declines": Design(
        World(lambda one: 0.1 * one.anything.sum(axis=1), 300, news_pull=2.5, declining=3),
        (Feed(news=1 / 3), Feed(news=3)),
        "logit",
    ),
    "threshold": Design(World(lambda one: 0.3 * (count(one) >= 5))),
    "saturating": Design(World(lambda one: 0.15 * count(one).clip(max=2))),
    "survey weights, and groups that differ": Design(
        World(lambda one: np.where(one.young, 0.6, -0.2) * (one.share - 0.5), 1000, young=0.15), groups=True
    ),
    "trial, true effect": Design(TRIAL),
    "trial, true effect overstated by a hidden cause": Design(
        replace(NO_EFFECT, shift=lambda one: 0.9 * one.share + 0.15 * one.hidden)
    ),
    "trial, no effect and a hidden cause": Design(NO_EFFECT),
    "trial among other items, on which the effect depends": Design(
        replace(TRIAL, shift=lambda one: 1.8 * (one.pro & one.news).mean(axis=1), noise=0.15),
        (Feed(news=0.1), Feed(pro=3, news=0.1)),
    ),
    "two shares that act together": Design(
        World(lambda one: 1.8 * one.share * one.news.mean(axis=1), 1200, noise=0.15),
        (Feed(news=0.1), Feed(pro=3, news=0.1)),
    ),
    "trial of something else, no effect and a hidden cause": Design(
        replace(
            NO_EFFECT,
            shift=lambda one: 0.3 * one.hidden + 0.9 * one.news.mean(axis=1),
            arms={"even": Feed(), "newsy": Feed(news=3)},
        )
    ),
}

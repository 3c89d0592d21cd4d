"""Worlds in which people watch videos, and a known function of what they watch moves an opinion."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from grail.simulation.scenario import Scenario

SIZE = 3  # of a slate
ITEMS = pd.DataFrame(
    {
        "item_id": [f"v{number:02d}" for number in range(16)],
        "stance": np.tile(["pro", "con"], 8),
        "genre": np.repeat(["news", "comedy"], 8),
    }
)
PRO, NEWS = (ITEMS["stance"] == "pro").to_numpy(), (ITEMS["genre"] == "news").to_numpy()


@dataclass(frozen=True)
class Feed:
    """Random slates. The factors multiply the weights of items that are pro, and of those that are news."""

    pro: float = 1.0
    news: float = 1.0
    steps: int = 6

    def scenario(self, name):
        factors = (("stance", "pro", self.pro), ("genre", "news", self.news))
        boost = [
            {"attribute": by, "value": value, "factor": factor}
            for by, value, factor in factors
            if factor != 1
        ]
        return Scenario(
            name=name, retriever="random", size=SIZE, horizon=self.steps, repeats=True, boost=boost
        )


@dataclass(frozen=True)
class Watched:
    """[N, T] by person and step, and [N] what the people are."""

    pro: np.ndarray
    news: np.ndarray
    anything: np.ndarray
    young: np.ndarray
    hidden: np.ndarray

    @property
    def share(self):
        return self.pro.sum(axis=1) / self.anything.sum(axis=1).clip(min=1)


@dataclass(frozen=True)
class World:
    shift: Callable[[Watched], np.ndarray]
    people: int = 600
    noise: float = 0.3
    arms: dict[str, Feed] = field(default_factory=lambda: {"all": Feed()})
    shortest: int | None = None  # sessions' lengths are then uniform, from this to the feed's
    later_sessions: int = 0
    news_pull: float = 0.0
    declining: float = -np.inf  # the utility of watching nothing
    hidden_pull: float = 0.0  # towards items that are pro
    young: float = 0.5  # their share of the sample. They are half of the population.

    def data(self, seed):
        draws = np.random.default_rng(seed)
        young, hidden = draws.random(self.people) < self.young, draws.normal(size=self.people)
        arm = draws.integers(len(self.arms), size=self.people)
        pro, news, steps = np.array([(one.pro, one.news, one.steps) for one in self.arms.values()])[arm].T
        steps = int(steps[0])
        slates, chosen = self._play(draws, pro, news, hidden, steps * (1 + self.later_sessions))
        present = np.ones(chosen.shape, dtype=bool)
        if self.shortest:
            present = np.arange(steps) < draws.integers(self.shortest, steps + 1, self.people)[:, None]
        shift = self.shift(_watched(slates, np.where(present, chosen, SIZE), young, hidden))
        before, ids = draws.normal(size=self.people), np.array([f"p{one:05d}" for one in range(self.people)])
        people = {
            "person_id": ids,
            "age": np.where(young, "young", "old"),
            "outcome_pre": before,
            "outcome_post": before + shift + self.noise * draws.normal(size=self.people),
        }
        if self.young != 0.5:
            people["weight"] = np.where(young, 0.5 / young.mean(), 0.5 / (1 - young.mean()))
        description = {}
        if len(self.arms) > 1:
            people["arm"], description = np.array(list(self.arms))[arm], {"design": {"randomised_within": []}}
        person, step, place = np.indices(slates.shape)[:, present].reshape(3, -1)
        events = {
            "person_id": ids[person],
            "session": step // steps + 1,
            "step": step % steps + 1,
            "position": place + 1,
            "item_id": ITEMS["item_id"].to_numpy()[slates[person, step, place]],
            "chosen": (chosen[person, step] == place).astype(int),
        }
        tables = {"events": pd.DataFrame(events), "people": pd.DataFrame(people), "items": ITEMS}
        return tables | {"description": description}

    def under(self, feed, count=40_000):
        """What the population would watch if this feed ran its first session. Feeds share their draws."""
        draws = np.random.default_rng(0)
        young, hidden = np.arange(count) % 2 == 0, draws.normal(size=count)
        usual = next(iter(self.arms.values()))
        feeds = [feed, replace(usual, steps=usual.steps * self.later_sessions)]
        sessions = [
            self._play(draws, np.full(count, one.pro), np.full(count, one.news), hidden, one.steps)
            for one in feeds
        ]
        return _watched(*(np.hstack(part) for part in zip(*sessions, strict=True)), young, hidden)

    def _play(self, draws, pro, news, hidden, steps):
        """[N, T, SIZE] slates, and [N, T] the place chosen, which is SIZE for none."""
        weights = np.log(np.where(PRO, pro[:, None], 1) * np.where(NEWS, news[:, None], 1))
        keys = weights[:, None] + draws.gumbel(size=(len(pro), steps, len(ITEMS)))
        slates = np.argsort(-keys, axis=2)[..., :SIZE]
        tastes = self.hidden_pull * hidden[:, None, None] * PRO[slates] + self.news_pull * NEWS[slates]
        utility = np.dstack([tastes - 0.3 * np.arange(SIZE), np.full(slates.shape[:2], self.declining)])
        return slates, (utility + draws.gumbel(size=utility.shape)).argmax(axis=2)


def _watched(slates, chosen, young, hidden):
    anything = chosen < SIZE
    item = np.take_along_axis(slates, chosen.clip(max=SIZE - 1)[..., None], axis=2)[..., 0]
    return Watched(PRO[item] & anything, NEWS[item] & anything, anything, young, hidden)

"""Studies played on made-up populations, in which each person has a known distribution of answers.

The truth is the whole population's difference in expected answers. A world draws a pool from the population,
and plays the study on it. Each estimand is then scored twice:

- as reported. This covers more often than 95%, since its centre is free of the noise of drawing answers.
- as a sampled study, in which each real person of that pool draws one answer in each of their conditions.
  The reported margin is put around that study's estimate. It covers 95% if the margin is that study's own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import softmax

from grail.studies.analysis import comparisons, is_clear
from tests.benchmarks.coverage.scoring import Scored
from tests.studies.known import OPTIONS, SCALE, analysed, seated, study

POPULATION = 20_000
GROUPS = ["a", "b"]


@dataclass(frozen=True)
class World:
    people: int
    assignment: str = "within"
    noise: float = 2  # the SD of one person's answers on the scale
    is_choice: bool = False
    minority: int = 0  # above 0, the study is of a gap, and the second group has this many
    weighted: bool = False  # keen people, whose effect is larger, are a quarter as likely to be in the pool
    copies: int = 1  # the most personas that one real person has
    samples: int = 0  # replies behind each distribution, or 0 to read it exactly

    @cached_property
    def population(self):
        """Who is keen, and [person, level, answer] probabilities."""
        random = np.random.default_rng(0)
        is_keen = random.random(POPULATION) < 0.4
        effect = 0.3 + 1.5 * is_keen + random.normal(0, 0.7, POPULATION)
        place = random.normal(4, 1.5, (POPULATION, 1)) + np.outer(effect, [0, 1])
        centres = np.array([4.5, 7, 2]) if self.is_choice else np.arange(11)
        return is_keen, softmax(-((place[..., None] - centres) ** 2) / (2 * self.noise**2), axis=-1)

    def __call__(self, seed):
        random, (is_keen, chances) = np.random.default_rng([1, seed]), self.population
        weight = np.where(is_keen & self.weighted, 4.0, 1.0)
        chosen = random.choice(POPULATION, self.people, replace=False, p=1 / weight / (1 / weight).sum())
        group = dict(zip(chosen, np.where(np.arange(self.people) < self.minority, "b", "a"), strict=True))
        sources = chosen.repeat(random.integers(1, self.copies + 1, self.people))

        def own(source, level):
            """In a gap, the second level stands for a partner of one's own group."""
            return chances[source, int(level == (group[source] if self.minority else "b"))]

        def answer(presentation):
            exact = own(int(presentation.participant.source_id), presentation.condition["f"])
            return random.multinomial(self.samples, exact) / self.samples if self.samples else exact

        pool = seated(
            sources, weights=weight[sources] if self.weighted else None, groups=map(group.get, sources)
        )
        design = study(self.assignment, OPTIONS if self.is_choice else SCALE, gap=bool(self.minority))
        decisions, results = analysed(design, pool, answer, seed=seed)
        question = results["questions"]["q"]

        # The sampled study, worked out without the code under test.
        asked = decisions.assign(source=decisions["source_id"].astype(int)).groupby(["source", "f"]).size()
        asked = asked.reset_index(name="copies")
        drawn = np.array(
            [random.multinomial(1, own(*pair)) for pair in zip(asked["source"], asked["f"], strict=True)]
        )
        weights, groups = weight[asked["source"]] * asked["copies"], asked["source"].map(group)
        is_second = asked["f"] == (groups if self.minority else "b")
        strata = [groups == name for name in GROUPS] if self.minority else [pd.Series(True, asked.index)]

        def sampled(values):
            def mean(inside):
                return np.average((drawn @ values)[inside], weights=weights[inside])

            return np.mean([mean(stratum & is_second) - mean(stratum & ~is_second) for stratum in strata])

        scores, measures = [], np.eye(3) if self.is_choice else [np.arange(11)]
        for values, found in zip(measures, question["gaps"][-1:] or question["effects"], strict=True):
            name, truth = found["option"] or "difference", np.diff(chances @ values).mean()
            centre, margin = sampled(values), found["high"] - found["value"]
            scores.append(Scored(f"{name}, reported", truth, found["value"], found["low"], found["high"]))
            scores.append(Scored(f"{name}, sampled study", truth, centre, centre - margin, centre + margin))
        cell = question["cells"][-1]  # the second level, and in a gap the small group
        truth = (chances[:, 1] @ measures[0]).mean()
        return [*scores, Scored("a cell, reported", truth, cell["value"], cell["low"], cell["high"])]


def no_effects(seed):
    """160 people in a 2×2×2×2 between them. Each is certain of their answer, which no factor moves.

    The value is the number of the 14 effects that are called clear, so a world is covered if there is none.
    """
    answers = np.eye(11)[np.random.default_rng([2, seed]).binomial(10, 0.4, 160)]
    design = study("between", SCALE, factors="fghi")
    _, results = analysed(
        design,
        seated(range(160)),
        lambda presentation: answers[int(presentation.participant.source_id)],
        seed=seed,
    )
    clear = sum(is_clear(one.estimate) for one in comparisons(results))
    return [Scored("no false finding", 0, clear, clear, clear)]


DESIGNS = {
    "between, 40 people": World(40, "between"),
    "within, 12 people, diffuse answers": World(12, noise=3),
    "within, 12 people, near-deterministic answers": World(12, noise=0.2),
    "gap, groups of 96 and 4": World(100, minority=4, noise=0.5),
    "weights, 60 people": World(60, weighted=True, noise=0.5),
    "three options, between, 40 people": World(40, "between", is_choice=True),
    "three options, within, 20 people, near-deterministic": World(20, is_choice=True, noise=0.3),
    "20 people with up to 6 personas each": World(20, copies=6, noise=1),
    "3 sampled replies, 30 people": World(30, samples=3),
    "null 2^4, family-wise": no_effects,
}

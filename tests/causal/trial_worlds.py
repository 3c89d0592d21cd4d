"""Trials and logs whose true effect is known. Each takes a generator, and returns data and that effect."""

import numpy as np
import pandas as pd

from grail.simulation.scenario import Scenario


def trial(treated, outcome, within=(), cluster=None, after=(), **columns):
    people = pd.DataFrame({"arm": np.where(treated, "new", "control"), "outcome_post": outcome} | columns)
    design = {"randomised_within": list(within)} | ({"cluster": cluster} if cluster else {})
    description = {"design": design, "roles": {"after": list(after)}}
    return {"people": people.rename_axis("person_id").reset_index(), "description": description}


def dealt(draws, block, counts):
    """Treats exactly `counts[b]` of each block's units."""
    rank = pd.Series(draws.random(len(block))).groupby(block).rank().to_numpy()
    return rank <= np.broadcast_to(counts, block.max() + 1)[block]


def unequal_blocks(draws, weighted=False):
    """The evenly split site has an effect of the other sign."""
    site = np.repeat([0, 1, 2], [400, 600, 200])
    treated = dealt(draws, site, [200, 40, 170])
    older = draws.random(len(site)) < 0.25
    weight = np.where(older & weighted, 4.0, 1.0) * (1 + weighted * (site == 2))
    effect = np.array([-0.6, 0.9, 0.2])[site] + 0.8 * older
    outcome = site + treated * effect + draws.normal(size=len(site))
    return trial(treated, outcome, ["site"], site=site, weight=weight), np.average(effect, weights=weight)


def small_blocks(draws):
    """Of 2 to 8 people, each with its own level and effect, and some lacking an arm."""
    sizes = draws.integers(2, 9, 60)
    block, counts = np.repeat(np.arange(60), sizes), draws.integers(1, np.minimum(sizes, 4))
    counts[:6] = 0
    effect = (0.15 * sizes + draws.normal(0, 0.5, 60))[block]
    treated = dealt(draws, block, counts)
    outcome = 2 * draws.normal(size=60)[block] + treated * effect + draws.normal(size=len(block))
    return trial(treated, outcome, ["block"], block=block), effect[block >= 6].mean()


def lone_small_block(draws):
    site = np.repeat([0, 1, 2], [60, 100, 6])
    treated = dealt(draws, site, [30, 20, 1])
    outcome = site + 0.4 * treated + draws.normal(size=len(site))
    return trial(treated, outcome, ["site"], site=site), 0.4


def pairs(draws, count=20, weighted=False):
    """With weights, the heavier of a pair gains more."""
    pair = np.arange(2 * count) // 2
    treated, before = dealt(draws, pair, 1), draws.normal(size=2 * count)
    weight = np.where(weighted & (draws.random(2 * count) < 0.3), 4.0, 1.0)
    effect = 0.5 * weight
    outcome = draws.normal(size=count)[pair] + before + treated * effect + draws.normal(size=2 * count)
    data = trial(treated, outcome, ["pair"], pair=pair, outcome_pre=before, weight=weight)
    return data, np.average(effect, weights=weight)


def clusters(draws, count=20, treated_count=10, spread=0.0, declared=True):
    """`spread` is that of the logarithm of a school's size."""
    sizes = np.ceil(30 * draws.lognormal(0, spread, count)).astype(int)
    school = np.repeat(np.arange(count), sizes)
    treated = (draws.permutation(count) < treated_count)[school]
    before = draws.normal(0, 0.5, count)[school] + draws.normal(size=len(school))
    outcome = 0.3 * treated + 0.5 * before + draws.normal(0, 0.4, count)[school]
    outcome += draws.normal(size=len(school))
    return trial(treated, outcome, cluster=declared and "school", school=school, outcome_pre=before), 0.3


def paired_clusters(draws):
    """Larger schools gain more."""
    sizes = draws.integers(10, 60, 24)
    school = np.repeat(np.arange(24), sizes)
    treated, effect = dealt(draws, np.arange(24) // 2, 1)[school], sizes[school] / 60
    outcome = draws.normal(size=12)[school // 2] + draws.normal(0, 0.3, 24)[school] + treated * effect
    outcome += draws.normal(size=len(school))
    return trial(treated, outcome, ["pair"], "school", pair=school // 2, school=school), effect.mean()


def dropout(draws, worst=False, by_school=False):
    """The treated with low outcomes leave: all of the lowest fifth if `worst`, which meets Lee's bound.

    The effect is the same for everyone, and so for those who would stay in either arm.
    """
    school = np.arange(900) // 30
    treated = dealt(draws, np.zeros(30, int), 15)[school] if by_school else draws.random(900) < 0.5
    before = draws.normal(size=900)
    luck = draws.normal(size=900) + by_school * draws.normal(0, 0.3, 30)[school]
    leaves = luck < -0.84 if worst else (luck < 0) & (draws.random(900) < 0.4)
    outcome = np.where((treated & leaves) | (draws.random(900) < 0.05), np.nan, before + luck + 0.2 * treated)
    return trial(treated, outcome, cluster=by_school and "school", school=school, outcome_pre=before), 0.2


def slight_dropout(draws):
    """Both arms lose a tenth, and the treated also their lowest twentieth: often too few to detect."""
    treated, luck = draws.random(400) < 0.5, draws.normal(size=400)
    leaves = (draws.random(400) < 0.1) | (treated & (luck < -1.645))
    return trial(treated, np.where(leaves, np.nan, 0.2 * treated + luck)), 0.2


def equal_dropout(draws):
    treated = draws.random(600) < 0.4
    outcome = np.where(draws.random(600) < 0.2, np.nan, 0.2 * treated + draws.normal(size=600))
    return trial(treated, outcome), 0.2


def measured_after(draws):
    treated = draws.random(400) < 0.5
    midway = 0.7 * treated + draws.normal(size=400)
    return trial(treated, midway + draws.normal(0, 0.4, 400), after=["outcome_pre"], outcome_pre=midway), 0.7


def survey_weights(draws):
    weight, treated, before = draws.lognormal(0, 1, 500), draws.random(500) < 0.5, draws.normal(size=500)
    effect = 0.8 * (weight > 1.5)
    outcome = before + treated * effect + draws.normal(size=500)
    return trial(treated, outcome, weight=weight, outcome_pre=before), np.average(effect, weights=weight)


def binary(draws):
    treated = draws.random(200) < 0.25
    return trial(treated, 1.0 * (draws.random(200) < 0.1 + 0.1 * treated)), 0.1


ITEMS = pd.DataFrame({"item_id": list("abcdef"), "stance": ["for", "against"] * 3})
BOOST = 2.0
TILTED = Scenario(
    name="tilted",
    retriever="random",
    size=1,
    repeats=True,
    boost=[{"attribute": "stance", "value": "for", "factor": BOOST}],
)


def feed(draws, people=600, steps=2, personal=0.5, blank=0.0, weighted=False, schools=0):
    """Steps of one item each, on a platform that shows people more of what they lean towards.

    Returns the mean outcome under TILTED, for the population that the people were drawn from.
    """
    school = np.arange(people) % max(schools, 1)
    leaning, heavy = draws.normal(size=people), draws.random(people) < 0.2
    chance = 1 / (1 + np.exp(-personal * leaning[:, None]))
    shown_for = draws.random((people, steps)) < chance
    events = pd.DataFrame(
        {
            "person_id": np.arange(people).repeat(steps),
            "step": np.tile(np.arange(steps) + 1, people),
            "position": 1,
            "item_id": ITEMS["item_id"].to_numpy()[
                2 * draws.integers(3, size=steps * people) + ~shown_for.ravel()
            ],
            "chosen": 1,
            "propensity": np.where(shown_for, chance, 1 - chance).ravel() / 3,
        }
    )
    events.loc[draws.random(steps * people) < blank, "propensity"] = np.nan
    outcome = 0.5 * leaning + shown_for.mean(axis=1) * (0.4 + 2 * heavy) + draws.normal(0, 0.3, people)
    table = pd.DataFrame({"person_id": range(people), "outcome_post": outcome})
    if weighted:
        table["weight"] = np.where(heavy, 4.0, 1.0)
    if schools:
        table = table.assign(school=school, outcome_post=outcome + draws.normal(0, 0.5, schools)[school])
    description = {"design": {"cluster": "school"}} if schools else {}
    data = {"events": events, "people": table, "items": ITEMS, "description": description}
    return data, BOOST / (1 + BOOST) * (0.4 + 2 * (0.5 if weighted else 0.2))

"""How often the audit stops made-up logs that leak, and logs that do not.

python -m tests.benchmarks.audit_study [--first SEED] [--worlds COUNT] [--people COUNT]
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd

from grail import api

STEPS = 5


def choices(draws, people, size=4, pull=0.5, decline=None, prices=None, favour=None, fixed=False):
    """People who like low prices. `favour` is each position's utility. `fixed` keeps an item at each."""
    shape = (people * STEPS, size)
    price = draws.uniform(1, 4, shape) if prices is None else prices(shape)
    favour = -0.3 * np.log1p(np.arange(size)) if favour is None else favour
    utility = favour - pull * price + draws.gumbel(size=shape)
    chosen = utility == utility.max(axis=1, keepdims=True)
    if decline is not None:
        chosen &= utility > decline + draws.gumbel(size=(shape[0], 1))
    slate, place = np.indices(shape).reshape(2, -1)
    item = place if fixed else draws.random((shape[0], 5 * size)).argsort(axis=1)[:, :size].ravel()
    keys = {"person_id": slate // STEPS, "step": slate % STEPS, "position": place + 1, "item_id": item}
    return pd.DataFrame({**keys, "price": price.ravel(), "chosen": chosen.ravel()})


def marked(column, **world):
    """A log with one more column, made from the draws and whether each option was chosen."""

    def make(draws, people):
        events = choices(draws, people, **world)
        return events.assign(extra=column(draws, events["chosen"].to_numpy()))

    return make


def dwell(draws, chosen, gap=2.8):
    return np.where(chosen, draws.lognormal(gap, 1, len(chosen)), draws.lognormal(0, 0.7, len(chosen)))


def personal_dwell(draws, chosen):
    return dwell(draws, chosen) * np.repeat(draws.lognormal(0, 0.7, len(chosen) // (4 * STEPS)), 4 * STEPS)


def some(draws, chosen, of_chosen, of_others=0.0):
    return draws.random(len(chosen)) < np.where(chosen, of_chosen, of_others)


def page_time(draws, people):
    events = choices(draws, people, decline=0)
    clicked = events["chosen"].to_numpy().reshape(-1, 4).any(axis=1)
    return events.assign(extra=np.repeat(dwell(draws, clicked, 4), 4))


def moved(share, place, **world):
    def make(draws, people):
        events = choices(draws, people, **world)
        order = events["position"].mask(events["chosen"] & some(draws, events["chosen"], share), place)
        return events.assign(position=order.groupby([events["person_id"], events["step"]]).rank())

    return make


def top(share, place=0, **world):
    favour = np.log(np.where(np.arange(4) == place, share, (1 - share) / 3))
    return lambda draws, people: choices(draws, people, pull=0, favour=favour, **world)


def priced(prices=None, **world):
    return lambda draws, people: choices(
        draws, people, prices=prices and (lambda shape: prices(draws, shape)), **world
    )


def balanced(draws, shape):
    return draws.random(shape).argsort(axis=1) + 1.0


def partly_balanced(draws, shape):
    return np.where(draws.random((shape[0], 1)) < 0.5, balanced(draws, shape), draws.integers(1, 5, shape))


def one_offer(draws, shape):
    return 2.0 - ((balanced(draws, shape) == 1) & (draws.random((shape[0], 1)) < 0.5))


def panel(column, change=0.35, pre_known=True):
    """People with one more attribute, made from the draws and their opinions before and after."""

    def make(draws, people):
        pre, group = draws.normal(size=people), draws.integers(2, size=people)
        post = pre + change * (0.8 * group + 0.9 * draws.normal(size=people))
        table = pd.DataFrame({"person_id": range(people), "outcome_pre": pre, "outcome_post": post})
        table = table.assign(group=group, extra=column(draws, pre, post))
        return table if pre_known else table.drop(columns="outcome_pre")

    return make


def repeated_answer(draws, people):
    first = draws.integers(1, 8, people)
    second = np.clip(first + draws.choice([-1, 0, 1], people, p=[0.05, 0.9, 0.05]), 1, 7)
    return pd.DataFrame({"person_id": range(people), "extra": first, "outcome_post": second})


def noisy(draws, values, spread):
    return values + spread * draws.normal(size=len(values))


FEED = {"size": 1, "decline": -0.8}
LEAKY = {
    "watch time in a one-item feed": marked(lambda draws, chosen: chosen * dwell(draws, chosen), **FEED),
    "noisy dwell time in a one-item feed": marked(dwell, **FEED),
    "noisy dwell time": marked(dwell),
    "noisier dwell time": marked(lambda draws, chosen: dwell(draws, chosen, 1.6)),
    "noisy dwell time, pairs": marked(dwell, size=2),
    "noisy dwell time, slates of 20": marked(dwell, size=20),
    "noisy dwell time, half the slates declined": marked(dwell, decline=0),
    "noisy dwell time, each person at their own pace": marked(personal_dwell),
    "time on the page, which tells a click": page_time,
    "a rating on 4% of clicks": marked(lambda draws, chosen: np.where(some(draws, chosen, 0.04), 5, np.nan)),
    "the same, with 0 for no rating": marked(lambda draws, chosen: 5 * some(draws, chosen, 0.04)),
    "a category that is wrong for 5% of options": marked(
        lambda draws, chosen: np.where(some(draws, chosen, 0.95, 0.05), "opened", "seen")
    ),
    "filled in for 70% of clicks and 5% of the rest": marked(
        lambda draws, chosen: np.where(some(draws, chosen, 0.7, 0.05), 1, np.nan)
    ),
    "the choice put last in 85% of slates": moved(0.85, 99),
    "the same, with a strong price effect": moved(0.85, 99, pull=8),
    "the choice put last in 50% of slates": moved(0.5, 99),
    "the choice always put first": moved(1, 0),
    "the outcome rescaled": panel(lambda draws, pre, post: 50 + 10 * post),
    "the same, with no outcome_pre": panel(lambda draws, pre, post: 50 + 10 * post, pre_known=False),
    "a curve of the outcome, with no outcome_pre": panel(
        lambda draws, pre, post: np.exp(post), pre_known=False
    ),
    "the outcome rounded, with no outcome_pre": panel(
        lambda draws, pre, post: np.round(30 * post), pre_known=False
    ),
    "a curve of the outcome": panel(lambda draws, pre, post: np.exp(-post)),
    "the outcome with noise": panel(lambda draws, pre, post: noisy(draws, post, 0.25)),
    "the outcome in three bands": panel(
        lambda draws, pre, post: np.array(["low", "middle", "high"])[np.digitize(post, [-0.5, 0.5])]
    ),
    "the change in the outcome": panel(lambda draws, pre, post: post - pre),
    "asked only if the outcome was high": panel(
        lambda draws, pre, post: np.where(post > 0.5, draws.random(len(post)), np.nan)
    ),
}
HONEST = {
    "93% take the top result": top(0.93),
    "95% take the top result": top(0.95),
    "94% take one mode, always second": top(0.94, 1, fixed=True),
    "94% take one mode, always last": top(0.94, 3, fixed=True),
    "the second of a pair taken 65% of the time": priced(size=2, favour=np.array([0, 0.7])),
    "92% take the cheapest of three": priced(size=3, pull=8),
    "the same price effect, pairs": priced(size=2, pull=8),
    "the same price effect, slates of 20": priced(size=20, pull=8),
    "the same price effect, half the slates declined": priced(pull=8, decline=-12),
    "a price effect of 3 in a one-item feed": priced(size=1, pull=3, decline=-7),
    "a price effect of 8 in a one-item feed": priced(size=1, pull=8, decline=-20),
    "each price level once in a slate": priced(balanced, pull=2.5),
    "the same in half the slates": priced(partly_balanced, pull=2.5),
    "one discount in half the slates, taken 90% of the time": priced(one_offer, pull=3.3),
    "each mode with its own range of prices": priced(
        lambda draws, shape: draws.uniform(0, 2, shape) + 0.4 * np.arange(4), pull=6, fixed=True
    ),
    "sorted, cheapest first": priced(lambda draws, shape: np.sort(draws.uniform(1, 4, shape)), pull=8),
    "sorted, cheapest last": priced(lambda draws, shape: -np.sort(-draws.uniform(1, 4, shape)), pull=8),
    "a column of noise, filled in for 1% of options": marked(
        lambda draws, chosen: np.where(some(draws, chosen, 0.01, 0.01), 1, np.nan)
    ),
    "outcome_pre close to outcome_post, and a copy of it": panel(
        lambda draws, pre, post: 10 * pre, change=0.05
    ),
    "a second measure of the opinion beforehand": panel(lambda draws, pre, post: noisy(draws, pre, 0.2)),
    "the opinion beforehand, not named outcome_pre": panel(lambda draws, pre, post: pre, pre_known=False),
    "the same, correlated at .99 with the outcome": panel(
        lambda draws, pre, post: pre, 0.14, pre_known=False
    ),
    "the same, on seven points, and 90% repeat it": repeated_answer,
    "outcome_pre in bands": panel(lambda draws, pre, post: (pre > 0).astype(str), change=0.05),
}


def verdict(make, seed, people):
    """The gravest thing that the audit says of a leak."""
    findings = api.audit(make(np.random.default_rng(seed), people)).findings
    return next((finding.severity for finding in findings if finding.check.endswith("_leak")), "passed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--first": 0, "--worlds": 100, "--people": 400}.items():
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    for kind, worlds in {"leaky": LEAKY, "honest": HONEST}.items():
        print(f"\n| {kind} log | stopped | warned |\n| --- | --- | --- |")
        for name, make in worlds.items():
            found = Counter(verdict(make, given.first + seed, given.people) for seed in range(given.worlds))
            print(f"| {name} | {found['error']} | {found['warning']} |", flush=True)

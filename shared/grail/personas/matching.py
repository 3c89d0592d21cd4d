"""Giving each participant a persona of their own, so that the sum of the weights is greatest.

A pair's weight is DeepBind's Equation 3: the product of the persona's probabilities of the person's traits.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.protocols import Distribution, Persona
from grail.core.results import DisplayedRecord
from grail.core.text import first_few, fold
from grail.logs.tables import Table
from grail.personas.categories import AMOUNT, bracket, overlaps, refuse_unknown, same_category
from grail.personas.interview import read_interview

POOR_BALANCE = 0.15
LEAST_GAIN = 0.2  # of the way from a random persona's chance of a person's category to certainty
SURE = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Matching(DisplayedRecord):
    pairs: pd.DataFrame  # person_id, persona_id, weight
    # pool_name, trait, category, and its shares (pool, matched, bank) and people. `matched` is blank for a
    # trait that the bank cannot tell.
    balance: pd.DataFrame
    cautions: list[str]

    @property
    def matched_on(self) -> list[str]:
        """The traits that the bank tells well enough for matching to mean something. There may be none."""
        return list(self.balance.dropna(subset="matched")["trait"].unique())


@dataclass(frozen=True, eq=False)
class _Trait:
    name: str
    categories: list[str]
    personas: np.ndarray  # [personas, categories] probabilities
    answers: np.ndarray  # [distinct answers, categories] how far each answer falls in each category
    codes: np.ndarray  # [people] a row of `answers`, or -1 where the person gave none

    def likelihoods(self) -> np.ndarray:
        """[answers + 1, personas]. The last row, for no answer, leaves the weight as it is."""
        return np.vstack([self.answers @ self.personas.T, np.ones(len(self.personas))])

    def is_told(self, chosen: np.ndarray) -> bool:
        """Whether the chosen personas are sure of it, or fit their people clearly better than any would."""
        answered, likelihoods = self.codes >= 0, self.likelihoods()
        own, codes = chosen[answered], self.codes[answered]
        fit, by_chance = likelihoods[codes, own].mean(), likelihoods.mean(axis=1)[codes].mean()
        is_sure = self.personas[own].max(axis=1).mean() >= SURE
        return bool(is_sure or fit >= SURE or fit - by_chance >= LEAST_GAIN * (1 - by_chance))

    def balance(self, chosen: np.ndarray, answered: np.ndarray, sources: np.ndarray) -> pd.DataFrame:
        """Each category's shares, over the mask `answered`. Those with one source are one real person."""
        people = (self.answers / self.answers.sum(axis=1, keepdims=True))[self.codes[answered]]
        shares = {"pool": people, "matched": self.personas[chosen[answered]], "bank": self.personas}
        means = {name: table.mean(axis=0) for name, table in shares.items()}
        counts = pd.DataFrame(people).groupby(sources[answered]).mean().sum().to_numpy()
        return pd.DataFrame({"trait": self.name, "category": self.categories, **means, "people": counts})


def match(pools: Sequence[Table], personas: Sequence[Persona]) -> Matching:
    """The best matching. Pools are matched together, so that no persona serves two people."""
    people = pd.concat([pool.cells for pool in pools], ignore_index=True)
    if len(personas) < len(people):
        raise InputError(
            f"There are {len(people):,} people and only {len(personas):,} personas, and each person needs "
            f"their own. Extend the bank with 'grail personas generate --count {len(people)}' (several times "
            "as many match better), or use fewer people (--people, in a game)."
        )
    offered = list(dict.fromkeys(name for persona in personas for name in persona.traits))
    shared = [name for name in offered if name in people and people[name].notna().any()]
    if not shared:
        raise InputError(
            f"{pools[0].name} (columns: {first_few(people)}) and the bank (traits: "
            f"{', '.join(offered) or 'none'}) have no trait in common. Rename a column, name it in "
            "--mapping, or add traits to the bank with 'grail personas traits'."
        )
    traits = [_trait(name, people[name], pools, personas) for name in shared]
    codes = np.column_stack([trait.codes for trait in traits])
    chosen, weights = assign([trait.likelihoods() for trait in traits], codes)
    pairs = people[["person_id"]].assign(persona_id=[personas[i].persona_id for i in chosen], weight=weights)
    balance, cautions = _balance(traits, pools, chosen), []
    if untold := [trait.name for trait in traits if not trait.is_told(chosen)]:
        balance["matched"] = balance["matched"].mask(balance["trait"].isin(untold))
        cautions.append(
            f"{'The personas are' if len(untold) < len(traits) else 'This is no match. The personas are'} "
            f"not matched on {', '.join(untold)}: the bank's probabilities are so nearly uniform, or so "
            "alike, that a person's persona fits them little better than a random one. Make personas that "
            "have the pool's traits, with 'grail personas generate --pool', or use a larger model."
        )
    uneven = balance[(balance["pool"] - balance["matched"]).abs() > POOR_BALANCE]
    for name, poor in uneven.groupby("pool_name", sort=False):
        cautions.append(
            f"The matched personas differ from {name if len(pools) > 1 else 'the pool'} by over "
            f"{POOR_BALANCE:.0%} in a category of {', '.join(poor['trait'].unique())}. The bank has too "
            "few such personas. 'grail personas generate --pool' makes them."
        )
    if unused := [name for name in offered if name not in shared]:
        cautions.append(
            f"The pool has no {', '.join(unused)}, so matching used only {', '.join(shared)}. If a column "
            "has another name, give that name in --mapping."
        )
    for trait in traits:
        if len(trait.answers) > 2 and len(lumped := np.flatnonzero(trait.answers.any(axis=0))) == 1:
            is_common = real_people(people)[trait.codes >= 0].nunique() >= SMALLEST_GROUP
            category = f"'{trait.categories[lumped[0]]}'" if is_common else "one category"
            cautions.append(
                f"Every answer for {trait.name} counts as {category}. If they are codes or in other units, "
                "translate them with --mapping."
            )
    if misfits := int((weights == 0).sum()):
        cautions.append(
            f"{misfits:,} people have a persona that rules out one of their traits (weight 0). A larger bank "
            "would fit them better."
        )
    return Matching(pairs, balance, cautions)


def real_people(cells: pd.DataFrame) -> pd.Series:
    """The id of the real person behind each row of a pool."""
    return cells["source_id"].fillna(cells["person_id"]) if "source_id" in cells else cells["person_id"]


def assign(likelihoods: Sequence[np.ndarray], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's persona and weight. `codes` is [people, traits], and picks rows of the likelihoods."""
    profiles, profile_of = np.unique(codes, axis=0, return_inverse=True)
    weights = np.ones((len(profiles), likelihoods[0].shape[1]))
    useful = np.zeros(weights.shape[1], dtype=bool)
    for row, profile in zip(weights, profiles, strict=True):
        for table, code in zip(likelihoods, profile, strict=True):
            row *= table[code]
        # With n people, one of a person's n best is always free, so no optimum needs any other.
        useful[np.argpartition(row, -len(codes))[-len(codes) :]] = True
    candidates = np.flatnonzero(useful)
    costs = weights[np.ix_(profile_of, candidates)]
    costs *= -1  # in place: the solver would copy the table to maximise it
    chosen = candidates[linear_sum_assignment(costs)[1]]
    return chosen, weights[profile_of, chosen]


def _balance(traits: Sequence[_Trait], pools: Sequence[Table], chosen: np.ndarray) -> pd.DataFrame:
    """The balance of each pool apart, since two that err in opposite directions look sound together."""
    names = [Path(pool.name).name for pool in pools]
    if len(set(names)) < len(names):
        names = [f"pool {number + 1}" for number in range(len(pools))]
    pool_of = np.repeat(names, [len(pool.cells) for pool in pools])
    sources = np.concatenate([real_people(pool.cells) for pool in pools])
    tables = [
        trait.balance(chosen, answered, sources).assign(pool_name=name)
        for name in names
        for trait in traits
        if (answered := (pool_of == name) & (trait.codes >= 0)).any()
    ]
    columns = ["pool_name", "trait", "category", "pool", "matched", "bank", "people"]
    return pd.concat(tables, ignore_index=True)[columns]


def _trait(name: str, cells: pd.Series, pools: Sequence[Table], personas: Sequence[Persona]) -> _Trait:
    categories, probabilities = _bank_table(name, personas)
    codes, distinct = pd.factorize(cells)
    found = [
        dict.fromkeys(same_category(name, value, categories), 1.0) or overlaps(value, categories)
        for value in distinct
    ]
    unknown = [value for value, shares in zip(distinct, found, strict=True) if not shares]
    for pool in pools:
        if name in pool.cells:
            refuse_unknown(pool, name, unknown, categories, "the bank")
    table = np.array([[shares.get(category, 0) for category in categories] for shares in found])
    return _Trait(name, categories, probabilities, table, codes)


def _bank_table(name: str, personas: Sequence[Persona]) -> tuple[list[str], np.ndarray]:
    """A trait's categories, and each persona's probabilities. One without it takes the bank's average."""
    distributions = [persona.traits.get(name, {}) for persona in personas]
    brackets: list[str] = []
    if name in ("age", "income"):
        distributions, brackets = _bracketed(name, distributions)
    categories = list(dict.fromkeys(itertools.chain(brackets, *distributions)))
    table = pd.DataFrame(distributions, columns=categories)
    known = table.notna().any(axis="columns").to_numpy()
    probabilities = table.fillna(0).to_numpy(dtype=float, copy=True)
    probabilities[~known] = probabilities[known].mean(axis=0)
    return categories, probabilities


def _bracketed(name: str, distributions: list[Distribution]) -> tuple[list[Distribution], list[str]]:
    """The distributions with each number moved to its bracket: the bank's own, or else a built-in one."""
    categories = dict.fromkeys(itertools.chain(*distributions))
    numbers = {category for category in categories if re.fullmatch(AMOUNT, fold(category))}
    if not numbers:
        return distributions, []
    brackets = [each for each in categories if each not in numbers and bracket(each)]
    brackets = brackets or read_interview().traits[name].options
    places = {number: next(iter(overlaps(number, brackets)), number) for number in numbers}
    moved = []
    for distribution in distributions:
        shares: Distribution = defaultdict(float)
        for category, share in distribution.items():
            shares[places.get(category, category)] += share
        moved.append(dict(shares))
    return moved, brackets

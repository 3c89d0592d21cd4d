"""The population that new personas are to match, and the traits that each is given to that end."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias, TypedDict

import numpy as np
import pandas as pd
import pydantic

from grail.core.errors import InputError
from grail.core.limits import MOST_TARGET_TRAITS, SMALLEST_GROUP
from grail.core.protocols import Persona
from grail.core.randomness import generator
from grail.core.settings import NamedOnce, Settings, Text, read_toml
from grail.core.text import first_few
from grail.logs.tables import Table, TableSource
from grail.logs.values import numbers
from grail.personas.categories import MappingSource, overlaps, read_mapped_pool, refuse_unknown, same_category
from grail.personas.interview import ASSIGNED, Interview, Name
from grail.personas.matching import real_people

SharesSource: TypeAlias = str | Path | Mapping[str, Mapping[str, float]]
MOST_PROFILES = 5000  # combinations of shares that are listed. Beyond that, as many are drawn.
ROUNDING = 0.03
UNKNOWN = -1
EXAMPLE = "[party]\nDemocrat = 45\nRepublican = 55"

Categories = Annotated[dict[Text, pydantic.NonNegativeFloat], NamedOnce]


class Shares(Settings):
    traits: Annotated[dict[Name, Categories], NamedOnce]


class Filled(TypedDict):
    """A category's share of the population, and of the personas that were made to match it."""

    trait: str
    category: str
    target: float
    bank: float


class Population(pydantic.BaseModel):
    """Combinations of traits, and how common each is. It holds no ids."""

    categories: dict[str, list[str]]  # of each trait
    profiles: list[tuple[int, ...]]  # for each trait, the place of a category, or UNKNOWN
    shares: list[float]
    withheld: list[str] = []  # traits with a category of too few real people to show

    @classmethod
    def of(cls, categories: dict[str, list[str]], codes: np.ndarray, weights: np.ndarray) -> Self:
        profiles, which = np.unique(codes[weights > 0], axis=0, return_inverse=True)
        shares = np.bincount(which, weights[weights > 0]) / weights.sum()
        return cls(categories=categories, profiles=profiles.tolist(), shares=shares.tolist())

    def assign(self, held: Sequence[Persona], count: int) -> list[dict[str, str]]:
        """The traits of `count` more personas. Each is the profile that the bank most lacks by then.

        What is lacking is counted for each trait and each pair of traits (herding), so a bank is close to the
        population at any size, and one that is extended equals one that was made at once.
        """
        codes, shares = np.array(self.profiles), np.array(self.shares)
        traits = range(codes.shape[1])
        # A trait by itself counts as much as all its pairs, and once more.
        terms = [*([one] for one in traits for _ in traits), *map(list, itertools.combinations(traits, 2))]
        cells = np.column_stack([np.unique(codes[:, term], axis=0, return_inverse=True)[1] for term in terms])
        cells += np.cumsum([0, *cells.max(axis=0)[:-1] + 1])
        wanted = np.bincount(cells.ravel(), shares.repeat(len(terms)))
        taken = np.bincount(self._places(held), minlength=len(codes))
        filled, assigned = np.bincount(cells.ravel(), taken.repeat(len(terms))), []
        for size in range(taken.sum() + 1, taken.sum() + count + 1):
            short = size * shares - taken
            lacking = (size * wanted - filled)[cells].sum(axis=1) + short
            best = np.where(short > 1e-9, lacking.round(9), -np.inf).argmax()
            taken[best] += 1
            filled[cells[best]] += 1
            assigned.append(self._traits(self.profiles[best]))
        return assigned

    def filled(self, personas: Sequence[Persona]) -> list[Filled]:
        """Among those whose trait is known."""
        codes, rows = np.array(self.profiles), list[Filled]()
        taken = np.bincount(self._places(personas), minlength=len(codes))
        for column, (trait, categories) in zip(codes.T, self.categories.items(), strict=True):
            target, bank = (
                np.bincount(column + 1, own, len(categories) + 1)[1:] for own in (self.shares, taken)
            )
            rows += [
                {
                    "trait": trait,
                    "category": one,
                    "target": wanted / target.sum(),
                    "bank": has / max(bank.sum(), 1),
                }
                for one, wanted, has in zip(categories, target.tolist(), bank.tolist(), strict=True)
                if wanted and trait not in self.withheld
            ]
        return rows

    def outsiders(self, personas: Sequence[Persona]) -> int:
        """How many were not made as members of this population."""
        return len(personas) - len(self._places(personas))

    def _traits(self, profile: Sequence[int]) -> dict[str, str]:
        named = zip(self.categories.items(), profile, strict=True)
        return {trait: categories[code] for (trait, categories), code in named if code != UNKNOWN}

    def _places(self, personas: Sequence[Persona]) -> np.ndarray:
        places = {_key(self._traits(profile)): place for place, profile in enumerate(self.profiles)}
        keys = (_key(own) for persona in personas if isinstance(own := persona.notes.get(ASSIGNED), dict))
        return np.array([places[key] for key in keys if key in places], dtype=int)


def _key(traits: Mapping[str, Any]) -> str:
    return repr(sorted(traits.items()))


def read_population(
    script: Interview, pool: TableSource | None, shares: SharesSource | None, mapping: MappingSource
) -> tuple[Population | None, Interview]:
    """The population, if one is given, and the interview with any traits that its shares add or change."""
    if pool is not None and shares is not None:
        raise InputError("Give the population as --pool or as --shares, and not both.")
    if mapping is not None and pool is None:
        raise InputError("--mapping translates a pool. Give --pool too.")
    if shares is not None:
        return _from_shares(shares, script)
    return None if pool is None else _from_pool(read_mapped_pool(pool, mapping), script), script


def _from_pool(pool: Table, script: Interview) -> Population:
    """Its people's own combinations of the interview's traits, by any survey weight."""
    cells = pool.cells
    shared = {
        name: one.options for name, one in script.traits.items() if name in cells and cells[name].count()
    }
    if not shared:
        raise InputError(
            f"{pool.name} (columns: {first_few(cells)}) has none of the interview's traits "
            f"({', '.join(script.traits)}). Name a column in --mapping, or add its trait with --interview."
        )
    _check_count(shared, pool.name)
    codes = pd.DataFrame({name: _codes(pool, name, options) for name, options in shared.items()})
    is_weighted = "weight" in cells and "weight" not in shared
    weights = numbers(pool, "weight").fillna(0) if is_weighted else pd.Series(1.0, cells.index)
    pool.check(weights < 0, "weight", "found {value}. A survey weight cannot be negative.")
    if not weights.any():
        raise InputError(f"No one in {pool.name} has a weight above 0. Fill that column in, or remove it.")
    sizes = {name: real_people(cells)[weights > 0].groupby(codes[name]).nunique() for name in shared}
    withheld = [
        name for name, own in sizes.items() if own.drop(UNKNOWN, errors="ignore").min() < SMALLEST_GROUP
    ]
    return Population.of(shared, codes.to_numpy(), weights.to_numpy()).model_copy(
        update={"withheld": withheld}
    )


def _codes(pool: Table, trait: str, options: list[str]) -> pd.Series:
    """An answer that spans several categories takes the one that it overlaps most."""
    places = {}
    for value in pool.cells[trait].dropna().unique():
        found = dict.fromkeys(same_category(trait, value, options), 1.0) or overlaps(value, options)
        places[value] = options.index(max(found, key=found.__getitem__)) if found else None
    refuse_unknown(
        pool, trait, [one for one, place in places.items() if place is None], options, "the interview"
    )
    return pool.cells[trait].map(places).astype(float).fillna(UNKNOWN).astype(int)


def _from_shares(source: SharesSource, script: Interview) -> tuple[Population, Interview]:
    """The traits are taken to be independent, since shares say nothing of how they go together."""
    where = str(source) if isinstance(source, str | Path) else "The shares"
    given = read_toml(source) if isinstance(source, str | Path) else source
    if not given or not all(isinstance(section, Mapping) for section in given.values()):
        raise InputError(f"{where} needs a section for each trait, as in\n{EXAMPLE}")
    _check_count(given, where)
    traits, categories, margins = dict[str, Any](script.traits), {}, []
    for name, shares in Shares.parse({"traits": given}, where).traits.items():
        if min(abs((total := sum(shares.values())) / whole - 1) for whole in (1, 100)) > ROUNDING:
            raise InputError(f"{where}, [{name}]: the shares add up to {total:g}. Make that 1, or 100.")
        options = script.traits[name].options if name in script.traits else []
        known = [same_category(name, category, options) for category in shares]
        if {len(one) for one in known} == {1} and len({one[0] for one in known}) == len(known):
            categories[name] = [one[0] for one in known]
        else:  # the user's own categories
            asked = script.traits[name].question if options else f"What is your {name.replace('_', ' ')}?"
            categories[name], traits[name] = list(shares), {"question": asked, "options": list(shares)}
        margins.append(np.array(list(shares.values())) / total)
    script = Interview.parse({"questions": script.questions, "traits": traits}, where)
    return Population.of(categories, *_crossed(margins)), script


def _crossed(margins: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Combinations of independent traits, and their weights."""
    if math.prod(map(len, margins)) <= MOST_PROFILES:
        codes = np.array(list(itertools.product(*(range(len(one)) for one in margins))))
        return codes, np.prod([one[column] for one, column in zip(margins, codes.T, strict=True)], axis=0)
    places = (np.arange(MOST_PROFILES) + 0.5) / MOST_PROFILES
    columns = [
        generator(0, at).permutation(one.cumsum().searchsorted(places)) for at, one in enumerate(margins)
    ]
    return np.column_stack(columns), np.ones(MOST_PROFILES)


def _check_count(traits: Mapping[str, Any], where: str) -> None:
    if len(traits) > MOST_TARGET_TRAITS:
        raise InputError(f"{where} has more than {MOST_TARGET_TRAITS} traits to match. Keep the main ones.")

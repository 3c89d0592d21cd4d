"""From pools and a bank to the participants of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.protocols import Persona
from grail.core.randomness import id_keys, uniform
from grail.examples import anes96
from grail.logs.reading import read_pool
from grail.logs.tables import Table, TableSource
from grail.logs.values import numbers
from grail.personas.categories import MappingSource, overlaps, read_mapped_pool, refuse_unknown, same_category
from grail.personas.matching import Matching, match, real_people
from grail.studies.play import DEMOGRAPHICS, Participant
from grail.studies.study import WEIGHT, Study


@dataclass(frozen=True)
class Recruits:
    pools: dict[str, list[Participant]]
    matching: Matching | None
    cautions: list[str]


def recruit(
    study: Study,
    sources: Sequence[TableSource | None],
    personas: Sequence[Persona] | None,
    *,
    people: int | None,
    mapping: MappingSource,
    seed: int,
) -> Recruits:
    """A source of None is the stand-in. `people` limits each pool."""
    tables: dict[str, Table] = {}
    cautions = []
    for number, source in enumerate(sources, start=1):
        if source is None:
            name = anes96.NAME
            table = replace(read_pool(anes96.stand_in_pool(study.party_counts, seed)), name=name)
            cautions.append(
                "The pool is a stand-in, drawn from the 1996 American National Election Study. It has no "
                "gender or race, and its incomes are in 1996 dollars. Give --pool your own participants."
            )
        else:
            name = f"pool {number}" if isinstance(source, pd.DataFrame) else Path(source).name
            name = f"{name} ({number})" if name in tables else name
            table = read_mapped_pool(source, mapping)
        eligible = _eligible(study, table).drop(columns=WEIGHT, errors="ignore")
        if len(left_out := table.cells.drop(eligible.index)):
            cautions.append(_outsiders(study, left_out, name))
        if _is_weighted(study, table):
            eligible, remarks = _weighted(replace(table, cells=eligible), name)
            cautions += remarks
        if coded := _coded(eligible):
            cautions.append(
                f"In {name}, {', '.join(coded)} seems to hold a survey's codes, and the model is told them "
                "as they are. Translate them into words with --mapping."
            )
        tables[name] = replace(table, cells=_draw(study, eligible, people, seed, name))
    first, *others = (table.cells.set_index("person_id") for table in tables.values())
    for other in others:
        if len(both := first.index.intersection(other.index)):
            raise InputError(
                f"The person_id '{both[0]}' is in both pools. Put each person in one pool. If they are "
                "different people, give them different ids."
            )
    matching = None if personas is None else match(list(tables.values()), personas)
    by_id = {persona.persona_id: persona for persona in personas or ()}
    pairs = matching.pairs.itertuples() if matching else ()
    matched = {pair.person_id: by_id[pair.persona_id] for pair in pairs}
    pools = {name: _participants(study, table.cells, matched) for name, table in tables.items()}
    return Recruits(pools, matching, [*cautions, *(matching.cautions if matching else [])])


def _eligible(study: Study, table: Table) -> pd.DataFrame:
    """Those who have every trait of the study, with their groups under the study's names."""
    cells = table.cells.copy()
    for trait, groups in study.traits.items():
        if trait not in cells:
            raise InputError(
                f"The study uses '{trait}', and {table.name} has only: {', '.join(cells)[:300]}. Give "
                f"--pool a table with that column, or name it in a --mapping file, under [{trait}], as "
                'column = "…".'
            )
        if groups:
            names = {value: _group(trait, value, groups) for value in cells[trait].dropna().unique()}
            if not set(groups) <= set(names.values()):
                unknown = [value for value, name in names.items() if name is None]
                refuse_unknown(table, trait, unknown, groups, "the study")
            cells[trait] = cells[trait].map(names)
    cells = cells.dropna(subset=list(study.traits))
    if cells.empty:
        raise InputError(
            f"No one in {table.name} has all of: {', '.join(study.traits)}. Fill those columns in."
        )
    return cells


def _outsiders(study: Study, left_out: pd.DataFrame, name: str) -> str:
    """Says who was left out, in groups that are large enough to show."""
    answers = left_out[list(study.traits)].fillna("no answer").agg(" / ".join, axis=1)
    counts = real_people(left_out).groupby(answers).nunique().sort_values(ascending=False, kind="stable")
    common = [f"{answer} {count:,}" for answer, count in counts[counts >= SMALLEST_GROUP].head(8).items()]
    listed = f" ({', '.join(common)})" if common else ""
    return (
        f"{_how_many(left_out)} people in {name} are outside the study's [traits], and were left out"
        f"{listed}. --mapping can put an answer in one of its groups."
    )


def _how_many(cells: pd.DataFrame) -> str:
    count = real_people(cells).nunique()
    return f"{count:,}" if count >= SMALLEST_GROUP else f"Fewer than {SMALLEST_GROUP}"


def _is_weighted(study: Study, table: Table) -> bool:
    """`weight` is a survey weight, as in a log, unless the study makes it a trait."""
    return "weight" in table.cells and "weight" not in study.traits


def _weighted(table: Table, name: str) -> tuple[pd.DataFrame, list[str]]:
    """The people who have a weight above 0, with it as a number, and what to say of the rest."""
    weights = numbers(table, "weight")
    table.check(weights < 0, "weight", "found {value}. A survey weight cannot be negative.")
    if not (weights > 0).any():
        raise InputError(
            f"No one who can take part in {table.name} has a weight above 0. Fill the column 'weight' in, "
            "or remove it."
        )
    cautions = [
        f"{_how_many(table.cells[lacking])} people in {name} have {what}, and were left out."
        for what, lacking in {"a blank weight": weights.isna(), "a weight of 0": weights == 0}.items()
        if lacking.any()
    ]
    return table.cells.assign(**{WEIGHT: weights})[weights > 0], cautions


def _coded(cells: pd.DataFrame) -> list[str]:
    given = {name: cells[name].dropna() for name in DEMOGRAPHICS if name != "age" and name in cells}
    return [name for name, told in given.items() if len(told) and told.str.fullmatch(r"-?\d{1,2}").all()]


def _group(trait: str, value: str, groups: Sequence[str]) -> str | None:
    within = [group for group, share in overlaps(value, groups).items() if share == 1]
    found = same_category(trait, value, groups) or within
    return found[0] if len(found) == 1 else None


def _draw(study: Study, cells: pd.DataFrame, people: int | None, seed: int, name: str) -> pd.DataFrame:
    """A random subset that keeps each group's share, after two from every group."""
    if people is None:
        return cells
    if not 1 <= people <= len(cells):
        raise InputError(
            f"--people is {people:,}, and {name} has {len(cells):,} who can take part. Give 1 to that."
        )
    shuffled = cells.iloc[np.argsort(uniform(seed, "people", id_keys(cells["person_id"])))]
    groups = shuffled.groupby(
        [trait for trait, listed in study.traits.items() if listed] or np.zeros(len(cells))
    )
    turn = groups.cumcount()
    place = ((turn + 0.5) / groups["person_id"].transform("size")).where(turn >= 2, turn - 2)
    return shuffled.loc[place.sort_values(kind="stable").index[:people]].sort_index()


def _participants(study: Study, cells: pd.DataFrame, matched: Mapping[str, Persona]) -> list[Participant]:
    participants = []
    for _, row in cells.iterrows():
        known = row.dropna()
        traits = {name: known[name] for name in (*DEMOGRAPHICS, *study.traits) if name in known}
        source = known.get("source_id", row["person_id"])
        person = Participant(row["person_id"], source, traits, weight=known.get(WEIGHT))
        if persona := matched.get(person.person_id):
            person = replace(person, persona_id=persona.persona_id, backstory=persona.backstory)
        participants.append(person)
    return participants

"""Reading simulated answers beside real ones, on the same people, questions, scales and conditions.

Simulated answers may come from any tool, so nothing about them is refused that can be counted and reported.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from grail.core.answers import DESIGN, UNKNOWN
from grail.core.errors import InputError
from grail.core.text import column_name, quoted
from grail.evaluation.levels import people_levels
from grail.logs import reading, values
from grail.logs.answers import FIXED_STRATEGY, KEYS, SEEN_BY_MODEL, AnswerSet, load_answers
from grail.logs.description import Copies
from grail.logs.reading import Data
from grail.logs.tables import Table
from grail.validation.joined import joined_questions
from grail.validation.paired import CHANCES, Origin, Paired, PairedQuestion, Rows
from grail.validation.scales import MOST_LEVELS, declared_ends, paired_questions, respelt

NOT_CONDITIONS = {
    *KEYS,
    *DESIGN,
    "replicate",
    "draw",
    "sample",
    "run",
    "seed",
    "payoff",
    "weight",
    SEEN_BY_MODEL,
}
ALIKE = 0.5  # the correlation, or the agreement beyond chance, of one person's trait in two files


def read_pair(simulated: Data, real: Data) -> Paired:
    answers, origin = load_answers(real), Origin.of(simulated)
    real_people = answers.listed.filter([*answers.people, "weight"])
    table, own_people, name, remarks, joined = _read_simulated(origin.folder or simulated, answers)
    personas = values.ids(table, "person_id")
    origin, chances = origin.with_marks(table.cells, personas), origin.chances(personas)
    stands_for = origin.sources["source_id"].dropna()
    if stands_for.isin(answers.people.index).sum() <= stands_for.index.isin(answers.people.index).sum():
        stands_for = stands_for.iloc[:0]
    ids = personas.map(stands_for).astype("str").fillna(personas)
    own_people = own_people.reindex(personas).set_axis(ids).groupby(level=0).first()
    if (same_people := _same_people(own_people, real_people.reindex(answers.people.index))) is False:
        ids, own_people = "simulated " + ids, own_people.rename(index="simulated {}".format)
    everyone = answers.people.index.union(own_people.index)
    traits = _joined(own_people.reindex(everyone), real_people.reindex(everyone))
    real_person, person = (
        everyone.get_indexer(answers.people.index)[answers.person],
        everyone.get_indexer(ids),
    )
    is_real, is_simulated = (np.bincount(one, minlength=len(everyone)) > 0 for one in (real_person, person))
    weights, weights_known = _weights(traits, is_real, is_simulated)

    arms = answers.listed.filter(["arm"]).reindex(ids).dropna(axis="columns")  # if listed for everyone
    by_row = own_people.reindex(ids).set_axis(table.cells.index)
    conditions = _conditions(table, answers, by_row.combine_first(arms.set_axis(table.cells.index)))
    both = pd.concat([answers.conditions.join(answers.rows.filter(["round", "step"])), conditions])
    both_people = np.append(real_person, person)
    keys = both[list(conditions)].assign(person_id=both_people)
    occasion = keys.groupby(list(keys), dropna=False).ngroup().to_numpy()
    factors = {one: people_levels(both[one], 3, both_people, MOST_LEVELS) for one in answers.conditions}
    levels = np.array([one.codes for one in factors.values()], dtype=int).reshape(-1, len(both)).T
    count = len(answers)
    levels[count:, [one not in conditions for one in factors]] = UNKNOWN

    number = answers.rows["number"].to_numpy()
    numbers = np.append(number, person * np.nan)  # the simulated ones are read question by question
    options, no_chances = np.append(answers.option, person * 0), np.empty((len(both), 0))
    rows = Rows(both_people, weights[both_people], numbers, options, occasion, levels, no_chances)
    is_theirs = np.arange(len(both)) < count
    questions = list(
        paired_questions(answers, rows[is_theirs], table, rows[~is_theirs], chances, declared_ends(real))
    )
    notes = [*remarks, *_notes(answers, table, questions, {*conditions}, {*own_people})]
    together, unjoined = joined_questions(answers.description.answers.joined | joined, questions)
    notes += unjoined
    if origin.has_chances and chances is None:
        notes.append(
            f"The replay's {CHANCES} is gone or no longer fits its rows, so corrections use the draws."
        )
    real_links = [
        (real_person, answers.rows.get("group")),
        (np.arange(len(everyone)), _declared(answers, traits)),
    ]
    own_links = [(person, table.cells.get("group")), real_links[1]]
    seen = origin.sources["used"].reindex(personas).fillna(0.5).groupby(person).max()
    return Paired(
        real=answers,
        name=name,
        origin=origin,
        traits=traits.drop(columns=["weight", "arm", *answers.conditions], errors="ignore"),
        is_real=is_real,
        is_simulated=is_simulated,
        used=seen.replace(0.5, np.nan).reindex(range(len(everyone)), fill_value=0).to_numpy(),
        same_people=same_people,
        weights_known=weights_known,
        real_clusters=_components(len(everyone), real_links),
        simulated_clusters=_components(len(everyone), own_links),
        clusters=_components(len(everyone), real_links + own_links),
        factors={one: list(level.categories) for one, level in factors.items()},
        questions=[*questions, *together],
        notes=notes,
    )


def _read_simulated(
    simulated: Data, answers: AnswerSet
) -> tuple[Table, pd.DataFrame, str, list[str], dict[str, Copies]]:
    """The long table, with the real spelling of questions, and its people's traits, name, notes and joins."""
    if isinstance(simulated, str | Path) and not Path(simulated).exists():
        raise InputError(
            f"{simulated} does not exist. Give a game's folder, or a table of simulated answers."
        )
    sources, name = reading.answer_sources(simulated)
    tables, description = reading.read_tables(sources, ("answers", "people"))
    table, notes = _of_people(tables["answers"])
    spelt = {column_name(one.name): one.name for one in answers.questions}
    cells = table.cells
    if not {"question", "answer"} <= set(cells):
        cells = cells.melt(cells.columns.difference(spelt), var_name="question", value_name="answer")
    names = {one: spelt.get(column_name(one), one) for one in cells["question"].dropna().unique()}
    names |= {one.name: one.name for one in answers.questions}
    cells = cells.assign(question=cells["question"].map(names))
    if not cells["question"].isin(spelt.values()).any():
        raise InputError(
            f"{table.name} answers none of the questions of {answers.name}: {quoted(list(spelt.values()))}. "
            "It needs the columns person_id, question and answer, with the same names for the questions."
        )
    table = replace(table, cells=cells, codes=pd.DataFrame())
    people = reading.read_people(tables.get("people"), description)
    # Another tool may repeat a person's traits on each of their rows.
    by_person = cells.drop(
        columns=[*NOT_CONDITIONS - {"weight"}, *answers.conditions, *people], errors="ignore"
    )
    by_person = by_person.groupby(cells["person_id"])
    fixed = by_person.first().loc[:, by_person.nunique().max() <= 1]
    numbers = fixed.apply(pd.to_numeric, errors="coerce")
    fixed = fixed.assign(**numbers.loc[:, numbers.count() == fixed.count()].astype(float))
    name = "simulated answers" if name == "data" else name
    return table, people.join(fixed, how="outer"), name, notes, description.answers.joined


def _of_people(table: Table) -> tuple[Table, list[str]]:
    """Without the moves of a game's fixed strategies, and what to say of its players."""
    notes = []
    if FIXED_STRATEGY in table.cells:
        is_rule = table.cells[FIXED_STRATEGY].notna()
        if is_rule.all():
            raise InputError(
                f"{table.name} holds only the moves of fixed strategies, which stand for no one."
            )
        notes.append(
            f"The moves of {table.cells['person_id'][is_rule].nunique():,} fixed strategies are left out. "
            "Those who played against them are kept, though the real people may have met other partners."
        )
        table = table.part(~is_rule).only(list(table.cells.columns.drop(FIXED_STRATEGY)))
    if {"player", "group"} <= set(table.cells) and (count := table.cells["player"].nunique()) > 1:
        notes.append(
            f"The simulated answers are those of {count:,} kinds of player together, so none is checked."
        )
    return table, notes


def _joined(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The traits of both tables, which have the same people. The second fills the first's gaps."""
    joined = {**second, **first.dropna(axis="columns", how="all")}
    for name in first.columns.intersection(second.columns):
        if (first[name].dtype == float) == (second[name].dtype == float):
            own = first[name] if first[name].dtype == float else respelt(first[name], second[name])
            joined[name] = own.fillna(second[name])
    return pd.DataFrame(joined, first.index)


def _same_people(simulated: pd.DataFrame, real: pd.DataFrame) -> bool | None:
    """Whether the ids in both tables have the same traits in both, if any trait can tell."""
    alike = []
    for name in simulated.columns.intersection(real.columns):
        both = pd.concat([simulated[name], real[name]], axis="columns", keys=["one", "two"]).dropna()
        one, two = both["one"], both["two"]
        if min(one.nunique(), two.nunique()) < 2 or (one.dtype == float) != (two.dtype == float):
            continue
        if one.dtype == float:
            alike.append(abs(one.corr(two, method="spearman")) > ALIKE)
        elif chance := chance_agreement(one := respelt(one, two), two):
            alike.append((one == two).mean() - chance > ALIKE * (1 - chance))
    return bool(np.mean(alike) > 0.5) if alike else None


def chance_agreement(one: pd.Series, two: pd.Series) -> float:
    """How often a value drawn from each would be the same."""
    return float((one.value_counts(normalize=True) * two.value_counts(normalize=True)).sum())


def _weights(traits: pd.DataFrame, is_real: np.ndarray, is_simulated: np.ndarray) -> tuple[np.ndarray, bool]:
    """A weight for each person, and whether those of the real and the simulated people are of one kind."""
    weights = np.array(pd.to_numeric(traits.get("weight", np.nan * is_real), errors="coerce"), dtype=float)
    known = ~np.isnan(weights)
    if not known.any():
        return np.ones(len(weights)), True
    for kind, people in (("real", is_real & ~is_simulated), ("simulated", is_simulated & ~is_real)):
        if known[people].any() and not known[people].all():
            raise InputError(
                f"{np.sum(people & ~known):,} of the {kind} people have no weight. Fill it in, with 0 for "
                "those to leave out, or remove the column."
            )
    return np.where(known, weights, np.nanmean(weights)), bool(known[is_simulated].all())


def _conditions(table: Table, answers: AnswerSet, people: pd.DataFrame) -> pd.DataFrame:
    """The simulated rows' values of the real conditions, step and round, as far as they have them."""
    real, found = answers.conditions.join(answers.rows.filter(["round", "step"])), {}
    for name, cells in real.items():
        own = (
            table.cells[name]
            if name in table.cells
            else people[name].astype("str")
            if name in people
            else None
        )
        if own is None:
            continue
        if pd.api.types.is_numeric_dtype(cells):
            found[name] = values.parse_numbers(replace(table, cells=own.to_frame()), name)[0]
        else:
            found[name] = respelt(own, cells)
        if not found[name].isin(cells.dropna()).any():
            del found[name]
    return pd.DataFrame(found, table.cells.index)


def _declared(answers: AnswerSet, traits: pd.DataFrame) -> pd.Series | None:
    """Each person's value of the cluster that `dataset.toml` declares."""
    cluster = answers.description.design.cluster
    return traits.get(answers.description.our_names((cluster,))[0]) if cluster else None


def _components(people: int, links: list[tuple[np.ndarray, pd.Series | None]]) -> np.ndarray:
    """For each person, a cluster below `people`. A link gives the person and the group of some rows."""
    members, groups, count = [np.arange(people)], [np.arange(people)], people
    for person, group in links:
        if group is not None:
            codes, names = pd.factorize(group)
            members.append(person[codes >= 0])
            groups.append(count + codes[codes >= 0])
            count += len(names)
    ends = np.concatenate(members), np.concatenate(groups)
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1][:people]


def _notes(
    answers: AnswerSet, table: Table, paired: list[PairedQuestion], shared: set[str], traits: set[str]
) -> Iterator[str]:
    real, simulated = [one.name for one in answers.questions], table.cells["question"].dropna().unique()
    if names := [name for name in real if name not in set(simulated)]:
        yield f"Not simulated, and so left out: {quoted(names)}."
    if count := len(set(simulated) - set(real)):
        yield f"No real person answered {count:,} of the simulated questions, which remain unchecked."
    if names := [name for name in answers.conditions if name not in shared]:
        yield (
            f"The simulated answers have none of the real levels of {quoted(names)}, so those effects are "
            "neither compared nor corrected."
        )
    if names := [name for name in table.cells if name not in {*NOT_CONDITIONS, *answers.conditions, *traits}]:
        yield f"The real answers lack {quoted(names)}, so the simulated ones are pooled over that."
    if off := [one for one in paired if one.off_scale]:
        yield (
            f"{sum(one.off_scale for one in off):,} of the simulated answers are off their question's scale, "
            f"and are left out. They answer {quoted([one.question.name for one in off])}."
        )
    if blank := sum(one.blank for one in paired):
        yield f"{blank:,} of the simulated answers are blank, and are left out."

"""A game's drawn answers as a data set, which `audit`, `run` and `validate` read."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from grail.core.answers import DESIGN, Answers, Question
from grail.core.store import Store
from grail.core.text import column_name
from grail.logs.answers import NEVER_SEEN, SEEN_BY_MODEL, AnswerSet, answer_files
from grail.logs.description import AnswerRules, Description, Roles
from grail.logs.tables import csv_bytes, stem_of
from grail.studies.choice_log import EVENTS, choice_log, is_declared_in
from grail.studies.origin import Origin
from grail.studies.play import ANSWER, STEP, Game, Participant, decisions_for_users, under
from grail.studies.study import Study
from grail.studies.templates import fill

DECISIONS, SOURCES, CHANCES = "decisions.csv", "sources.csv", "chances.parquet"
RANKING, PAYOFFS, DESCRIPTION = "stimuli_ranking.csv", "payoffs.csv", "dataset.toml"
PEOPLE = "people.csv"
DATA_SET = ("answers.csv", "questions.csv", PEOPLE, DESCRIPTION, SOURCES)
ORDER = "option_order"
TAKEN = ("answer", "payoff", *DESIGN, *NEVER_SEEN)  # columns that are no conditions in a data set


def game_files(game: Game, table: pd.DataFrame) -> dict[str, bytes]:
    """Every decision, and as a data set the closed answers of the first pool under the main variant."""
    study, (pool, people) = game.design.study, next(iter(game.pools.items()))
    questions = data_set_questions(study, game.origin)
    rows = under(table, game.design.main, pool)
    rows = rows[rows["question"].isin(questions)]
    names = rows["question"].map({name: one.name for name, one in questions.items()})
    long = rows[["person_id"]].assign(question=names, answer=rows[ANSWER]).join(conditions_table(study, rows))
    long = long.assign(step=rows[STEP]) if STEP in rows else long
    long = long.join(rows.filter([ORDER]).dropna(axis="columns", how="all"))
    answers = Answers.of(long, list(questions.values()), people_table(people), study.title)
    files = data_set_files(answers, sources_table(game, people), game.origin, describing(study))
    if study.conjoint and study.conjoint.choice:
        choices = rows[rows["question"] == study.conjoint.choice]
        others = conditions_table(study, choices.drop(columns=study.sampled)).dropna(
            axis="columns", how="all"
        )
        options = list(questions[study.conjoint.choice].options)
        files |= choice_log(study.conjoint, options, choices, others, files[DESCRIPTION])
    return files | {DECISIONS: csv_bytes(decisions_for_users(table))}


def data_set_questions(study: Study, origin: Origin | None = None) -> dict[str, Question]:
    """By part, all but free text. Each text stands alone. An open number may have no options of its own."""
    filled = partial(fill, values=_blanks(study))
    real = origin.real_answers["questions"] if origin and origin.real_answers else []
    spelt = {column_name(name): name for name in real}  # so that `validate` finds each question
    questions = {}
    for part in (part for part in study.parts if part.outcomes):
        closed = part.closed(f"{part.instructions or study.instructions} {part.text}", filled)
        name, options = spelt.get(part.name, part.name), tuple(part.values) or closed.options
        questions[part.name] = replace(closed, name=name, options=options)
    return questions


def describing(study: Study, *marks: str) -> Description:
    """Conditions are set before any answer, however well they foretell one. An order is there to be read."""
    roles = Roles(before=(*map(condition_column, study.levels), *marks), ignore=(ORDER,))
    joined = {name: copies for join in study.joins for name, copies in join.listed().items()}
    return Description(roles=roles, answers=AnswerRules(joined=joined))


def people_table(people: Sequence[Participant]) -> pd.DataFrame:
    traits = traits_table(people)
    if any(person.weight is not None for person in people):
        traits["weight"] = [person.weight for person in people]
    return traits


def sources_table(game: Game, people: Sequence[Participant]) -> pd.DataFrame:
    rows = [(one.person_id, None if game.is_anonymous else one.source_id, one.used) for one in people]
    return pd.DataFrame(rows, columns=["person_id", "source_id", "used"])


def data_set_files(
    answers: Answers, sources: pd.DataFrame, origin: Origin, description: Description | None = None
) -> dict[str, bytes]:
    """The data set, marked as synthetic so that no later report takes it for people's answers."""
    described = (description or Description()).model_copy(update={"synthetic": True})
    parts = (
        f"{answers.name} (simulated)",
        answers.questions,
        answers.people,
        answers.rows,
        answers.conditions.assign(**_seen_by_model(answers, sources, origin)),
    )
    people = {PEOPLE: csv_bytes(answers.people.reset_index())}  # even with no traits, as it is a pool
    files = people | answer_files(AnswerSet(*parts, description=described))
    return files | {SOURCES: csv_bytes(sources.astype({"used": "boolean"}).astype({"used": "Int64"}))}


def _seen_by_model(answers: Answers, sources: pd.DataFrame, origin: Origin) -> dict[str, np.ndarray]:
    """A column that marks any rows whose real answers the model had, so that a copy of the table tells."""
    names = set(map(column_name, origin.real_answers["questions"] if origin.real_answers else ()))
    is_known = np.array([column_name(one.name) in names for one in answers.questions])[answers.question]
    real = sources.dropna(subset="source_id").set_index("person_id")["used"]
    seen = (
        real.map({True: "yes", False: "no"}).fillna("unknown").reindex(answers.people.index, fill_value="no")
    )
    marks = np.where(is_known, seen.to_numpy()[answers.person], "no")
    return {SEEN_BY_MODEL: marks} if (marks != "no").any() else {}


def chances_table(design: Answers, chances: pd.DataFrame) -> pd.DataFrame:
    """A row for each of answers.csv: its `options` as a JSON list, and in numbered columns their chances."""
    options = pd.Categorical([json.dumps(one.options) for one in design.questions])[design.question]
    return design.keys()[["person_id", "question"]].assign(options=options).join(chances)


def foreign_tables(out: Store) -> list[str]:
    """The files of a data set in `out` that no game wrote. They may be real answers, so none is replaced."""
    stems = {stem_of(name) for name in (*DATA_SET, EVENTS)}
    held = [name for name in out.names() if "/" not in name and stem_of(name) in stems]
    ours = (*DATA_SET, *earlier_extras(out)) if SOURCES in held and out.exists(DECISIONS) else ()
    return [name for name in held if name not in ours]


def earlier_extras(out: Store) -> list[str]:
    """What the game in `out` wrote that only some games do. Beside another's results, it would mislead."""
    if not all(map(out.exists, (DECISIONS, SOURCES, DESCRIPTION))):
        return []
    return [RANKING, PAYOFFS, PEOPLE, *[EVENTS] * is_declared_in(out.read_bytes(DESCRIPTION))]


def conditions_table(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """The columns of `rows` that hold the study's conditions, as a data set has them."""
    levels = {name: own for name, own in study.levels.items() if name in rows}
    numeric = [name for name, own in levels.items() if _are_numbers(pd.Series(own))]
    return (
        rows[list(levels)]
        .astype("str")
        .astype(dict.fromkeys(numeric, float))
        .rename(columns=condition_column)
    )


def traits_table(people: Iterable[Participant]) -> pd.DataFrame:
    traits = {person.person_id: person.traits for person in people}
    table = pd.DataFrame(list(traits.values()), pd.Index(list(traits), name="person_id")).astype("str")
    return table.astype({name: float for name, cells in table.items() if _are_numbers(cells.dropna())})


def _blanks(study: Study) -> dict[str, str]:
    """What stands for each name in a data set's question, whose placeholders are traits and conditions."""
    blanks = {name: f"[{name}]" for name in study.paths.names}
    for name, factor in study.factors.items():
        blanks |= {f"{name}.{place}": f"{{{condition_column(name)}}}" for place in factor.places}
    conditions = {name: f"{{{condition_column(name)}}}" for name, levels in study.levels.items() if levels}
    return blanks | conditions | {name: f"{{{name}}}" for name in study.traits}


def condition_column(factor: str) -> str:
    return f"{factor}_level" if factor in TAKEN else factor


def _are_numbers(cells: pd.Series) -> bool:
    """A code such as 007 is text."""
    return bool(cells.str.fullmatch(r"[-+]?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?").all())

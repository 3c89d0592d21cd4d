"""From what a user names to a `Game`: its studies, its methods, and its participants with their personas."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from grail.core.answers import Answers
from grail.core.errors import InputError
from grail.core.limits import MOST_STAND_INS, SMALLEST_GROUP
from grail.core.protocols import Persona
from grail.core.randomness import id_keys, uniform
from grail.core.settings import keyword
from grail.core.text import first_few
from grail.examples import anes96
from grail.examples.studies import StudySource, load_study, study_name
from grail.jobs.answering import fitted_origin, fitted_to
from grail.jobs.model import Model
from grail.logs.answers import NEVER_SEEN, load_answers
from grail.logs.reading import Data, answers_are_people, find_files, holds, read_pool
from grail.logs.tables import Table, TableSource
from grail.logs.values import numbers
from grail.personas.bank import read_bank
from grail.personas.categories import MappingSource, overlaps, read_mapped_pool, refuse_unknown, same_category
from grail.personas.matching import Matching, match, real_people
from grail.studies.design import METHODS, Design
from grail.studies.fitted import (
    as_known,
    check_scales,
    closed_parts,
    find_unseen,
    open_question_cautions,
    unknown_cautions,
)
from grail.studies.groups.seating import LineUp, PlayerKind, seat_players
from grail.studies.origin import Origin
from grail.studies.play import DEMOGRAPHICS, Game, Participant
from grail.studies.report import pooled_balance
from grail.studies.study import WEIGHT, Study

ANONYMOUS = 1000  # people, for a fitted model that is given no pool
OTHER_NAMES = {  # that surveys and recruiting platforms give to the usual traits
    "age": "age_?(group|band|range|years)",
    "gender": "sex|gender_identity",
    "race": "ethnicity.*|race_.*",
    "education": "educ|(highest_)?education_level.*",
    "income": "(household|family|hh)_?income.*|faminc.*",
    "party": "pid[37]|party_?id|.*political_affiliation.*",
}


@dataclass(frozen=True)
class Recruits:
    pools: dict[str, list[Participant]]
    matching: Matching | None
    cautions: list[str]


def prepare_game(
    study: StudySource,
    *,
    method: str | Sequence[str] | None,
    pool: Data | Answers | None,
    personas: str | Path | None,
    people: int | None,
    mapping: MappingSource,
    versus: StudySource | None,
    versus_pool: TableSource | None,
    seed: int,
    fitted: Model | None = None,
    line_ups: Sequence[LineUp] = (),
    **switches: bool,
) -> Game:
    """Reads the studies and recruits their participants. `switches` are those of `Design`.

    `fitted` is the model that will answer, where that is no plain language model. `line_ups` are the players
    of a study with [groups], by default one language model in every seat.
    """
    studies = {study_name(study): load_study(study)}
    if versus is not None:
        name = study_name(versus)
        studies[f"{name} (2)" if name in studies else name] = load_study(versus)
    elif versus_pool is not None:
        raise InputError("--versus-pool is the second study's pool. Name that study with --versus.")
    origin = fitted_origin(fitted) if fitted else Origin()
    design = Design(studies, chosen_methods(method, personas, origin), **switches)
    if fitted:
        _check_playable(design, fitted)
    bank = read_bank(personas) if personas and "deepbind" in design.methods else None
    real = None
    if "answers" in design.methods:
        if pool is None or versus_pool is not None or "answers" not in holds(pool):
            raise InputError("The method answers needs one --pool: a data set that holds people's answers.")
        real = load_answers(pool)
    all_traits = bool(fitted) or any(one.origin.respondent for line_up in line_ups for one in line_up)
    first, is_exact = people_of(pool, real, all_traits=all_traits), people is not None
    sources = [first] if versus_pool is None else [first, versus_pool]
    if is_anonymous := pool is None and not origin.reads_text:
        sources, people = [_anonymous(design.study, ANONYMOUS if people is None else people)], None
    among = None if real is None else set(real.people.index[real.person[real.known]])
    recruits = recruit(
        design.study,
        sources,
        bank,
        people=people,
        mapping=mapping,
        seed=seed,
        all_traits=all_traits,
        among=among,
    )
    design.check_size([len(members) for members in recruits.pools.values()])
    balance = pooled_balance(recruits.matching.balance) if recruits.matching else []
    game = Game(design, recruits.pools, balance, recruits.cautions, seed, origin, is_anonymous)
    if design.study.groups:
        game = _seated(game, line_ups or [[PlayerKind("model")] * len(design.study.groups.seats)], is_exact)
    if real is not None:
        return _with_recall(game, real)
    return _for_fitted(game, fitted) if fitted else game


def _seated(game: Game, line_ups: Sequence[LineUp], is_exact: bool) -> Game:
    """The game with its people in groups, and without any who are left over."""
    ((name, people),) = game.pools.items()
    ids = [person.person_id for person in people]
    seating = seat_players(game.design.study, line_ups, ids, 0, game.seed, is_exact=is_exact)
    seated = {person_id for pool in seating.pools for person_id in pool.members}
    kept, cautions = [one for one in people if one.person_id in seated], list(game.recruiting_cautions)
    if len(kept) < len(people) and not game.is_anonymous:
        cautions.append(
            f"Too few to fill one more group, and so left out: {len(people) - len(kept):,} of {name}."
        )
    return replace(game, pools={name: kept}, recruiting_cautions=cautions, seating=seating)


def chosen_methods(
    method: str | Sequence[str] | None, personas: str | Path | None, origin: Origin
) -> list[str]:
    typed = [method] if isinstance(method, str) else method or ["deepbind" if personas else "qa"]
    methods = list(dict.fromkeys(keyword(each, METHODS) for each in typed))
    if unknown := [each for each in methods if each not in METHODS]:
        raise InputError(f"'{unknown[0]}' is not a method. Use one of: {', '.join(METHODS)}.")
    if not origin.reads_text and (methods != ["qa"] or personas):
        raise InputError(
            "This model has no language in it, and goes by traits. Leave out --method and --personas."
        )
    if origin.respondent and not set(methods) <= {"qa", "deepbind"}:
        raise InputError(
            "A tuned model is told of people in the words of its tuning. Use the method qa or deepbind."
        )
    if "deepbind" in methods and personas is None:
        raise InputError("The method deepbind needs --personas. Make a bank with 'grail personas generate'.")
    return methods


def _check_playable(design: Design, fitted: Model) -> None:
    """Refuses what a fitted model cannot be shown, since it would seem to make no difference."""
    respondent, study = fitted.respondent, design.study
    if design.ablation or design.sensitivity:
        raise InputError("--ablation and --sensitivity vary a persona's prompt. A fitted model has none.")
    if not respondent.reads_text and not study.groups:  # there, each is checked for its own roles
        if len(design.studies) > 1:
            raise InputError("--versus compares wordings and years, and this model has no language in it.")
        respondent.check_known(as_known(study, respondent.questions))
        check_scales(closed_parts(study, respondent.questions), respondent.questions)


def people_of(pool: Data | Answers | None, real: Answers | None, *, all_traits: bool) -> TableSource | None:
    """A table of participants or a folder with one, which keeps weights, or else a data set's people.

    Wide answers are such a table, unless every column would be taken for a trait or the answers are recalled.
    """
    if pool is None or (real is None and isinstance(pool, pd.DataFrame)):
        return pool
    if isinstance(pool, str | Path) and Path(pool).is_dir():
        files = find_files(Path(pool))
        if "people" in files or "answers" not in files:
            return pool
        if real is None and not all_traits and answers_are_people(files):
            return pool
    elif isinstance(pool, str | Path) and real is None:
        return pool
    return (load_answers(pool) if real is None else real).people.reset_index()


def _anonymous(study: Study, count: int) -> pd.DataFrame:
    """People of whom nothing is known but their groups of the study's traits, in equal numbers."""
    if not 1 <= count <= MOST_STAND_INS:
        raise InputError(f"--people is {count:,}. With no --pool, give 1 to {MOST_STAND_INS:,}.")
    listed = {name: groups for name, groups in study.traits.items() if groups}
    if lacking := [name for name in study.moderators if name not in listed]:
        raise InputError(
            f"The study compares people by '{lacking[0]}'. Give --pool a table with that column."
        )
    groups = itertools.islice(itertools.cycle(itertools.product(*listed.values())), count)
    people = pd.DataFrame(list(groups), range(count), list(listed))
    return people.assign(person_id=[f"simulated-{number:06d}" for number in range(count)])


def _for_fitted(game: Game, fitted: Model) -> Game:
    """The game, with whom the model was fitted to, and what it cannot see."""
    study, origin, cautions = game.design.study, game.origin, list(game.recruiting_cautions)
    people = [person for members in game.pools.values() for person in members]
    if game.is_anonymous:
        cautions.append(
            f"With no --pool, the participants are {len(people):,} made-up people, whose traits are unknown "
            "but for the study's groups. They may differ less than real people do. Give --pool your own."
        )
    if study.groups:  # the rest is told of each player
        return replace(game, recruiting_cautions=cautions)
    cautions += open_question_cautions(study, fitted.respondent.questions, origin.reads_text)
    if not game.is_anonymous:
        used = fitted_to(fitted, list({person.source_id for person in people}))
        game = _changed(game, lambda person: replace(person, used=used[person.source_id]))
    unknown, unseen = find_unseen(fitted.respondent.unknown, study, people, fitted.respondent.questions)
    if origin.reads_text:  # it is shown every level, in words
        unknown, unseen = [one for one in unknown if one["kind"] == "trait"], []
        cautions.append(
            "The model goes by the study's text. Its held-out scores do not say how well it answers a "
            "question that it was not tuned on."
        )
    origin, cautions = replace(origin, unknown=unseen), cautions + unknown_cautions(unknown, unseen)
    return replace(game, origin=origin, recruiting_cautions=cautions)


def _with_recall(game: Game, real: Answers) -> Game:
    """The game, with each person's real answers that bear most on each question."""
    from grail.personas.recall import Memory, other_answers  # slow to import

    study = game.design.study
    source = other_answers(real, {one.name: one.text for one in [*study.questions, *study.parts]})
    memory = Memory(
        source, {one.name: f"{one.text} {one.instructions or study.instructions}" for one in study.questions}
    )

    def recalling(person: Participant) -> Participant:
        rows = memory.rows_of(person.person_id)
        recalled = {one.name: memory.transcript(memory.best(one.name, rows)) for one in study.questions}
        return replace(person, recalled=recalled, used=bool(len(rows)))

    names = [source.questions[place].name for place in np.unique(source.question)]
    origin = Origin(real_answers={"questions": names, "fingerprint": real.fingerprint})
    return replace(_changed(game, recalling), origin=origin)


def _changed(game: Game, change: Callable[[Participant], Participant]) -> Game:
    return replace(game, pools={name: list(map(change, members)) for name, members in game.pools.items()})


def recruit(
    study: Study,
    sources: Sequence[TableSource | None],
    personas: Sequence[Persona] | None,
    *,
    people: int | None,
    mapping: MappingSource,
    seed: int,
    all_traits: bool = False,
    among: Collection[str] | None = None,
) -> Recruits:
    """The participants of each source, of which None is the stand-in. `people` limits each pool.

    `all_traits` keeps every column as a trait, for a fitted model. Only ids `among` these take part.
    """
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
        if among is not None and len(lacking := table.cells[~table.cells["person_id"].isin(among)]):
            cautions.append(f"{_how_many(lacking)} people in {name} gave no answer, and were left out.")
            table = replace(table, cells=table.cells.drop(lacking.index))
        eligible = _eligible(study, table).drop(columns=WEIGHT, errors="ignore")
        if len(left_out := table.cells.drop(eligible.index)):
            cautions.append(_outsiders(study, left_out, name))
        if _is_weighted(study, table):
            eligible, remarks = _weighted(replace(table, cells=eligible), name)
            cautions += remarks
        if not all_traits and (coded := _coded(eligible)):
            cautions.append(
                f"In {name}, {', '.join(coded)} seems to hold a survey's codes, and the model is told them "
                "as they are. Translate them into words with --mapping."
            )
        if not all_traits:
            cautions += _untold(study, eligible, name)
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
    pools = {name: _participants(study, table, matched, all_traits) for name, table in tables.items()}
    return Recruits(pools, matching, [*cautions, *(matching.cautions if matching else [])])


def _eligible(study: Study, table: Table) -> pd.DataFrame:
    """Those who have every trait of the study, with their groups under the study's names."""
    cells = table.cells.copy()
    for trait, groups in ({name: list[str]() for name in study.moderators} | study.traits).items():
        if trait not in cells:
            raise InputError(
                f"The study uses '{trait}', and {table.name} has only: {first_few(cells)}. Give "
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
    return "weight" in table.cells and "weight" not in [*study.traits, *study.moderators]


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


def _untold(study: Study, cells: pd.DataFrame, name: str) -> Iterator[str]:
    """Of columns that seem to hold a trait which the model would be told under its usual name."""
    for trait, pattern in OTHER_NAMES.items():
        found = [column for column in cells if re.fullmatch(pattern, column)]
        if found and trait not in cells and {*study.traits, *study.moderators}.isdisjoint(found):
            yield (
                f"{name} has no {trait}, and the model is not told its column '{found[0]}'. To use that as "
                f'{trait}, give a --mapping file with column = "{found[0]}" under [{trait}].'
            )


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


def _participants(
    study: Study, table: Table, matched: Mapping[str, Persona], all_traits: bool
) -> list[Participant]:
    cells, names = table.cells, [*DEMOGRAPHICS, *study.traits, *study.moderators]
    if all_traits:
        names += [
            name for name in cells if not name.endswith("_id") and name not in (*NEVER_SEEN, WEIGHT, "arm")
        ]
    if table.decimal_comma and (numeric := list(cells) if all_traits else study.moderators):
        cells = cells.assign(**cells[numeric].replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True))
    participants = []
    for row in cells.to_dict("records"):
        known = {name: value for name, value in row.items() if pd.notna(value)}
        traits = {name: known[name] for name in names if name in known}
        source = known.get("source_id", row["person_id"])
        person = Participant(row["person_id"], source, traits, weight=known.get(WEIGHT))
        if persona := matched.get(person.person_id):
            person = replace(person, persona_id=persona.persona_id, backstory=persona.backstory)
        participants.append(person)
    return participants

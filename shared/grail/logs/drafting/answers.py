"""Guessing which of a user's tables hold answers and questions, and what a wide table's columns are."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from grail.core.answers import DESIGN
from grail.core.text import column_name
from grail.logs import values
from grail.logs.answers import placeholders
from grail.logs.drafting import guesses
from grail.logs.drafting.guesses import Export, Guess, Parts, named_like
from grail.logs.formats.surveys import squashed
from grail.logs.reading import REQUIRED
from grail.logs.tables import Table, stem_of

QUESTION = r"question(id|name|code|key|label)?|variable|measure|qid|item(id|name)?"
ANSWER = r"(answer|response)(value|text|label|code)?|value|score"
OF_ANSWERS = r"answer|response|result|survey|export|pilot|wave"  # in a file's name
NUMBERED = r"(q|qid|item)_?\d.*"
TRAITS = (
    r"age(group)?|(birth)?year|gender|sex|race|ethnicity|educ(ation)?(level)?|income|country|region|state|"
    r"language|religion|party(id)?|pid\d?|employment(status)?|occupation|marital(status)?|study"
)
CONDITIONS = r"group|cond|treat(ed)?|fram(e|ing)|version|vignette|stimulus"
SURVEY_TOOLS = {"Qualtrics", "SurveyMonkey", "Google Forms"}
RESPONSE_IDS = ("responseid", "respondentid", "v1")  # the last is from older Qualtrics exports
FEWEST_ON_A_SCALE = 3  # columns with the same few values, for a table to look like a questionnaire


def recognise(folder: Path) -> Export:
    """The answers and their questions, if there are any, and then the tables of a log."""
    found = Export()
    left = guesses.read_all(folder, found.unused)
    named = {stem_of(table.name): table for table in left}
    free = [table for table in left if stem_of(table.name) not in REQUIRED]
    questions = next(
        filter(_declares_questions, [named["questions"]] if "questions" in named else free), None
    )
    free = [table for table in free if table is not questions]
    answers = named.get("answers") or next(filter(_long_columns, free), None)
    has_events = "events" in named or any(map(guesses.could_be_events, free))
    if answers and not questions and (has_events or guesses.guess_outcomes(answers)):
        # Whatever it is called, a table of a log's or a trial's people is theirs, if they have no other.
        is_people = not _long_columns(answers) and "people" not in named and _person_column(answers)
        if is_people:
            log = guesses.recognise(folder, left, Export(unused=dict(found.unused)))
            if log.tables.get("people") is answers:
                return log
    if answers is None and not has_events:
        wide = [table for table in free if _is_wide(table, questions)]
        answers = max(
            wide,
            key=lambda table: (len(_asked(questions) & set(table.cells)), table.cells.shape[1]),
            default=None,
        )
    if answers is not None:
        found.tables["answers"] = answers
        found.links = _long_columns(answers) or _person_column(answers)
        found.tables |= {"questions": questions} if questions else {}
    return guesses.recognise(folder, left, found)


def guess_rules(files: Export, parts: Parts, roles: guesses.Roles) -> dict[str, list[Guess]]:
    """The `traits` and the `conditions` among the columns of a wide table. The rest are questions."""
    table, questions = files.tables["answers"], files.tables.get("questions")
    taken = {guess.value for guess in (*parts.values(), *roles["ignore"], *roles["after"])}
    texts = questions.cells.get("text", pd.Series(dtype="str")).dropna() if questions else []
    filled_in, asked = placeholders(texts), _asked(questions)
    rules: dict[str, list[Guess]] = {"traits": [], "conditions": []}
    for name in [] if "answer" in parts else table.cells.columns.difference([*taken, *asked], sort=False):
        if (name in (*DESIGN, "payoff") and "round" in table.cells) or name in ("step", "weight"):
            continue
        if re.fullmatch(TRAITS, squashed(name)):
            rules["traits"].append(Guess(name, "by its name"))
        elif name in filled_in:
            rules["conditions"].append(Guess(name, "a question's text names it"))
        elif named_like("arm", [name]) or re.fullmatch(CONDITIONS, squashed(name)):
            rules["conditions"].append(Guess(name, "by its name"))
        elif _is_embedded(table, name):
            rules["traits"].append(Guess(name, "embedded data. If you assigned it, move it to conditions"))
        elif asked and not re.fullmatch(NUMBERED, name):
            rules["traits"].append(Guess(name, "it is not among the questions"))
    return rules


def guess_codes(files: Export, parts: Parts, used: list[str]) -> Iterator[tuple[str, Guess]]:
    """The codes for no answer in each question that has no declared scale, and in each trait."""
    table, questions = files.tables["answers"], files.tables.get("questions")
    scaled = _asked(
        questions and questions.part(questions.cells.filter(["options", "min"]).notna().any(axis=1))
    )
    columns = {name: (table, name) for name in used}
    if "answer" in parts:
        answer, names = parts["answer"].value, table.cells[parts["question"].value]
        rows = names.groupby(names.map(column_name, na_action="ignore")).indices
        columns = {name: (table.only([answer]).part(own), answer) for name, own in rows.items()}
    for name, (part, column) in columns.items():
        if name not in scaled and (
            found := values.undeclared(part, column, guesses.as_numbers(part, column))
        ):
            yield name, Guess(found, "far from the other values, so taken as no answer")


def _is_embedded(table: Table, name: str) -> bool:
    """Qualtrics gives a question an id such as QID7, and gives embedded data its own name as its id."""
    has_questions = any("QID" in text for text in table.import_ids.values())
    is_own_id = squashed(table.import_ids.get(name, "")) == f"importid{squashed(name)}"
    return has_questions and is_own_id and not re.fullmatch(NUMBERED, name)


def _declares_questions(table: Table) -> bool:
    return "question" in table.cells and table.cells["question"].is_unique and not _person_column(table)


def _asked(questions: Table | None) -> set[str]:
    return set(map(column_name, questions.cells["question"].dropna())) if questions else set()


def _person_column(table: Table, long: tuple[str, ...] = ()) -> dict[str, str]:
    """The column for `person_id`, if there is one. `long` has a long table's question and answer."""
    cells = table.cells.drop(columns=list(long))
    if "person_id" in cells:
        return {"person_id": "person_id"}
    ids = [name for name in named_like("person_id", cells) if long or 2 * cells[name].nunique() > len(cells)]
    unique = [name for name in cells if cells[name].is_unique and not cells[name].hasnans]
    ids += [name for name in unique if re.fullmatch("(.*_)?id", name)]
    ids += [name for name in unique if name in table.bookkeeping and "Google Forms" in table.platforms]
    ids += [name for name in unique if name == "v1" and "Qualtrics" in table.platforms]
    # A recruiter's id could identify the person, so any other goes first.
    ids.sort(key=lambda name: name in table.bookkeeping and squashed(name) not in RESPONSE_IDS)
    return {"person_id": ids[0]} if ids else {}


def _long_columns(table: Table) -> dict[str, str]:
    """The columns for `person_id`, `question` and `answer`, if each row is one answer."""
    question, answer = (
        min(
            (name for name in table.cells if re.fullmatch(pattern, squashed(name))),
            key=part.__ne__,
            default=None,
        )
        for part, pattern in (("question", QUESTION), ("answer", ANSWER))
    )
    if not (question and answer):
        return {}
    # An item with a score or a click is a log of ratings or choices.
    is_log = (
        question != "question"
        and named_like("item_id", [question])
        and (named_like("chosen", table.cells) or answer in ("value", "score"))
    )
    person = _person_column(table, (question, answer))
    return {} if is_log else person and person | {"question": question, "answer": answer}


def _is_wide(table: Table, questions: Table | None) -> bool:
    """A table of people with an outcome is a trial's, unless a `questions` table names its columns."""
    if _asked(questions) & set(table.cells):
        return True
    if guesses.guess_outcomes(table) or not (_person_column(table) or SURVEY_TOOLS & set(table.platforms)):
        return False
    cells = table.cells.drop(columns=list(table.bookkeeping))
    scales = pd.Series(
        [frozenset(column.dropna()) for _, column in cells.items() if 2 < column.nunique() < 12]
    )
    return bool(
        re.search(OF_ANSWERS, stem_of(table.name))
        or SURVEY_TOOLS & set(table.platforms)
        or cells.columns.str.fullmatch(NUMBERED).sum() >= FEWEST_ON_A_SCALE
        or scales.value_counts().max() >= FEWEST_ON_A_SCALE
    )

"""The text of a drafted `dataset.toml`, and whether the files load with it."""

import textwrap
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from grail.core.answers import DESIGN
from grail.core.errors import InputError
from grail.core.results import Displayed
from grail.logs.answers import load_answers
from grail.logs.drafting import answers, guesses
from grail.logs.drafting.guesses import KEYS, Export, Guess, Parts, Roles
from grail.logs.reading import REQUIRED, load
from grail.logs.tables import Table, stem_of
from grail.logs.values import WAVES

MEANINGS = {
    "person_id": "who chose, or answered",
    "item_id": "what was shown",
    "chosen": "whether the option was chosen. If every row was, add a column of 1s",
    "step": "which slate a row is part of, unless each person has one",
}
ROLES = {
    "after": "Known only after the choice or the treatment. No policy sees these.",
    "ignore": "Not read at all.",
    "categorical": "Numbers that name a kind, and measure nothing.",
    "traits": "What was known of the person before they answered.",
    "conditions": "What the study set for the person, such as an arm or a wording.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Draft(Displayed):
    text: str
    columns: pd.DataFrame  # file, column, use
    problem: str | None  # why the files do not load with it yet
    people: int | None = None
    slates: int | None = None
    answers: int | None = None  # that are not blank
    questions: int | None = None

    @property
    def contents(self) -> str:
        """What the files load as."""
        if self.answers is None:
            return f"{self.people:,} people and {self.slates:,} slates"
        slates = f", {self.slates:,} slates" if self.slates else ""
        return f"{self.people:,} people{slates} and {self.answers:,} answers to {self.questions:,} questions"

    def _frames(self) -> dict[str, pd.DataFrame]:
        return {"columns": self.columns}

    def _sentences(self) -> list[str]:
        if self.problem:
            return ["The files do not load with this draft yet.", self.problem]
        return [f"With this draft, the files load as {self.contents}."]


def draft(folder: Path) -> Draft:
    files = answers.recognise(folder)
    parts = guesses.guess_columns(files)
    roles = guesses.guess_roles(files, parts)
    rules = answers.guess_rules(files, parts, roles) if "answers" in files.tables else {}
    columns = _uses(files, parts, roles | rules)
    text = "\n".join(_lines(files, parts, roles, rules, columns)) + "\n"
    sources = {kind: table.name for kind, table in files.tables.items()}
    del files  # so that a large log is not held twice
    data = sources | {"description": tomllib.loads(text)}
    drafted = Draft(text, columns, None, 0, 0)
    try:
        if "answers" in sources:
            read = load_answers(data)
            drafted = Draft(text, columns, None, len(read.people), 0, len(read.known), len(read.questions))
        if "events" in sources or "answers" not in sources:
            dataset = load(data)
            slates = dataset.actions["start"].iloc[dataset.scored].nunique()
            drafted = replace(drafted, people=len(dataset.people), slates=slates)
    except InputError as error:
        return Draft(text, columns, str(error))
    return drafted


def _uses(files: Export, parts: Parts, roles: Roles) -> pd.DataFrame:
    uses = {guess.value: role for role, listed in roles.items() for guess in listed}
    uses |= {guess.value: part for part, guess in parts.items()}
    usual = {"answers": "conditions" if "answer" in parts else "questions"}
    rows = [
        (
            Path(table.name).name,
            name,
            KEYS[kind] if name == files.keys.get(kind) else uses.get(name, usual.get(kind, "attribute")),
        )
        for kind, table in files.tables.items()
        if kind != "questions"
        for name in table.cells
    ]
    return pd.DataFrame(rows, columns=["file", "column", "use"])


def _lines(files: Export, parts: Parts, roles: Roles, rules: Roles, columns: pd.DataFrame) -> Iterator[str]:
    yield '# A draft. Check each line that says "guess", and then run: grail audit FOLDER'
    for name, reason in files.unused.items():
        yield from _comment(f"{name} is not used. {reason}")
    yield from _section("files", _files(files, parts))
    yield from _section("columns", _columns(files, parts))
    yield from _section("roles", _roles(roles, columns))
    yield from _section("answers", _answer_rules(rules, columns))
    yield from _section(
        "missing.columns",
        (_setting(_toml(name), guess) for name, guess in dict(_codes(files, parts, columns)).items()),
    )
    if events := files.tables.get("events"):
        guessed = guesses.guess_event_rules(events, parts)
        yield from _section("events", (_setting(*rule) for rule in guessed.items()))
    if {"outcome_pre", "outcome_post"} & set(parts):
        yield from _section("outcome", _outcome(files, parts))
    if "arm" in parts:
        yield from _section("design", _design())


def _codes(files: Export, parts: Parts, columns: pd.DataFrame) -> Iterator[tuple[str, Guess]]:
    def used(table: Table, uses: list[str]) -> list[str]:
        return list(columns["column"][columns["use"].isin(uses) & (columns["file"] == Path(table.name).name)])

    if people := files.tables.get("people"):
        yield from guesses.guess_missing(
            people, parts, used(people, ["attribute", "after", "weight", *WAVES])
        )
    if table := files.tables.get("answers"):
        yield from answers.guess_codes(files, parts, used(table, ["questions", "traits"]))


def _answer_rules(rules: Roles, columns: pd.DataFrame) -> Iterator[str]:
    if questions := list(columns["column"][columns["use"] == "questions"]):
        yield from _lists(rules)
        yield from _comment(f"The other columns are the questions: {', '.join(questions)}")
    elif conditions := list(
        columns["column"][(columns["use"] == "conditions") & ~columns["column"].isin([*DESIGN, "payoff"])]
    ):
        yield from _comment(f"Models will see these as conditions of the answer: {', '.join(conditions)}")


def _files(files: Export, parts: Parts) -> Iterator[str]:
    for kind, table in files.tables.items():
        if stem_of(path := Path(table.name)) != kind:
            yield _setting(kind, Guess(path.name, f"by its columns. It has {len(table.cells):,} rows"))
    for kind, name in files.keys.items():
        if name not in (KEYS[kind], parts[KEYS[kind]].value):
            yield _setting(f"{kind}_key", Guess(name, f"it holds the values of {parts[KEYS[kind]].value}"))


def _columns(files: Export, parts: Parts) -> Iterator[str]:
    yield from (_setting(part, guess) for part, guess in parts.items() if guess.value != part)
    needed = list(REQUIRED["events" if "events" in files.tables else "people"])
    needed += ["step"] if "events" in files.tables and "time" not in parts else []
    for part in needed:
        if part not in parts:
            yield f'# {part} = ""  # NEEDED: the column that says {MEANINGS[part]}'


def _lists(roles: Roles) -> Iterator[str]:
    for role, listed in roles.items():
        yield f"# {ROLES[role]}"
        entries = [f"    {_toml(guess.value)},  # guess: {_plain(guess.reason)}" for guess in listed]
        yield "\n".join([f"{role} = [", *entries, "]"]) if entries else f"{role} = []"


def _roles(roles: Roles, columns: pd.DataFrame) -> Iterator[str]:
    yield from _lists(roles)
    if len(seen := columns[columns["use"].isin(["attribute", "categorical"])]):
        yield "# Policies will see the columns below. If one came after the choice, list it under after."
    for file, names in seen.groupby("file")["column"]:
        yield from _comment(f"- {file}: {', '.join(names)}")


def _outcome(files: Export, parts: Parts) -> Iterator[str]:
    low, high = guesses.observed_range(files.tables["people"], parts)
    yield "# Only you can know these. Without min and max, predictions may leave the scale."
    yield '# name = ""  # what was measured'
    yield f"# min = {low:g}  # the lowest answer given. The scale may go further"
    yield f"# max = {high:g}  # the highest"
    yield '# low = ""  # what min means, in words'
    yield '# high = ""  # and max'


def _design() -> Iterator[str]:
    yield "# Only if the arm was drawn at random: among everyone, or within the levels of the columns listed."
    yield "# randomised_within = []"
    yield '# cluster = "school"  # only if whole groups were assigned together'


def _section(name: str, lines: Iterator[str]) -> list[str]:
    body = list(lines)
    return ["", f"[{name}]", *body] if body else []


def _setting(key: str, guess: Guess) -> str:
    return f"{key} = {_toml(guess.value)}  # guess: {_plain(guess.reason)}"


def _toml(value: Any) -> str:
    return str(value) if isinstance(value, list) else tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def _comment(text: str) -> list[str]:
    return textwrap.wrap(_plain(text), 108, initial_indent="# ", subsequent_indent="#   ")


def _plain(text: str) -> str:
    """Text that is safe in a comment, which a line end in a name would otherwise close."""
    return "".join(character if character.isprintable() else " " for character in text)

"""What each column is for, with the reason. Nothing is guessed that only the user can know."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from grail.core.errors import InputError
from grail.logs import codes, values
from grail.logs.drafting.files import CODES, EARLIER, PRIVATE, Export, is_flag, named_like, words_of
from grail.logs.formats.surveys import squashed
from grail.logs.missing import far_off
from grail.logs.tables import Table
from grail.logs.values import read_times

FEWEST_ROWS = 20  # for a pattern in a column to be more than chance
ISO_DATE = r"\d{4}-\d\d-\d\d"


class Guess(NamedTuple):
    value: Any
    reason: str


Parts = dict[str, Guess]  # from our name for a column to the user's
Roles = dict[str, list[Guess]]  # the columns for after, ignore and categorical


def guess_columns(files: Export) -> Parts:
    parts = {key: Guess(name, "by its name or its values") for key, name in files.links.items()}
    if events := files.tables.get("events"):
        _event_columns(events, parts)
    elif "people" in files.keys:
        parts["person_id"] = Guess(files.keys["people"], "by its name or its values")
    if people := files.tables.get("people"):
        for part in ("arm", "study", "weight"):
            _by_name(part, people, parts)
        parts |= _outcomes(people)
    if items := files.tables.get("items"):
        _by_name("title", items, parts)
    return parts


def guess_roles(files: Export, parts: Parts) -> Roles:
    taken = {*(guess.value for guess in parts.values()), *files.keys.values()}
    roles: Roles = {"after": [], "ignore": [], "categorical": []}
    for kind, table in files.tables.items():
        chosen = _chosen(table, parts) if kind == "events" else None
        later = {after for _, after in _pairs(list(table.cells))}
        for name in table.cells:
            if name not in taken and (found := _role(kind, table, name, chosen, name in later)):
                roles[found[0]].append(Guess(name, found[1]))
                taken.add(name)
    return roles


def guess_event_rules(events: Table, parts: Parts) -> dict[str, Guess]:
    rules: dict[str, Guess] = {}
    slate = _slate_columns(parts)
    if slate and (chosen := _chosen(events, parts)) is not None:
        count = (events.cells[chosen].groupby(slate).size() > 1).sum()
        reason = f'several clicks in {count:,} of the slates. "first" would keep only one'
        rules |= {"several": Guess("each", reason)} if count and not chosen.all() else {}
    if "position" in parts and _numbers(events, parts["position"].value).min() == 0:
        rules["first_position"] = Guess(0, "the lowest position is 0")
    return rules


def guess_missing(people: Table, parts: Parts, used: Iterable[str]) -> Iterator[tuple[str, Guess]]:
    waves = [parts[part].value for part in codes.WAVES if part in parts]
    for name in used:
        if found := codes.undeclared(people, name, _numbers(people, name), is_scale=name in waves):
            yield name, Guess(found, "far from the other values, so taken as no answer")


def observed_range(people: Table, parts: Parts) -> tuple[float, float]:
    names = [parts[part].value for part in ("outcome_pre", "outcome_post") if part in parts]
    answers = pd.concat([_numbers(people, name) for name in names])
    answers = answers[~answers.isin(far_off(answers, is_scale=True))]
    return answers.min(), answers.max()


def _event_columns(events: Table, parts: Parts) -> None:
    cells = events.cells
    for part in ("chosen", "session", "step", "position", "time", "propensity"):
        _by_name(part, events, parts)
    free = [name for name in cells if name not in {guess.value for guess in parts.values()}]
    if "chosen" not in parts and len(flags := [name for name in free if is_flag(cells[name])]) == 1:
        parts["chosen"] = Guess(flags[0], "the only column of yes and no")
    if "time" not in parts:
        dates = [name for name in free if cells[name].head(100).str.match(ISO_DATE).all()]
        parts |= {"time": Guess(dates[0], "the only column of dates")} if len(dates) == 1 else {}
    if not {"step", "time"} & set(parts) and "session" in parts and parts["session"].value != "session":
        parts["step"] = Guess(parts.pop("session").value, "nothing else tells slates apart")
    if "step" in parts and parts["step"].value != "step":
        _check_step(events, parts)
    if "propensity" in parts and (slate := _slate_columns(parts)):
        name = parts["propensity"].value
        if name != "propensity" and cells.groupby(slate)[name].nunique().max() > 1:
            del parts["propensity"]  # that of an item, and not of the slate


def _check_step(events: Table, parts: Parts) -> None:
    """An id of each row names no slate, and ids that are numbers need not rise with time."""
    cells, step = events.cells, parts["step"].value
    if "time" not in parts or "person_id" not in parts:
        return
    if cells[step].is_unique:
        others = [name for name in named_like("step", cells) if not cells[name].is_unique]
        parts.pop("step")
        parts |= {"step": Guess(others[0], "by its name")} if others else {}
        return
    try:
        time = read_times(events, parts["time"].value)
    except InputError:
        return  # loading the draft reports it
    session = [cells[parts[part].value] for part in ("person_id", "session") if part in parts]
    began = time.groupby([*session, _numbers(events, step)]).min()
    if (began.groupby(level=list(range(len(session)))).diff() < 0).any():
        del parts["step"]
        parts["time"] = Guess(parts["time"].value, f"it orders the steps, as {step} does not rise with it")


def _by_name(part: str, table: Table, parts: Parts) -> None:
    taken = {guess.value for guess in parts.values()}
    for name in named_like(part, table.cells):
        if name == part or (name not in taken and _suits(part, table, name)):
            parts[part] = Guess(name, "by its name")
            return


def _suits(part: str, table: Table, name: str) -> bool:
    if part == "chosen":
        return is_flag(table.cells[name]) or name in table.codes
    if part in ("position", "propensity", "weight"):
        numbers = _numbers(table, name).dropna()
        fits = {"position": numbers % 1 == 0, "propensity": numbers.between(0, 1), "weight": numbers >= 0}
        return len(numbers) > 0 and fits[part].all()
    return True


def _outcomes(people: Table) -> Parts:
    names = [name for name in people.cells if _numbers(people, name).notna().any() or name in people.codes]
    ours = {part: Guess(part, "") for part in ("outcome_pre", "outcome_post") if part in people.cells}
    if ours:
        return ours
    for before, after in _pairs(names):
        return {
            "outcome_pre": Guess(before, f"it pairs with {after}"),
            "outcome_post": Guess(after, f"it pairs with {before}"),
        }
    later = [name for name in names if name == "outcome" or EARLIER.keys() & set(words_of(name))]
    return {"outcome_post": Guess(later[0], "by its name")} if len(later) == 1 else {}


def _pairs(names: list[str]) -> Iterator[tuple[str, str]]:
    spelt = {squashed(name): name for name in names}
    for (plain, name), later in product(spelt.items(), EARLIER):
        for earlier in EARLIER[later] if later in plain else ():
            if twin := spelt.get(plain.replace(later, earlier)):
                yield twin, name


def _role(
    kind: str, table: Table, name: str, chosen: pd.Series | None, is_later: bool
) -> tuple[str, str] | None:
    cells = table.cells[name]
    is_code = bool(CODES.fullmatch(name))
    if kind != "items" and PRIVATE.fullmatch(squashed(name)):
        return "ignore", "it could identify a person"
    if name in table.bookkeeping and (kind != "events" or table.platforms != ("Google Forms",)):
        return "ignore", "the survey tool's own record"
    if chosen is not None and chosen.sum() >= FEWEST_ROWS <= (~chosen).sum():
        others = cells[~chosen]
        if others.nunique(dropna=False) == 1 and not cells[chosen].isin(others.head(1)).all():
            return "after", "it varies only where the option was chosen"
    if kind != "items" and (is_later or (kind == "people" and EARLIER.keys() & set(words_of(name)))):
        return "after", "by its name"
    if kind == "events" and named_like("step", [name]):
        return "ignore", "it looks like the id of a slate or a row"
    if kind == "events" and named_like("propensity", [name]):
        return "ignore", "it is not the probability of a whole slate"
    if kind == "events" and named_like("arm", [name]):
        return "ignore", "an arm is used only in a table of people"
    is_number = _numbers(table, name).notna().any()
    is_unique = cells.count() >= FEWEST_ROWS and cells.dropna().is_unique
    if kind != "items" and is_unique and (is_code or not is_number):
        return "ignore", "it differs in every row"
    return ("categorical", "its numbers look like codes") if is_code and is_number else None


def _slate_columns(parts: Parts) -> list[str]:
    slate = ("person_id", "session", "step" if "step" in parts else "time")
    found = [parts[part].value for part in slate if part in parts]
    return found if slate[0] in parts and slate[-1] in parts else []


def _chosen(events: Table, parts: Parts) -> pd.Series | None:
    if "chosen" not in parts:
        return None
    name = parts["chosen"].value
    cells = events.codes[name] if name in events.codes else events.cells[name]
    return cells.str.lower().isin([word for word, flag in values.FLAGS.items() if flag])


def _numbers(table: Table, name: str) -> pd.Series:
    """Empty unless the whole column holds numbers."""
    try:
        return values.numbers(table, name)
    except InputError:
        return pd.Series(index=table.cells.index, dtype=float)

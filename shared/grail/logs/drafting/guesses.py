"""Guessing what each of a user's files and columns is for, with the reason."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.description import Description
from grail.logs.formats.surveys import DISPLAY_ORDER, squashed
from grail.logs.missing import far_off
from grail.logs.reading import REQUIRED, TABLES
from grail.logs.reserved import time_is
from grail.logs.tables import SAVE_AS, Table, is_readable, read_table, stem_of
from grail.logs.values import FLAGS, read_times

# What platforms and survey tools call the parts of a log. Each list has the likeliest first.
PEOPLE = (
    "person user participant respondent subject customer visitor viewer member shopper reader listener "
    "student patient worker client account individual household prolific response"
)
ITEMS = (
    "item video product article content movie song track listing hotel property prop news story post ad doc "
    "document book offer option alternative alt"
)
SLATES = "step slate impression request search srch query page pageview list trial round task turn choiceset"
FILES = {"people": f"people {PEOPLE} survey panel", "items": f"{ITEMS} catalog"}
# The word that marks an answer given afterwards, and the words for the same question beforehand.
EARLIER = {
    "post": ("pre", "baseline"),
    "after": ("before",),
    "endline": ("baseline",),
    "followup": ("baseline",),
    "t2": ("t1",),
    "w2": ("w1",),
    "wave2": ("wave1",),
}
PRIVATE = re.compile(
    r".*email(address)?|ip(address)?|phone(number)?|.*(first|last|full|user|sur)name|location(lat|long)itude"
)
CODES = re.compile(r"(.*_)?(id|code|zip|zipcode|postcode|category)")

KEYS = {"people": "person_id", "items": "item_id"}
OURS = ("import.json", "truth.csv")

FEWEST_ROWS = 20  # for a pattern in a column to be more than chance
ISO_DATE = r"\d{4}-\d\d-\d\d"


def _ids(nouns: str) -> list[str]:
    ends = ("id", "uuid", "pid", "key", "number", "num", "no", "code", "hash", "index", "")
    return [noun + end for noun in nouns.split() for end in ends]


def _flags(verbs: str) -> list[str]:
    forms = ("{}", "is{}", "was{}", "did{}", "has{}", "{}flag", "{}bool")
    return [form.format(verb) for verb in verbs.split() for form in forms]


COLUMNS = {
    "person_id": [*_ids(PEOPLE), "respid", "uid", "pid"],
    "item_id": [*_ids(ITEMS), "sku", "asin", "isbn", "vid", "url", "mode"],
    "session": _ids("session visit"),
    "step": [*_ids(SLATES), "qid", "obsid"],
    "chosen": _flags(
        "chosen choice chose clicked click clicks selected picked tapped opened watched played purchased "
        "purchase bought booked converted label"
    ),
    "position": [
        prefix + noun
        for noun in ("position", "pos", "rank", "slot", "place", "order")
        for prefix in ("", "display", "list", "slate", "slot", "item", "result", "rec")
    ],
    "time": re.split(
        " ",
        "time timestamp ts datetime eventtime eventtimestamp eventts impressiontime requesttime shownat "
        "servedat loggedat createdat timems timestampms unixtime date",
    ),
    "propensity": ["propensity", "propensityscore", "pscore", "loggingprob", "loggingprobability"],
    "arm": re.split(
        " ", "arm condition treatment variant treatmentarm treatmentgroup experimentgroup abgroup testgroup"
    ),
    "study": _ids("study experiment"),
    "weight": ["weight", "surveyweight", "sampleweight", "samplingweight", "wgt", "wt"],
    "title": [noun + end for end in ("title", "headline", "name") for noun in ("", *ITEMS.split())],
}


def named_like(part: str, columns: Iterable[str]) -> list[str]:
    usual = COLUMNS[part]
    alike = [column for column in columns if squashed(column) in usual]
    return sorted(alike, key=lambda column: (column != part, usual.index(squashed(column))))


def words_of(name: str) -> list[str]:
    return re.split(r"[\W_]+", name)


@dataclass
class Export:
    tables: dict[str, Table] = field(default_factory=dict)  # by kind
    keys: dict[str, str] = field(default_factory=dict)  # the column of ids in the people, and in the items
    links: dict[str, str] = field(
        default_factory=dict
    )  # the user's names for the ids, `question` and `answer`
    unused: dict[str, str] = field(default_factory=dict)  # the other files, and why


def recognise(folder: Path, tables: list[Table], found: Export) -> Export:
    """Adds the events, the people and the items to what was `found` of answers."""
    left = [table for table in tables if not any(table is used for used in found.tables.values())]
    named = {stem_of(table.name): table for table in left}
    could_be = filter(could_be_events, left)
    if events := named.get("events") or max(could_be, key=lambda table: len(table.cells), default=None):
        found.tables["events"] = events
        found.links |= {key: alike[0] for key in KEYS.values() if (alike := named_like(key, events.cells))}
    for kind, key in KEYS.items() if events else [("people", "person_id")]:
        free = [table for table in left if not _is_taken(table, found)]
        rivals = [named[kind]] if kind in named else free
        joins = [(join, table) for table in rivals for join in _joins(kind, table, found)]
        if joins:
            (_, found.keys[kind], link), found.tables[kind] = max(joins, key=lambda one: one[0][0])
            found.links |= {key: link} if link else {}
        elif kind in named:
            found.tables[kind] = named[kind]
    for table in left:
        if not any(table is used for used in found.tables.values()):
            found.unused[Path(table.name).name] = "It does not look like events, answers, people or items."
    if not found.tables:
        raise InputError(
            f"No file in {folder} looks like events, with a row for each option shown, like answers, or like "
            "people, with a row for each person. Name yours events, answers or people, as in events.csv. If "
            "a row is a whole decision, use 'grail import wide'."
            + "".join(f"\n- {name}: {reason}" for name, reason in found.unused.items())
        )
    return found


def is_flag(cells: pd.Series) -> bool:
    return cells.nunique(dropna=False) <= len(FLAGS) and cells.drop_duplicates().str.lower().isin(FLAGS).all()


def read_all(folder: Path, unused: dict[str, str]) -> list[Table]:
    tables = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() or path.name.startswith((".", "~$")) or path.name in OURS or path.suffix == ".toml":
            continue
        try:
            if not is_readable(path):
                raise InputError(f"{path} cannot be read. {SAVE_AS}")
            tables.append(read_table(path, stem_of(path), ()).without_previews())
        except InputError as error:
            if stem_of(path) in REQUIRED or (stem_of(path) in TABLES and is_readable(path)):
                raise
            unused[path.name] = str(error).replace(str(path), "It")
    return tables


def could_be_events(table: Table) -> bool:
    cells = table.cells
    if stem_of(table.name) in KEYS:
        return False
    people = named_like("person_id", cells)
    if people and not cells[people[0]].duplicated().any():
        return False
    usual = [part for part in ("person_id", "item_id", "chosen") if named_like(part, cells)]
    return len(usual) >= 2


def _is_taken(table: Table, found: Export) -> bool:
    return stem_of(table.name) in REQUIRED or any(table is used for used in found.tables.values())


def _joins(kind: str, table: Table, found: Export) -> list[tuple[tuple[bool, bool, float], str, str | None]]:
    """Each column that could hold this table's ids: the evidence, its name, and the events' name for it."""
    stem, cells, key = stem_of(table.name), table.cells, KEYS[kind]
    file_fits = any(word in stem for word in FILES[kind].split() if len(word) > 3)
    usual = named_like(key, cells)
    unique = [name for name in cells if cells[name].is_unique and not cells[name].hasnans]
    if not (main := found.tables.get("events") or found.tables.get("answers")):
        usual = [name for name in usual if name == key or cells[name].nunique() > len(cells) / 2]
        likely = [*usual, *(name for name in unique if name == "id" or file_fits or table.platforms)]
        return [((file_fits, bool(usual), len(cells)), name, None) for name in likely[:1]]
    events, joins = main.cells, []
    for name in dict.fromkeys([*usual, *unique]):
        link = found.links.get(key, name)
        if link not in events or (key not in found.links and link in found.links.values()):
            continue
        share = float(pd.Series(events[link].unique()).isin(cells[name]).mean())
        name_fits = name in usual or (name == link and key in found.links)
        # Small whole numbers are shared by chance, so they count only where a name fits too.
        if (name in unique or stem == kind) and share > (
            0 if name_fits or file_fits else _by_chance(cells[name])
        ):
            joins.append(((name_fits, file_fits, share), name, link))
    return joins


def _by_chance(ids: pd.Series) -> float:
    return 1.0 if ids.str.fullmatch(r"\d{1,6}").all() else 0.5


class Guess(NamedTuple):
    value: Any
    reason: str


Parts = dict[str, Guess]  # from our name for a column to the user's
Roles = dict[str, list[Guess]]  # the columns for after, ignore and categorical


def guess_columns(files: Export) -> Parts:
    parts = {key: Guess(name, "by its name or its values") for key, name in files.links.items()}
    if events := files.tables.get("events"):
        _event_columns(events, parts)
    elif "people" in files.keys and "person_id" not in parts:
        parts["person_id"] = Guess(files.keys["people"], "by its name or its values")
    if people := files.tables.get("people"):
        for part in ("arm", "study", "weight"):
            _by_name(part, people, parts)
        parts |= guess_outcomes(people)
    elif "answers" in files.tables and "answer" not in parts:
        _by_name("weight", files.tables["answers"], parts)
    if items := files.tables.get("items"):
        _by_name("title", items, parts)
    return parts


def guess_roles(files: Export, parts: Parts) -> Roles:
    taken = {*(guess.value for guess in parts.values()), *files.keys.values()}
    roles: Roles = {"after": [], "ignore": [], "categorical": []}
    for kind, table in files.tables.items():
        if kind == "questions":
            continue
        chosen = _chosen(table, parts) if kind == "events" else None
        later = {after for _, after in _pairs(list(table.cells)) if kind != "answers"}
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
    if "position" in parts and as_numbers(events, parts["position"].value).min() == 0:
        rules["first_position"] = Guess(0, "the lowest position is 0")
    return rules


def guess_missing(people: Table, parts: Parts, used: Iterable[str]) -> Iterator[tuple[str, Guess]]:
    waves = [parts[part].value for part in values.WAVES if part in parts]
    for name in used:
        if found := values.undeclared(people, name, as_numbers(people, name), is_scale=name in waves):
            yield name, Guess(found, "far from the other values, so taken as no answer")


def observed_range(people: Table, parts: Parts) -> tuple[float, float]:
    names = [parts[part].value for part in values.WAVES if part in parts]
    answers = pd.concat([as_numbers(people, name) for name in names])
    answers = answers[~answers.isin(far_off(answers, is_scale=True))]
    return answers.min(), answers.max()


def _event_columns(events: Table, parts: Parts) -> None:
    cells = events.cells
    for part in ("chosen", "session", "step", "position", "time", "propensity"):
        _by_name(part, events, parts)
    free = [name for name in cells if name not in {guess.value for guess in parts.values()}]
    if "chosen" not in parts and len(flags := [name for name in free if is_flag(cells[name])]) == 1:
        parts["chosen"] = Guess(flags[0], "the only column of yes and no")
    if parts.get("time", Guess("", "")).value == "time" and not _is_timestamp(events, parts):
        del parts["time"]
        _by_name("time", events.only(free), parts)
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


def _is_timestamp(events: Table, parts: Parts) -> bool:
    """Whether a column called `time` plainly is one, given the other guesses."""
    if not set(REQUIRED["events"]) <= set(parts):
        return True
    cells = pd.DataFrame({part: events.cells[guess.value] for part, guess in parts.items()})
    codes = events.codes.rename(columns={guess.value: part for part, guess in parts.items()})
    try:
        return time_is(replace(events, cells=cells, codes=codes), Description()) == "timestamp"
    except InputError:
        return False  # loading the draft reports it


def _check_step(events: Table, parts: Parts) -> None:
    """Drops a guessed step that is an id of each row, or that does not rise with time."""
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
    began = time.groupby([*session, as_numbers(events, step)]).min()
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
        numbers = as_numbers(table, name).dropna()
        fits = {"position": numbers % 1 == 0, "propensity": numbers.between(0, 1), "weight": numbers >= 0}
        return len(numbers) > 0 and fits[part].all()
    return True


def guess_outcomes(people: Table) -> Parts:
    names = [name for name in people.cells if as_numbers(people, name).notna().any() or name in people.codes]
    ours = {part: Guess(part, "") for part in values.WAVES if part in people.cells}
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
    if kind == "answers" and "Qualtrics" in table.platforms and re.fullmatch(DISPLAY_ORDER, name):
        return "ignore", "the order in which things were shown"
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
    is_number = as_numbers(table, name).notna().any()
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
    return cells.str.lower().isin(values.YES)


def as_numbers(table: Table, name: str) -> pd.Series:
    """The column as numbers, or all missing unless the whole of it holds numbers."""
    try:
        return values.numbers(table, name)
    except InputError:
        return pd.Series(index=table.cells.index, dtype=float)

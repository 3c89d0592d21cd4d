"""Which of a folder's files are the events, the people and the items, and which ids join them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.logs.formats.surveys import squashed
from grail.logs.reading import REQUIRED
from grail.logs.tables import SAVE_AS, Table, is_readable, read_table, stem_of
from grail.logs.values import FLAGS

# MERGED: What platforms and survey tools call the parts of a log. Each list has the likeliest first.
PEOPLE = (
    "person user participant respondent subject customer visitor viewer member shopper reader listener "
    "student patient worker client account individual household prolific response"
)
ITEMS = (
    "item video product article content movie song track listing hotel property prop news story post ad doc "
    "document book offer option alternative alt"
)
SLATES = "step slate impression request search srch query page pageview list trial round task turn choiceset"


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


def named_like(part: str, columns: Iterable[str]) -> list[str]:
    usual = COLUMNS[part]
    alike = [column for column in columns if squashed(column) in usual]
    return sorted(alike, key=lambda column: (column != part, usual.index(squashed(column))))


def words_of(name: str) -> list[str]:
    return re.split(r"[\W_]+", name)


KEYS = {"people": "person_id", "items": "item_id"}
OURS = ("import.json", "truth.csv")


@dataclass
class Export:
    tables: dict[str, Table] = field(default_factory=dict)  # by kind
    keys: dict[str, str] = field(default_factory=dict)  # the column of ids in the people, and in the items
    links: dict[str, str] = field(default_factory=dict)  # the events' columns for person_id and item_id
    unused: dict[str, str] = field(default_factory=dict)  # the other files, and why


def recognise(folder: Path) -> Export:
    found = Export()
    left = _read_all(folder, found.unused)
    named = {stem_of(table.name): table for table in left}
    if events := named.get("events") or max(filter(_could_be_events, left), key=_rows, default=None):
        found.tables["events"] = events
        found.links = {key: alike[0] for key in KEYS.values() if (alike := named_like(key, events.cells))}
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
            found.unused[Path(table.name).name] = "It does not look like the events, the people or the items."
    if not found.tables:
        raise InputError(
            f"No file in {folder} looks like events, with a row for each option shown, or like people, with "
            "a row for each person. Name yours events or people, as in events.csv. If a row is a whole "
            "decision, use 'grail import wide'."
            + "".join(f"\n- {name}: {reason}" for name, reason in found.unused.items())
        )
    return found


def is_flag(cells: pd.Series) -> bool:
    return cells.nunique(dropna=False) <= len(FLAGS) and cells.drop_duplicates().str.lower().isin(FLAGS).all()


def _read_all(folder: Path, unused: dict[str, str]) -> list[Table]:
    tables = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() or path.name.startswith((".", "~$")) or path.name in OURS or path.suffix == ".toml":
            continue
        try:
            if not is_readable(path):
                raise InputError(f"{path} cannot be read. {SAVE_AS}")
            tables.append(read_table(path, stem_of(path), ()))
        except InputError as error:
            if stem_of(path) in REQUIRED:
                raise
            unused[path.name] = str(error).replace(str(path), "It")
    return tables


def _rows(table: Table) -> int:
    return len(table.cells)


def _could_be_events(table: Table) -> bool:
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
    if "events" not in found.tables:
        usual = [name for name in usual if name == key or cells[name].nunique() > len(cells) / 2]
        likely = [*usual, *(name for name in unique if name == "id" or file_fits or table.platforms)]
        return [((file_fits, bool(usual), len(cells)), name, None) for name in likely[:1]]
    events, joins = found.tables["events"].cells, []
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

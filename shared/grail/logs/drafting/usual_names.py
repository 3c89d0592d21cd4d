"""What platforms and survey tools call the parts of a log. Each list has the likeliest first."""

import re
from collections.abc import Iterable

from grail.logs.formats.surveys import squashed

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

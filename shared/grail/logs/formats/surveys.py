"""What survey tools and recruiting platforms add to the tables that they export."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from grail.logs.formats.grid import CountRequired, is_unnamed


class Platform(NamedTuple):
    """Patterns of headings, as `squashed` spells them."""

    signs: tuple[str, ...]  # an export has a heading for each of these
    own: str  # its own columns


PLATFORMS = {
    "Qualtrics": Platform(
        ("responseid|recordeddate", "(start|end)date|ipaddress|distributionchannel|durationinseconds"),
        "(start|end|recorded)date|status|progress|durationinseconds|finished|response(id|set)|userlanguage|"
        "external(data)?reference|location(latitude|longitude|accuracy)|distributionchannel|"
        "q(recaptcha|relevantid|ballotbox|duplicate|totalduration|terminateflag|url).*|"
        ".*(firstclick|lastclick|pagesubmit|clickcount)|(.*meta(info)?|q\\d+)(browser|version|resolution|"
        "operatingsystem)",
    ),
    "SurveyMonkey": Platform(
        ("respondentid", "collectorid"),
        r"(respondent|collector)id|(start|end)date|date(created|modified)|custom(data)?\d*",
    ),
    "Prolific": Platform(
        ("participantid", "submissionid|totalapprovals|prolificscore"),
        "submissionid|status|(started|completed|reviewed|archived|customstudytncsaccepted)at(datetime)?|"
        "(started|completed)datetime|timetaken|(completion|entered)code|(total|num)(approvals|rejections)|"
        "prolificscore|participantid|authenticitycheck.*",
    ),
    "MTurk": Platform(
        ("workerid", "hittypeid|assignmentstatus|worktimeinseconds"),
        "hittypeid|title|description|keywords|reward|maxassignments|requester(annotation|feedback)|"
        "expiration|(creation|accept|submit|autoapproval|approval|rejection)time|.*inseconds|.*approvalrate|"
        "numberofsimilarhits|assignmentstatus|approve|reject|answersurveycode",
    ),
    "Microsoft Forms": Platform(
        ("id", "starttime", "completiontime"), "id|(start|completion|lastmodified)time"
    ),
    "Google Forms": Platform(
        (), "timestamp|zeitstempel|horodateur|marcatemporal|carimbodedatahora|tijdstempel"
    ),
}
# Any of them can pass these on.
PERSONAL = (
    "(your|recipient)?(email(address)?|(first|last|full|user|sur)?name|ip(address)?|phone(number)?)|"
    "prolific(p?id)|(study|session|worker|assignment|hit)id|emailadresse|adresseemail|nutzername"
)
PROLIFIC_STATES = "APPROVED|AWAITING REVIEW|RETURNED|TIMED.OUT|REJECTED|SCREENED OUT|ACTIVE"
WHOLE_ANSWER = {"Response", "Open-Ended Response"}  # below a question of SurveyMonkey that has no parts
IMPORT_ID = r"""\{["']ImportId["']"""


def squashed(name: str) -> str:
    """The same for `Duration (in seconds)`, and for what R, Stata and SPSS make of it."""
    return re.sub(r"[\W_]", "", name.lower())


def under_header(cells: pd.DataFrame, count_required: CountRequired, required: int) -> tuple[str, int]:
    """The platform that put further headings below the header, and in how many rows."""
    names = [squashed(str(header)) for header in cells.columns]
    first, second = (cells.iloc[row : row + 1].fillna("").to_numpy().ravel().tolist() for row in (0, 1))
    for count, row in ((2, second), (1, first)):
        if any(re.match(IMPORT_ID, cell) for cell in row):
            return "Qualtrics", count
    pairs = set(zip(names, map(squashed, first), strict=False))
    own = {(name, name) for name in ("startdate", "responseid", "recordeddate")} | {("v1", "responseid")}
    if pairs & own or 0 < required == count_required(first):
        return "Qualtrics", 1
    # Its second row names the parts of each question, and so has no id.
    if first and not first[0] and (names[0] == "respondentid" or count_required(cells.columns[:1])):
        has_parts = any(is_unnamed(name) and cell for name, cell in zip(cells.columns, first, strict=True))
        if has_parts or "collectorid" in names or WHOLE_ANSWER & set(first):
            return "SurveyMonkey", 1
    return "", 0


def joined_headings(questions: Iterable[str], parts: Iterable[str]) -> list[str]:
    """A question stands above the first of its parts alone."""
    headings, last = [], ""
    for question, part in zip(questions, parts, strict=True):
        last = last if is_unnamed(question) else question
        is_whole = not part or (part in WHOLE_ANSWER and not is_unnamed(question))
        headings.append(question if is_whole else f"{last} {part}")
    return headings


def recognise(cells: pd.DataFrame) -> list[str]:
    """The platforms that the table comes from. People often join two platforms' exports."""
    names = {squashed(str(header)): place for place, header in enumerate(cells.columns)}

    def holds(name: str, pattern: str) -> bool:
        given = cells.iloc[:, names[name]].dropna() if name in names else []
        return len(given) > 0 and pd.Series(given).str.fullmatch(pattern).all()

    otherwise = {
        "Qualtrics": holds("v1", r"R_\w+"),
        "Prolific": "participantid" in names and holds("status", PROLIFIC_STATES),
        "Google Forms": re.fullmatch(PLATFORMS["Google Forms"].own, next(iter(names), "")),
    }
    return [
        platform
        for platform, (signs, _) in PLATFORMS.items()
        if otherwise.get(platform)
        or (signs and all(any(re.fullmatch(sign, name) for name in names) for sign in signs))
    ]


def own_columns(platforms: Iterable[str], headings: list[str], wording: list[str]) -> list[bool]:
    """Which are the platforms' own. Qualtrics' legacy format calls them V1 to V10, or numbers them."""
    patterns = [PLATFORMS[platform].own for platform in platforms]
    is_legacy = "Qualtrics" in platforms and "v1" in map(squashed, headings)
    own = re.compile("|".join([*patterns, PERSONAL, *[r"v([1-9]|10)"] * is_legacy]))
    return [
        bool(patterns and (own.fullmatch(squashed(name)) or re.match("(Timing|Browser Meta Info) ?-", text)))
        for name, text in zip(headings, wording, strict=True)
    ]

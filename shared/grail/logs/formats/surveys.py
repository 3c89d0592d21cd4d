"""What survey tools and recruiting platforms add to the tables that they export."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pandas as pd

from grail.logs.formats.cells import CountRequired, is_unnamed


class Platform(NamedTuple):
    """The headings of a survey tool's export, as patterns in the spelling of `squashed`."""

    signs: tuple[str, ...]  # an export has a heading for three of these, or for both of two
    own: str  # its own columns


TIMESTAMP = "timestamp|zeitstempel|horodateur|marcatemporal|carimbodedatahora|tijdstempel"
PLATFORMS = {
    "Qualtrics": Platform(
        (
            *("responseid", "(start|end)date", "recordeddate", "ipaddress", "durationinseconds"),
            *("distributionchannel", "userlanguage", "responseset", "recipient.*", "locationlatitude"),
        ),
        "(start|end|recorded)date|progress|durationinseconds|finished|response(id|set)|userlanguage|"
        "external(data)?reference|location(latitude|longitude|accuracy)|distributionchannel|"
        "q(recaptcha|relevantid|ballotbox|duplicate|totalduration|terminateflag|url).*|"
        ".*(firstclick|lastclick|pagesubmit|clickcount|npsgroup)",
    ),
    "SurveyMonkey": Platform(
        ("respondentid", "collectorid"),
        r"(respondent|collector)id|(start|end)date|date(created|modified)|custom(data)?\d*",
    ),
    "Prolific": Platform(
        ("participantid", "submissionid|totalapprovals|prolificscore"),
        "submissionid|(started|completed|reviewed|archived|customstudytncsaccepted)at(datetime)?|"
        "(started|completed)datetime|timetaken|(completion|entered)code|(total|num)(approvals|rejections)|"
        "prolificscore|participantid|authenticitycheck.*",
    ),
    "MTurk": Platform(
        ("workerid", "hittypeid|assignmentstatus|worktimeinseconds"),
        "hittypeid|title|description|keywords|reward|maxassignments|requester(annotation|feedback)|"
        "expiration|(creation|accept|submit|autoapproval|approval|rejection)time|.*inseconds|.*approvalrate|"
        "numberofsimilarhits|assignmentstatus|approve|reject|answersurveycode",
    ),
    "Google Forms": Platform((TIMESTAMP, "emailaddress|emailadresse|adresseemail"), TIMESTAMP),
}
# Any of them can pass these on, or ask for them.
PERSONAL = (
    "(recipient)?(email(address)?|(first|last|full|user|sur)?name|ip(address)?|(tele)?phonenumber)|"
    "prolificp?id|(study|session|(mturk)?worker|mturk|assignment|hit)id|emailadresse|adresseemail|nutzername"
)
ASKED = (
    "(whati?s|(please)?(enter|type|write|paste|provide|confirm)(in)?)?"
    f"your(unique)?({PERSONAL})(here|below|optional)?"
)
PROLIFIC_STATES = "APPROVED|AWAITING REVIEW|RETURNED|TIMED.OUT|REJECTED|SCREENED OUT|ACTIVE"
# Headings that a question may have too, and what a platform puts below them.
TOLD_BY_VALUE = {
    "status": rf"0|.*\bIP\b.*|Survey (Preview|Test)|Imported|Offline|Spam|normal|{PROLIFIC_STATES}",
    "(your)?phone": r"[-+(). \d]{7,}",
}
BROWSER_PARTS = ("browser", "version", "operatingsystem", "resolution")  # of one question of Qualtrics
RESPONSE_ID, EMAIL_ADDRESS = r"R_\w+", r"[^@\s]+@[^@\s]+\.[A-Za-z]+"
WHOLE_ANSWER = {"Response", "Open-Ended Response"}  # below a question of SurveyMonkey that has no parts
DISPLAY_ORDER = r".*_do(?:_.*)?"  # the columns in which Qualtrics records its randomisation
TRIAL_RUNS = {"status": ".*(Preview|Test|Spam).*", "distributionchannel": "preview|test"}  # in Qualtrics
TRIAL_CODES = ("1", "2", "8", "9", "12", "17")  # those statuses, in an export of numbers
IMPORT_ID = r"""\{["']ImportId["']"""


def squashed(name: str) -> str:
    """One spelling for `Duration (in seconds)`, and for what R, Stata and SPSS make of it."""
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
    """SurveyMonkey's two header rows as one. A question stands only above the first of its parts."""
    headings, last = [], ""
    for question, part in zip(questions, parts, strict=True):
        last = last if is_unnamed(question) else question
        is_whole = not part or (part in WHOLE_ANSWER and not is_unnamed(question))
        headings.append(question if is_whole else f"{last} {part}")
    return headings


def _mostly(column: pd.Series, pattern: str) -> bool:
    given = column.dropna().head(1000)
    return len(given) > 0 and given.str.fullmatch(pattern).mean() > 0.5


def _holds_addresses(column: pd.Series) -> bool:
    return bool(column.str.contains("@", regex=False).any()) and _mostly(column, EMAIL_ADDRESS)


def recognise(cells: pd.DataFrame) -> list[str]:
    """The platforms that the table comes from. People often join two platforms' exports."""
    names = {squashed(str(header)): column for header, column in cells.items()}

    def holds(heading: str, pattern: str) -> bool:
        return any(re.fullmatch(heading, name) and _mostly(names[name], pattern) for name in names)

    is_capital = any(re.fullmatch(TIMESTAMP, name) and str(names[name].name)[0].isupper() for name in names)
    otherwise = {
        "Qualtrics": holds("responseid|v1", RESPONSE_ID),
        "Prolific": "participantid" in names and holds("status", PROLIFIC_STATES),
        "Google Forms": is_capital and holds(TIMESTAMP, r"[-/.\d]+ \d\d?:\d\d.*"),
    }
    return [
        platform
        for platform, (signs, _) in PLATFORMS.items()
        if otherwise.get(platform)
        or sum(any(re.fullmatch(sign, name) for name in names) for sign in signs) >= min(len(signs), 3)
    ]


def own_columns(
    platforms: Collection[str], headings: list[str], wording: list[str], cells: pd.DataFrame
) -> list[bool]:
    """Whether each column is a platform's own or, in any table, holds e-mail addresses."""
    names, columns = list(map(squashed, headings)), [column for _, column in cells.items()]
    own = [*(PLATFORMS[platform].own for platform in platforms), PERSONAL, ASKED]
    if "v1" in names and _mostly(columns[names.index("v1")], RESPONSE_ID):  # Qualtrics' legacy format
        own.append("v([1-9]|10)")
    for stem in (name.removesuffix("browser") for name in names if name.endswith("browser")):
        if set(parts := [stem + part for part in BROWSER_PARTS]) <= set(names):
            own += parts

    def is_own(name: str, text: str, column: pd.Series) -> bool:
        return bool(
            re.fullmatch("|".join(own), name)
            or re.fullmatch(ASKED, squashed(text))
            or re.match("(Timing|Browser Meta Info) ?-", text)
            or any(re.fullmatch(key, name) and _mostly(column, held) for key, held in TOLD_BY_VALUE.items())
        )

    return [
        _holds_addresses(column) or (bool(platforms) and is_own(name, text, column))
        for name, text, column in zip(names, wording, columns, strict=True)
    ]

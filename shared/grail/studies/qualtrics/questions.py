"""Each kind of Qualtrics question as one or more of a study's `[[questions]]`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic

from grail.core.errors import InputError
from grail.core.limits import MOST_NUMBERS, MOST_TEXT_CHARACTERS
from grail.core.settings import faults_in
from grail.core.text import column_name
from grail.logs.formats.surveys import ASKED, squashed
from grail.studies.expressions import number
from grail.studies.qualtrics.logic import Option, Scope, Variable
from grail.studies.qualtrics.options import (
    ENDS,
    anchors,
    answers_key,
    conditions_of,
    listed_in,
    logic_of,
    options_of,
    order_of,
    scale_of,
)
from grail.studies.qualtrics.qsf import MISSHAPEN, Json, entries, is_on, numbered, plain
from grail.studies.questions import AnyQuestion, StudyQuestion

NOT_ASKED = {"Timing": "its timer", "Meta": "its record of the browser", "Captcha": "its captcha"}
SEVERAL = ("MAVR", "MAHR", "MACOL", "MSB", "MultipleAnswer")
BOXES = ("TE", "CS", "RO")  # a matrix that has a box in each cell
MOST_DECIMALS = 6
NO_TEXT = "Please answer."
REPLY_TOKENS = {"ML": 96, "ESTB": 192}  # by the size of the box
QUESTION = pydantic.TypeAdapter[StudyQuestion](AnyQuestion)


class Unsupported(Exception):
    """A question that no type of a study can stand for."""


@dataclass
class Translator:
    """Translates questions as the flow meets them, and tells its `scope` of their variables."""

    scope: Scope
    questions: Mapping[str, Json]  # those that the flow holds, in its order
    decimals: Mapping[str, int]  # of the real answers that are numbers, by import id or else by heading
    sections: dict[str, Json] = field(default_factory=dict)  # by name
    items: dict[str, list[str]] = field(default_factory=dict)  # the names of each question's sections
    shuffled_rows: dict[str, tuple[str, list[str]]] = field(default_factory=dict)  # question and row ids

    def __post_init__(self) -> None:
        self._names = {key: self.scope.name(tag_of(question)) for key, question in self.questions.items()}

    def translate(self, key: str) -> list[str]:
        """What cannot be asked leaves its text as a page, since later questions may lean on it."""
        if key in self.items:
            return self.items[key]
        question, scope, name = self.questions[key], self.scope, self._names[key]
        scope.place, self.items[key] = tag_of(question), []
        if question.get("QuestionType") in NOT_ASKED:
            scope.omit(NOT_ASKED[question["QuestionType"]], is_material=False)
            return []
        if _is_personal(question):
            scope.omit("the whole question, which asks for a name, an address or an id", is_material=False)
            return []
        self._note_losses(question)
        shown = scope.condition(logic) if (logic := logic_of(question)) else None
        text, known = scope.template(question.get("QuestionText")), dict(scope.variables)
        text = f"{text} [picture]".strip() if question.get("Graphics") else text
        if len(text) > MOST_TEXT_CHARACTERS // 2:  # which leaves room for its rows, and for piped text
            text = text[: MOST_TEXT_CHARACTERS // 2].rpartition(" ")[0]
            scope.omit(f"its text past the first {MOST_TEXT_CHARACTERS // 2:,} characters")
        try:
            sections = list(map(_without_blanks, self._sections(key, question, name, text)))
            with faults_in("the question, which a study cannot ask"):
                made = [QUESTION.validate_python(section) for section in sections]
        except (Unsupported, ValueError, *MISSHAPEN) as error:
            is_told = isinstance(error, Unsupported | InputError)
            scope.omit(str(error) if is_told else f"its answer, since it is not as expected ({error!r})")
            scope.variables, sections = known, self._page(key, name, text)
            made = [QUESTION.validate_python(section) for section in sections]
        for section, one in zip(sections, made, strict=True):
            if conditions := [each for each in (shown, section.get("show_if")) if each]:
                section["show_if"] = (
                    conditions[0] if len(conditions) == 1 else "({}) and ({})".format(*conditions)
                )
            self.sections[one.name] = section
            scope.available.update(part.name for part in [one, *one.parts])
            self.items[key].append(one.name)
        scope.earlier[key] = question
        return self.items[key]

    def _note_losses(self, question: Json) -> None:
        script = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", str(question.get("QuestionJS") or ""))
        options = [*entries(question.get("Choices")).values(), *entries(question.get("Answers")).values()]
        has_boxes = question.get("QuestionType") != "TE" and any(
            is_on(entries(one).get("TextEntry")) for one in options
        )
        for what, is_lost, is_material in (
            ("a script", re.sub(r"Qualtrics\.SurveyEngine\.\w+|function|\W", "", script), True),
            ("a picture or a file", question.get("Graphics") or question.get("Files"), True),
            ("its preselected answer", entries(question.get("DefaultChoices")), True),
            ("the box for words beside an option", has_boxes, False),
            ("its custom validation", _validation(question).get("Type") == "CustomValidation", False),
        ):
            if is_lost:
                self.scope.omit(what, is_material=is_material)

    def _note_option_logic(self, question: Json, kind: str = "Choices") -> None:
        if conditions_of(self.scope, question, kind):
            self.scope.omit("the logic by which its options are shown: all are shown")

    def _sections(self, key: str, question: Json, name: str, text: str) -> list[Json]:
        kind, selector = question.get("QuestionType"), question.get("Selector")
        if kind == "DB":
            return self._page(key, name, text)
        text = (text or NO_TEXT) + (anchors(self.scope, question) if kind in ("MC", "Matrix") else "")
        asked = _Asked(key, question, name, tag_of(question), text)
        if kind == "MC":
            return self._choice(asked, options_of(self.scope, question, "Choices"), selector in SEVERAL)
        if kind == "TE" and selector != "FORM":
            return [self._typed(asked, _validation(question))]
        if kind == "RO":
            return self._ranking(asked)
        rules = _validation(question)
        if kind == "CS" and number(rules.get("ChoiceTotal")) and rules.get("Type") != "None":
            return self._allocation(asked)
        if kind in ("TE", "CS", "Slider") or (kind == "Matrix" and selector in ("Likert", "Bipolar", *BOXES)):
            return self._rows(asked)
        if kind == "SBS":
            sections = []
            for place, column in entries(question.get("AdditionalQuestions")).items():
                own = (
                    {
                        "Choices": question.get("Choices"),
                        "ChoiceOrder": question.get("ChoiceOrder"),
                    }
                    | {part: one for part, one in column.items() if one}
                    | {"QuestionType": "Matrix"}
                )
                lead = f"{asked.text}\n{self.scope.template(column.get('QuestionText'))}".strip()
                tag = f"{asked.tag}#{place}"
                sections += self._rows(_Asked(f"{key}#{place}", own, self.scope.name(tag), tag, lead))
            return sections
        raise Unsupported(f"its answer, since a study has no question of the kind {kind} ({selector})")

    def _page(self, key: str, name: str, text: str) -> list[Json]:
        if text:
            self.scope.wholes[key] = Variable(name)
        return [{"name": name, "type": "page", "text": text}] if text else []

    def _choice(self, asked: "_Asked", options: dict[str, Option], is_several: bool) -> list[Json]:
        question, labels = asked.question, [one.label for one in options.values()]
        is_row = answers_key(question) == "Answers"
        if len(options) == 1:  # such as "I agree", which everyone who went on has ticked
            self.scope.omit("its one option: it is shown as a page", is_material=False)
            return self._page(asked.key, asked.name, f"{asked.text}\n{labels[0]}")
        self._note_option_logic(question, answers_key(question))
        section = asked.section(**({} if is_row else order_of(self.scope, question, options)))
        if not is_several:
            self.scope.variables[asked.key] = Variable(asked.name, options, headings=(asked.tag,))
            return [
                section | scale_of(question, options, is_row or question.get("Selector") in ("SAHR", "NPS"))
            ]
        parts = {key: self.scope.name(f"{asked.tag}_{one.code}") for key, one in options.items()}
        self.scope.variables[asked.key] = Variable(asked.name, options, parts, headings=(asked.tag,))
        listed, rules = (
            listed_in(self.scope, question, answers_key(question)),
            _validation(question),
        )
        least, most = (int(number(rules.get(key)) or 0) for key in ("MinChoices", "MaxChoices"))
        is_limited = rules.get("Type") in ("MinChoices", "ChoiceRange")
        section.pop("flip", None)
        return [
            section
            | {
                "type": "tick_all",
                "options": dict(zip(parts.values(), labels, strict=True)),
                "exclusive": [parts[key] for key in options if is_on(listed[key].get("ExclusiveAnswer"))],
                "at_least": (least if is_limited else 0) or int(rules.get("ForceResponse") == "ON") or None,
                "at_most": most if most and rules.get("Type") == "ChoiceRange" else None,
            }
        ]

    def _typed(self, asked: "_Asked", rules: Json) -> Json:
        """A box for words, or for a number where the survey or the answers say that it holds one."""
        is_number = "ValidNumber" in (rules.get("ContentType"), rules.get("TextEntryValidation"))
        is_number = is_number and rules.get("Type", "ContentType") == "ContentType"
        is_code = rules.get("Type") == "ContentType" and rules.get("ContentType") != "ValidNumber"  # a ZIP
        if not is_number and (is_code or self._seen(asked.key, asked.tag) is None):
            self.scope.variables[asked.key] = Variable(asked.name, is_typed=True, headings=(asked.tag,))
            return asked.section(
                type="free_text", max_tokens=REPLY_TOKENS.get(asked.question.get("Selector", ""))
            )
        limits = entries(rules.get("ValidNumber")) if is_number else {}
        low, high, decimals = (number(limits.get(key)) for key in ("Min", "Max", "NumDecimals"))
        known = [one for one in (decimals, self._seen(asked.key, asked.tag)) if one is not None]
        is_whole = not (low or 0) % 1 and not (high or 0) % 1
        decimals = min(int(max(known)), MOST_DECIMALS) if known and is_whole else 2
        return self._number(asked, {"min": low, "max": high, "decimals": decimals})

    def _seen(self, key: str, tag: str) -> int | None:
        """How many decimals its real answers have, if they are numbers."""
        return self.decimals.get(key, self.decimals.get(column_name(tag)))

    def _seen_in(self, asked: "_Asked") -> int:
        rows = entries(asked.question.get("Choices"))
        return max((self._seen(f"{asked.key}_{key}", f"{asked.tag}_{key}") or 0 for key in rows), default=0)

    def _number(self, asked: "_Asked", scale: Json) -> Json:
        low, high = scale["min"], scale["max"]
        ends = (-math.inf if low is None else low, math.inf if high is None else high)
        self.scope.variables[asked.key] = Variable(asked.name, headings=(asked.tag,), ends=ends)
        if ends[1] - ends[0] < MOST_NUMBERS and not scale["decimals"] and not (ends[0] % 1 or ends[1] % 1):
            return asked.section(**scale | {"min": int(low), "max": int(high), "decimals": None})
        return asked.section(type="open_number", **scale)

    def _rows(self, asked: "_Asked") -> list[Json]:
        """A matrix where its rows are alike and always shown, and otherwise a question for each row."""
        question, conditions = asked.question, conditions_of(self.scope, asked.question)
        rows, sections = options_of(self.scope, question, "Choices"), []
        columns, listed = (
            options_of(self.scope, question, "Answers"),
            listed_in(self.scope, question, "Choices"),
        )
        selector, kind = question.get("Selector"), question.get("QuestionType")
        is_slider = kind == "Slider" or (kind == "CS" and selector in ("HSLIDER", "HBAR"))
        if kind == "Matrix" and selector in ("CS", "RO"):
            self.scope.omit("the rule that its numbers add up, or that no rank is given twice")
        scale, tags, labels = (
            self._slider(question, self._seen_in(asked)) if is_slider else {},
            entries(question.get("ChoiceDataExportTags")),
            {},
        )
        for key, row in rows.items():
            tag = str(tags.get(key) or f"{asked.tag}_{key}")
            label = row.label if plain(listed[key].get("Display"))[0] else ""
            if selector == "Bipolar" and ":" in label:
                label = ENDS.format(*map(str.strip, label.split(":", 1)))
            one = _Asked(
                f"{asked.key}_{key}", question, self.scope.name(tag), tag, f"{asked.text}\n{label}".strip()
            )
            if kind == "Matrix" and selector in BOXES:
                rules = _validation(question) if selector == "TE" else {"ContentType": "ValidNumber"}
                own = [self._typed(one.inside(self.scope, *cell), rules) for cell in columns.items()]
            elif is_slider or kind == "CS":
                own = [self._number(one, scale or {"min": 0, "max": None, "decimals": 2})]
            elif selector == "FORM":
                own = [self._typed(one, listed[key])]
            else:
                own = self._choice(one, columns, question.get("SubSelector") in SEVERAL)
            sections += [section | {"show_if": conditions.get(key)} for section in own]
            labels[one.name] = label
        if not sections:
            raise Unsupported("its answer, since it has no rows")
        self.scope.wholes[asked.key] = Variable(str(sections[0]["name"]))
        order = order_of(self.scope, question, rows)
        is_alike = is_slider or sections[0].get("type") in ("scale", "choice")
        if conditions or len(sections) == 1 or not is_alike or not all(labels.values()):
            if order:
                self.scope.omit("the random order of its rows", is_material=False)
            return sections
        self.scope.wholes[asked.key] = Variable(asked.name)
        if order.get("shuffle"):
            self.shuffled_rows[asked.name] = (asked.key, list(rows))
            order["fixed"] = [
                name for name, row in zip(labels, rows.values(), strict=True) if row.label in order["fixed"]
            ]
        shared = {key: value for key, value in sections[0].items() if key not in ("name", "text", "type")}
        unordered = {"ordered": False} if sections[0].get("type") == "choice" else {}
        return [
            asked.section(
                type="matrix",
                rows=labels,
                **shared,
                **unordered,
                **({} if is_slider and "flip" in order else order),
            )
        ]

    def _slider(self, question: Json, decimals: int) -> Json:
        settings = entries(question.get("Configuration"))
        low, high = number(settings.get("CSSliderMin")) or 0, number(settings.get("CSSliderMax"))
        decimals = max(int(number(settings.get("NumDecimals")) or 0), decimals)
        if question.get("Selector") == "STAR":
            low, high = 0, number(settings.get("StarCount")) or high or 5
        scale: Json = {"min": low, "max": 100 if high is None else high, "decimals": decimals}
        labels = [
            self.scope.template(entries(one).get("Display")) for one in numbered(question.get("Labels"))
        ]
        if len(labels) > 1 and labels[0] and labels[-1]:
            scale |= {"low": " ".join(labels[0].split()), "high": " ".join(labels[-1].split())}
            labels = labels[1:-1]
        if is_on(settings.get("NotApplicable")):
            self.scope.omit("the box for 'not applicable' beside its slider", is_material=False)
        if any(labels):
            self.scope.omit("the labels between the ends of its slider", is_material=False)
        return scale

    def _ranking(self, asked: "_Asked") -> list[Json]:
        options = options_of(self.scope, asked.question, "Choices")
        self._note_option_logic(asked.question)
        name = asked.name
        if any(f"{name}_{place}" in self.scope.taken for place in range(1, len(options) + 1)):
            name = self.scope.name(f"{name}_ranking")
        places = tuple(self.scope.name(f"{name}_{place}") for place in range(1, len(options) + 1))
        self.scope.wholes[asked.key] = Variable(name)
        for key, one in options.items():
            headings, ends = (f"{asked.tag}_{key}",), (1, len(options))
            self.scope.variables[f"{asked.key}_{key}"] = Variable(
                name, headings=headings, ends=ends, ranked=(one.label, places)
            )
        order = order_of(self.scope, asked.question, options)
        labels = [one.label for one in options.values()]
        return [
            replace(asked, name=name).section(
                type="ranking", options=labels, shuffle="shuffle" in order, fixed=order.get("fixed")
            )
        ]

    def _allocation(self, asked: "_Asked") -> list[Json]:
        options, total = (
            options_of(self.scope, asked.question, "Choices"),
            number(_validation(asked.question)["ChoiceTotal"]),
        )
        self._note_option_logic(asked.question)
        parts = {}
        for key, one in options.items():
            parts[name := self.scope.name(tag := f"{asked.tag}_{key}")] = one.label
            self.scope.variables[f"{asked.key}_{key}"] = Variable(name, headings=(tag,), ends=(0, total or 0))
        self.scope.wholes[asked.key] = Variable(asked.name)
        order = {
            key: value
            for key, value in order_of(self.scope, asked.question, options).items()
            if key != "flip"
        }
        decimals = self._seen_in(asked) or None
        return [asked.section(type="allocation", options=parts, total=total, decimals=decimals, **order)]


@dataclass(frozen=True)
class _Asked:
    """A question, or a row or cell of one, on its way to a section."""

    key: str  # its import id
    question: Json
    name: str
    tag: str  # its heading in an export
    text: str

    def section(self, **settings: Any) -> Json:
        return {"name": self.name, "text": self.text, **settings}

    def inside(self, scope: Scope, key: str, column: Option) -> "_Asked":
        tag = f"{self.tag}_{key}"
        return _Asked(
            f"{self.key}_{key}", self.question, scope.name(tag), tag, f"{self.text}\n{column.label}"
        )


def tag_of(question: Json) -> str:
    return " ".join(str(question.get("DataExportTag") or question["QuestionID"]).split())


def _without_blanks(section: Json) -> Json:
    return {key: value for key, value in section.items() if value not in (None, "", [])}


def _validation(question: Json) -> Json:
    return entries(entries(question.get("Validation")).get("Settings"))


def _is_personal(question: Json) -> bool:
    text = squashed(plain(question.get("QuestionText"))[0][:200])
    is_contact = (
        _validation(question).get("ContentType") in ("ValidEmail", "ValidUSPhone")
        and _validation(question).get("Type") == "ContentType"
    )
    return question.get("QuestionType") == "TE" and bool(
        re.match(ASKED, text) or is_contact or question.get("Selector") == "PW"
    )

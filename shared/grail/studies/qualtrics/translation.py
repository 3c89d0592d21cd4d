"""A survey's flow as a study's: randomisers, branches and embedded data."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from grail.core.errors import InputError
from grail.core.text import first_few
from grail.studies.expressions import number
from grail.studies.qualtrics.blocks import Blocks, Randomised, are_levels
from grail.studies.qualtrics.logic import Omission, Scope, terms_of
from grail.studies.qualtrics.qsf import Json, Survey, children, entries, plain
from grail.studies.qualtrics.questions import Translator, tag_of
from grail.studies.study import Study

RANDOM_NUMBER = r"\$\{rand://int/(-?\d{1,12}):(-?\d{1,12})\}"
MOST_ARMS, MOST_NAMED = 50, 12
PASSED_THROUGH = ("Group", "Authenticator", "TableOfContents")  # their contents play in order


@dataclass
class Translation(Blocks):
    """A survey as a study file's settings, with what it takes to read the survey's export."""

    flow: list[str] = field(default_factory=list)
    defaults: str = ""  # the block that leaves embedded data blank at first
    joined: dict[str, list[str]] = field(default_factory=dict)  # copies of a question, by their joint name
    _unsure: set[str] = field(default_factory=set)  # ids of the questions under a branch whose logic is lost
    _conditions: dict[frozenset[str], str] = field(default_factory=dict)  # by their levels

    @classmethod
    def of(cls, survey: Survey, traits: Collection[str], decimals: Mapping[str, int]) -> "Translation":
        """`decimals` is as an `Export` has it, if there is one."""
        assigned = {one["Field"] for element in survey.elements() for one in _assignments(element)}
        scope = Scope(assigned, traits)
        scope.taken.update(traits)
        ids = [one["QuestionID"] for element in survey.elements() for one in survey.questions_in(element)]
        questions = {one: survey.questions[one] for one in ids}
        self = cls(survey, scope, Translator(scope, questions, decimals))
        items, _ = self._sequence(survey.flow)
        self.flow = [*self._from_outside(), *items]
        for name, (source, rows) in self.translator.shuffled_rows.items():
            self.randomised[name] = Randomised(source, [[row] for row in rows])
        scope.place = "the survey"
        if "<script" in f"{survey.options.get('Header')}{survey.options.get('Footer')}".lower():
            scope.omit("a script in its header or footer")
        if unused := len(survey.questions) - len(self.translator.items):
            scope.omit(f"{unused:,} questions that are in the trash, or outside the flow", is_material=False)
        return self

    @property
    def settings(self) -> Json:
        used = [name for name in self.scope.fields.values() if name in self.scope.traits]
        settings = {
            "title": self.survey.title,
            "memory": True,
            "cautions": _cautions(self.scope.omissions),
            "flow": self.flow,
            "traits": {name: [] for name in used},
            "joined": self.joined,
            "blocks": self.blocks,
            "questions": list(self.translator.sections.values()),
        }
        return {key: value for key, value in settings.items() if value}

    def study(self, source: str) -> Study:
        if not self.translator.scope.variables:
            listed = "; ".join(f"{one.place}: {one.what}" for one in self.scope.omissions[:MOST_NAMED])
            raise InputError(f"{source} has no question that a study can ask. Not carried over: {listed}.")
        return Study.parse(self.settings, f"The study made from {source}")

    @property
    def incomplete(self) -> set[str]:
        """The questions and embedded data that real people may have met otherwise than the study has it."""
        places = {one.place for one in self.scope.omissions if one.is_material}
        lossy = {key for key, one in self.translator.questions.items() if tag_of(one) in places}
        outside = {
            self.scope.fields[one] for one in self.scope.blank_at_first.difference(self.scope.assigned)
        }
        return outside.union(*(self.translator.items.get(key, ()) for key in lossy | self._unsure))

    def named(self, copies: Sequence[list[str]]) -> dict[str, list[str]]:
        """Each set of copies, under a free name."""
        wishes = (f"{one[0][:25]}_or_{one[1][:25] if len(one) == 2 else 'others'}" for one in copies)
        return dict(zip(map(self.scope.name, wishes), copies, strict=True))

    @cached_property
    def _read(self) -> set[str]:
        """The embedded data that logic or piped text uses."""
        text = json.dumps([self.survey.flow, self.translator.questions], ensure_ascii=False)
        return set(re.findall(r'(?:"LeftOperand": "|e://Field/)([^"}]*)', text))

    def _sequence(self, elements: Sequence[Json]) -> tuple[list[str], bool]:
        """The items for these elements, and whether the survey ends after them."""
        items: list[str] = []
        for element in elements:
            if element.get("Type") == "EndSurvey":
                return items, True
            items += self._element(element)
        return items, False

    def _element(self, element: Json) -> list[str]:
        kind, flow_id = str(element.get("Type")), str(element.get("FlowID", "flow"))
        self.scope.place = f"{kind} {flow_id} of the flow"
        if element.get("ID") in self.survey.blocks:
            return list(filter(None, [self._questions(element)]))
        if kind == "EmbeddedData":
            return self._embedded(element, flow_id)
        if kind in ("BlockRandomizer", "Randomizer"):
            return self._randomiser(element, flow_id)
        if kind == "Branch":
            return self._branch(element, flow_id)
        if kind == "EndSurvey":
            return [self._block(f"end_{flow_id}", end=True)]
        if kind != "Group":
            what = "a call to a web service" if kind == "WebService" else "what this element does"
            self.scope.omit(what, is_material=kind not in PASSED_THROUGH)
        items, ends = self._sequence(children(element))
        return (
            [self._block(element.get("Description") or flow_id, items=items, end=ends)]
            if items or ends
            else []
        )

    def _ids_in(self, element: Json) -> list[str]:
        inside = self.survey.elements([element])
        return [one["QuestionID"] for each in inside for one in self.survey.questions_in(each)]

    def _branch(self, element: Json, flow_id: str) -> list[str]:
        logic = entries(element.get("BranchLogic"))
        asked = [self.survey.questions[key] for key in self._ids_in(element)]
        screens = any(one.get("Type") == "EndSurvey" for one in children(element))
        if (
            screens
            and all(one.get("QuestionType") == "DB" for one in asked)
            and self._is_let_pass(terms_of(logic))
        ):
            return []
        lost, condition = len(self.scope.omissions), self.scope.condition(logic)
        if len(self.scope.omissions) > lost:
            self._unsure.update(self._ids_in(element))
        items, ends = self._sequence(children(element))
        return (
            [self._block(f"branch_{flow_id}", show_if=condition, items=items, end=ends)]
            if items or ends
            else []
        )

    def _randomiser(self, element: Json, flow_id: str) -> list[str]:
        arms, before, after = children(element), set(self.scope.available), set[str]()
        count = min(int(number(element.get("SubSet")) or len(arms)), len(arms))
        items = []
        for arm in arms:
            self.scope.available = set(before) if count == 1 else self.scope.available
            own = self._element(arm)
            items.append(own[0] if len(own) == 1 else self._block(str(arm.get("FlowID", "arm")), items=own))
            after |= self.scope.available
        self.scope.available = before | after
        titles = [self._title(arm) for arm in arms]
        settings: Json = {"pick": count * (count < len(arms)), "shuffle": count > 1}
        values = list(map(_constants, arms))
        if count == 1 < len(arms):
            settings |= self._arms(arms, values, titles, flow_id)
        name = self._block(f"randomiser_{flow_id}", items=items, **settings)
        keys = [[str(arm.get("FlowID")), title] for arm, title in zip(arms, titles, strict=True)]
        self.randomised[name] = Randomised(flow_id, keys, values, list(map(self._ids_in, arms)))
        return [name]

    def _arms(self, arms: list[Json], values: list[dict[str, str]], titles: list[str], flow_id: str) -> Json:
        """The condition is the embedded data that tells the arms apart, or else is named after them."""
        # An arm that is there twice, to be drawn more often, is one level.
        kinds = [
            values.index(own) if all(one.get("Type") == "EmbeddedData" for one in arms) else place
            for place, own in enumerate(values)
        ]

        def tells_apart(texts: list[str]) -> bool:
            return len(set(kinds)) > 1 and are_levels([texts[place] for place in set(kinds)])

        given = {name: [one.get(name, "") for one in values] for name in values[0]}
        if fields := {name: own for name, own in given.items() if tells_apart(own)}:
            # One that steers the survey comes first, since nothing shows that a mere label is right.
            embedded = min(
                fields, key=lambda name: (name not in self._read, number(fields[name][0]) is not None)
            )
            return {"condition": self.scope.field_name(embedded), "levels": fields[embedded]}
        crossed = {name: own for name, own in given.items() if len(set(own)) > 1 and are_levels([*{*own}])}
        cells = [", ".join(own[place] for own in crossed.values()) for place in range(len(arms))]
        if tells_apart(cells):  # as in a factorial design
            return {"condition": self.scope.name("_by_".join(crossed), is_condition=True), "levels": cells}
        levels = titles if are_levels(titles) else [str(arm.get("FlowID", at)) for at, arm in enumerate(arms)]
        # The same arms in two places are one condition.
        if (key := frozenset(levels)) not in self._conditions:
            words = [re.findall(r"[^\W\d_]{3,}", level.lower()) for level in levels]
            shared = [word for word in words[0] if all(word in own for own in words)]
            is_telling = 0 < len(shared) < min(map(len, words))
            wish = "_".join([*shared, "arm"]) if is_telling else flow_id
            self._conditions[key] = self.scope.name(wish, is_condition=True)
        return {"condition": self._conditions[key], "levels": levels}

    def _embedded(self, element: Json, flow_id: str) -> list[str]:
        items: list[str] = []
        for one in _assignments(element):
            name, value = self.scope.field_name(one["Field"]), str(one["Value"]).strip()
            drawn = re.fullmatch(RANDOM_NUMBER, value)
            if drawn and 0 < int(drawn[2]) - int(drawn[1]) < MOST_ARMS:
                items.append(self._drawn(name, [str(at) for at in range(int(drawn[1]), int(drawn[2]) + 1)]))
            elif drawn and int(drawn[1]) <= int(drawn[2]):
                items.append(self._block(f"draw_{name}", draw={name: [int(drawn[1]), int(drawn[2])]}))
            else:
                template = self.scope.template(value)
                items += self._sums()
                if not items or "set" not in self.blocks[items[-1]] or name in self.blocks[items[-1]]["set"]:
                    items.append(self._block(f"set_{flow_id}"))
                self.blocks[items[-1]].setdefault("set", {})[name] = template
            self.scope.available.add(name)
        return items

    def _drawn(self, name: str, levels: list[str]) -> str:
        arms = [self._block(f"{name}_is_{level}", set={name: level}) for level in levels]
        return self._block(f"draw_{name}", items=arms, pick=1, condition=name, levels=levels)

    def _from_outside(self) -> list[str]:
        """Gives a value to embedded data that is read before the flow sets it, as one from a link is."""
        items, blank = [], {}
        for embedded in sorted(self.scope.blank_at_first):
            name, levels = self.scope.fields[embedded], list(self.scope.compared[embedded])
            self.scope.place = f"the embedded data '{embedded}'"
            source = "its value, which comes from a link, a list or a script"
            if embedded not in self.scope.assigned and 1 < len(levels) <= MOST_ARMS and are_levels(levels):
                self.scope.omit(f"{source}: it is drawn at random from {', '.join(levels)}")
                items.append(self._drawn(name, levels))
                continue
            if embedded not in self.scope.assigned:
                self.scope.omit(f"{source}: it is left blank")
            blank[name] = ""
        self.defaults = self._block("blank_at_first", set=blank) if blank else ""
        return [self.defaults] * bool(blank) + items


def _assignments(element: Json) -> list[Json]:
    listed = map(entries, entries(element.get("EmbeddedData")).values())
    return [
        one
        for one in listed
        if one.get("Field") and one.get("Type") == "Custom" and one.get("Value") is not None
    ]


def _constants(element: Json) -> dict[str, str]:
    """The embedded data that an arm is sure to set, and to the same words for everyone."""
    inside = children(element) if element.get("Type") == "Group" else []
    values = {name: value for one in inside for name, value in _constants(one).items()}
    values |= {one["Field"]: plain(one["Value"])[0] for one in _assignments(element)}
    return {name: value for name, value in values.items() if not re.search(r"\$e?\{", value)}


def _cautions(omissions: Sequence[Omission]) -> list[str]:
    """For the reports of the study's games."""
    places = list(dict.fromkeys(one.place for one in omissions if one.is_material))
    caution = (
        "Simulated people do not meet all that the survey's real participants did, such as its pictures and "
        "scripts. The top of the study file says what is missing from: "
        f"{first_few(places, MOST_NAMED)}."
    )
    return [caution] if places else []

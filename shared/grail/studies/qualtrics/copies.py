"""Finding the questions that are plainly copies of one another, each in its own arms of a randomiser.

A wrong join would give an effect between two different questions, so any doubt leaves them apart. Words
alone cannot tell "a fee" and "a tax" from "too high" and "too low", so such pairs are only suggested.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from grail.core.text import fold
from grail.studies.expressions import Value, evaluate, is_true, names_in
from grail.studies.flow import ROOT, Flow
from grail.studies.joined import scale_of
from grail.studies.qualtrics.options import ENDS
from grail.studies.qualtrics.questions import NO_TEXT
from grail.studies.questions import StudyQuestion
from grail.studies.questions.matrix import Matrix
from grail.studies.templates import fill, placeholders

MOST_CELLS = 256  # combinations of the arms that decide who meets a question
SHARED_WORDS = 0.5  # of the shorter of two vignettes
STORY_WORDS = 30  # in sentences that all copies share. With fewer, what differs may be what is asked.
MARGIN = 0.1  # by which a copy must be more alike than any other question of its arm
ENDS_LEAD = ENDS.partition("{")[0]

Cell = tuple[str, ...]  # a level of each condition
Gates = frozenset[Hashable]  # what else decides whether a person gets to a question


@dataclass(frozen=True, eq=False)
class Candidate:
    """A closed question that only some arms ask."""

    question: StudyQuestion
    cells: frozenset[Cell]
    kind: Hashable  # the same for copies: the scale, the sentences that ask, and who is asked
    vignette: list[str]  # the words of its other sentences
    words: frozenset[str]  # of its text, and of the pages just before it
    earlier: frozenset[str]  # the texts that its arms have shown by then

    def could_copy(self, other: "Candidate") -> bool:
        """The same words in another order are more likely options that have changed places."""
        ours, theirs = set(self.vignette), set(other.vignette)
        is_swapped = self.vignette != other.vignette and sorted(self.vignette) == sorted(other.vignette)
        return not is_swapped and len(ours & theirs) >= SHARED_WORDS * min(len(ours), len(theirs))

    def likeness(self, other: "Candidate") -> float:
        return len(self.words & other.words) / max(len(self.words | other.words), 1)


class Found(NamedTuple):
    plain: list[list[str]]  # each set of copies
    likely: list[list[str]]  # sets that only someone who reads them can call copies
    apart: list[str]  # the other questions that one arm asks while another asks something else


def find_copies(flow: Flow, incomplete: Collection[str]) -> Found:
    """`incomplete` names the questions that lost something, such as a picture, and the values of a link."""
    found = Found([], [], [])
    for conditions, names in _by_conditions(flow).items():
        candidates, kinds = _candidates(flow, conditions, names, incomplete), defaultdict(list)
        for one in candidates:
            kinds[one.kind].append(one)
        matches = {one: _matches(one, kinds[one.kind]) for one in candidates}
        for one, own in matches.items():
            if len(own) > 1 and all(matches[other] == own for other in own) and _are_arms(own):
                if one is own[0]:
                    copies = [other.question.name for other in own]
                    is_plain = set(copies).isdisjoint(incomplete) and _ask_the_same(own)
                    (found.plain if is_plain else found.likely).append(copies)
            elif any(one.cells.isdisjoint(other.cells) for other in candidates):
                found.apart.append(one.question.name)
    return found


def _ask_the_same(copies: Sequence[Candidate]) -> bool:
    """The same words, or the same rows under one story, with options that mean the same in each arm."""
    questions = [one.question for one in copies]
    if len({fold(one.text) for one in questions}) > 1 and not _are_one_story(questions):
        return False
    shown = [one.earlier | {one.question.text} for one in copies]
    own = frozenset.union(*shown) - frozenset.intersection(*shown)
    # An arm's own text that names an option, such as "Plan A", may give it another meaning there.
    names = {re.escape(one) for part in questions[0].parts if not part.points for one in part.values}
    if names and re.search(rf"(?<!\w)(?:{'|'.join(names)})(?!\w)", "\n".join(own)):
        return False
    bags = defaultdict[tuple[str, ...], set[tuple[str, ...]]](set)  # each bag of words, with its orders
    for words in map(_words, own):
        bags[tuple(sorted(words))].add(tuple(words))
    return all(len(orders) == 1 for orders in bags.values())


def _are_one_story(questions: Sequence[StudyQuestion]) -> bool:
    """A matrix asks in its rows, so the text above them may hold a treatment."""
    if not isinstance(questions[0], Matrix) or len(questions[0].parts) < 2:
        return False
    if len({fold(" ".join(_asking(_sentences(one.text)))) for one in questions}) > 1:
        return False
    shared = set.intersection(*(set(map(fold, _sentences(one.text))) for one in questions))
    longest = max(len(_words(one.text)) for one in questions)
    return len(_words(" ".join(shared))) >= max(STORY_WORDS, SHARED_WORDS * longest)


def _matches(one: Candidate, alike: Sequence[Candidate]) -> list[Candidate]:
    """Itself and the most alike of each other arm, in the survey's order. None if an arm has two."""
    arms, found = defaultdict(list), {one}
    for other in alike:
        if other.cells != one.cells and one.could_copy(other):
            arms[other.cells].append(other)
    for rivals in arms.values():
        best, *rest = sorted(rivals, key=one.likeness, reverse=True)
        if rest and one.likeness(best) - one.likeness(rest[0]) < MARGIN:
            return []
        found.add(best)
    return [other for other in alike if other in found]


def _are_arms(copies: Sequence[Candidate]) -> bool:
    """Whether no one meets two of them, and no condition's levels go with those of another."""
    cells = [cell for one in copies for cell in one.cells]
    return len(cells) == len(set(cells)) == math.prod(len(set(own)) for own in zip(*cells, strict=True))


def _by_conditions(flow: Flow) -> dict[tuple[str, ...], list[str]]:
    """The closed questions, by the randomisers that decide who meets them: by nesting, or through logic."""
    deciding, sources = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)

    def visit(name: str, around: set[str]) -> None:
        item = flow.blocks.get(name) or flow.questions[name]
        around = around.union(*(sources[one] for one in names_in(item.show_if or "true")))
        if name in flow.questions:
            return deciding[name].update(around)
        block = flow.blocks[name]
        for variable in block.variables:
            sources[variable] |= around
        if block.arms:
            around.add(condition := block.condition or name)
            sources[condition] |= around
        for inner in block.items:
            visit(inner, around)

    visit(ROOT, set())
    found = defaultdict(list)
    for name, conditions in deciding.items():
        is_closed = any(part.outcomes for part in flow.questions[name].parts)
        if is_closed and 1 < math.prod(len(flow.arms[one]) for one in conditions) <= MOST_CELLS:
            found[tuple(sorted(conditions))].append(name)
    return found


def _candidates(
    flow: Flow, conditions: Sequence[str], names: Sequence[str], unknown: Collection[str]
) -> list[Candidate]:
    cells = itertools.product(*(flow.arms[name] for name in conditions))
    routes = {cell: _Route(flow, dict(zip(conditions, cell, strict=True)), unknown) for cell in cells}
    candidates = []
    for name in names:
        own = {cell: route for cell, route in routes.items() if name in route.gates}
        if 0 < len(own) < len(routes):
            question = flow.questions[name]
            asking, vignette = _asking_and_rest(question)
            gates = frozenset(itertools.chain(*(route.gates[name] for route in own.values())))
            words = frozenset(_words(f"{next(iter(own.values())).pages[name]} {question.text}"))
            kind = scale_of(question), asking, gates
            earlier = frozenset(itertools.chain(*(route.earlier(name) for route in own.values())))
            candidates.append(Candidate(question, frozenset(own), kind, _words(vignette), words, earlier))
    return candidates


def _asking_and_rest(question: StudyQuestion) -> tuple[Hashable, str]:
    """The words that ask, whatever the amounts in them, and the rest, in which a treatment may lie."""
    text, _, ends = question.text.partition(ENDS_LEAD)
    if text.strip() == NO_TEXT and len(question.parts) == 1:
        return question.name, ""  # nothing shows what it asks
    asking = _asking(sentences := _sentences(text))
    masked = (re.sub(r"\d+(?:[.,]\d+)*", "0", fold(one)) for one in asking)
    return (ends, *masked), " ".join(one for one in sentences if one not in asking)


def _sentences(text: str) -> list[str]:
    """Without the line that gives the ends of a scale."""
    text = text.partition(ENDS_LEAD)[0]
    return list(filter(str.strip, re.split(r"(?<=[.?!])\s+|(?<=[\u3002\uff01\uff1f\n])", text)))


def _asking(sentences: Sequence[str]) -> list[str]:
    """The last one with a question mark, and the last one."""
    return [*[one for one in sentences if re.search("[?\uff1f]", one)][-1:], *sentences[-1:]]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", fold(text))


@dataclass
class _Route:
    """The questions that someone in one cell may meet."""

    flow: Flow
    cell: Mapping[str, str]
    unknown: Collection[str]  # variables that are blank in the study, and need not have been for real people
    gates: dict[str, set[Gates]] = field(default_factory=dict)  # by question, for each place that has it
    pages: dict[str, str] = field(default_factory=dict)  # by question, what is shown since the last one

    def __post_init__(self) -> None:
        self._values: dict[str, Value] = {}  # those that the cell decides
        self._exits: set[Hashable] = set()  # skips and ends so far, which may have taken some people away
        self._shown, self._has_ended = "", False
        self._visit(ROOT, frozenset())

    def earlier(self, name: str) -> list[str]:
        return [self.flow.questions[one].text for one in itertools.takewhile(name.__ne__, self.gates)]

    def _visit(self, name: str, gates: Gates) -> None:
        item = self.flow.blocks.get(name) or self.flow.questions[name]
        if item.show_if and not names_in(item.show_if) <= self._values.keys():
            gates |= {item.show_if}
        elif item.show_if and not is_true(evaluate(item.show_if, self._values)):
            return
        if self._has_ended:
            return
        if isinstance(item, StudyQuestion):
            self.gates.setdefault(name, set()).add(gates | self._exits)
            self.pages[name], self._shown = self._shown, "" if item.parts else f"{self._shown} {item.text}"
            self._exits |= {name} if item.skip else set()
            return
        for inner, own in self._items(name, gates | ({name} if item.loop else set())):
            self._visit(inner, own)
        if item.end:
            self._exits.add(gates)
            self._has_ended |= not gates

    def _items(self, name: str, gates: Gates) -> Iterator[tuple[str, Gates]]:
        """Sets the block's variables, and gives the items that the cell may meet."""
        block = self.flow.blocks[name]
        fixed = {key: fill(text, {}) for key, text in block.set.items() if not placeholders([text])}
        fixed = {key: text for key, text in fixed.items() if key not in self.unknown}
        condition = block.condition or name
        level = self.cell.get(condition) if block.arms else None
        for variable in [*block.variables, *[condition] * bool(block.arms)]:
            self._values.pop(variable, None)
        if not gates:
            self._values |= fixed | ({} if level is None else {condition: level})
        arms = dict(zip(block.free, block.arms, strict=False))
        for place, inner in enumerate(block.items):
            if level is None:
                yield inner, gates | ({"picked"} if block.pick and place in block.free else set())
            elif arms.get(place, level) == level:
                yield inner, gates

"""Where a condition may decide who reaches a question, so that its effect there compares unlike people."""

from collections.abc import Iterator
from functools import cache

from grail.studies.expressions import names_in
from grail.studies.flow import END, END_OF_BLOCK, ROOT
from grail.studies.questions import StudyQuestion
from grail.studies.study import Study
from grail.studies.templates import placeholders

Path = tuple[tuple[str, int], ...]  # to an item: each block around it, and the place in that block


class Selection:
    """It goes by what the study's logic allows, and not by what happened, so it errs toward a warning."""

    def __init__(self, study: Study) -> None:
        self._study, self._flow = study, study.paths
        self._places = list(self._walk(ROOT, ()))
        self._paths: dict[str, list[Path]] = {}
        for name, path in self._places:
            self._paths.setdefault(name, []).append(path)
        self._asker = {one.name: whole for whole in study.questions for one in [whole, *whole.parts]}
        self._made_from = self._sources()
        self._exits = list(self._ways_out())
        self._is_moved = cache(self._can_move)

    def of(self, question: StudyQuestion) -> dict[str, list[str]]:
        """For each condition that may decide who reaches it, the answers and traits that it goes through."""
        if question.name in self._study.joined:
            return self._of_copies([self._asker[name] for name in self._study.joined[question.name]])
        names = set[str]()
        for path in self._paths[question.name]:
            names.update(*(self._gate(path[:depth]) for depth in range(1, len(path) + 1)))
            names.update(*(used for start, target, used in self._exits if self._passes(start, target, path)))
        names = self._expanded(names)
        traits = names & self._study.traits.keys()
        answers = {self._asker[name].name for name in names - self._flow.given.keys() if name in self._asker}
        found = {}
        for condition in self._study.levels:
            moved = {one for one in answers if self._is_moved(condition, one)}
            if through := sorted(answers | traits if condition in names else moved):
                found[condition] = through
        return found

    def _of_copies(self, copies: list[StudyQuestion]) -> dict[str, list[str]]:
        """What all the copies go through, such as a consent, selects alike unless the condition moves it."""
        each, found = list(map(self.of, copies)), {}
        for condition in self._study.levels:
            through = [set(own.get(condition, ())) for own in each]
            shared = set.intersection(*through)
            alike = {one for one in shared if one not in self._asker or not self._is_moved(condition, one)}
            if names := set().union(*through) - alike:
                found[condition] = sorted(names)
        return found

    def _walk(self, name: str, path: Path) -> Iterator[tuple[str, Path]]:
        yield name, path
        for place, item in enumerate(self._flow.blocks[name].items if name in self._flow.blocks else ()):
            yield from self._walk(item, (*path, (name, place)))

    def _gate(self, path: Path) -> set[str]:
        """The names that decide whether the item at the end of this path is shown."""
        name = self._flow.blocks[path[-1][0]].items[path[-1][1]]
        item = self._flow.blocks.get(name) or self._flow.questions[name]
        return self._with_arms(set(names_in(item.show_if)), path) if item.show_if else set()

    def _with_arms(self, names: set[str], path: Path) -> set[str]:
        """Logic inside a randomiser's arm applies to that arm alone."""
        blocks = {name: self._flow.blocks[name] for name, _ in path}
        return names | {block.condition or name for name, block in blocks.items() if block.arms}

    def _around(self, path: Path) -> set[str]:
        """The names that decide whether anyone gets as far as this item."""
        return self._with_arms(set().union(*(self._gate(path[: n + 1]) for n in range(len(path)))), path)

    def _ways_out(self) -> Iterator[tuple[Path, str, set[str]]]:
        """Each skip and early end: where it is, where it leads, and the names that decide it."""
        for name, path in self._places:
            if name in self._flow.questions:
                for skip in self._flow.questions[name].skip:
                    yield path, skip.to, self._around(path) | names_in(skip.when or "true")
            elif self._flow.blocks[name].end:
                yield path, END, self._around(path)

    def _passes(self, start: Path, target: str, path: Path) -> bool:
        """Whether a jump from `start` may pass over the item at `path`."""
        if not self._may_precede(start, path):
            return False
        if target == END_OF_BLOCK:
            return path[: len(start) - 1] == start[:-1]
        return target == END or any(self._may_precede(path, end) for end in self._paths[target])

    def _may_precede(self, first: Path, second: Path) -> bool:
        for (name, one), (_, other) in zip(first, second, strict=False):
            if one != other:
                block = self._flow.blocks[name]
                are_free = {one, other} <= set(block.free) if block.shuffle or block.pick else False
                if are_free and block.pick == 1:
                    return False
                return one < other or (block.shuffle and not {one, other}.isdisjoint(block.free))
        return False

    def _sources(self) -> dict[str, set[str]]:
        """What each variable is made from, and what decides whether it is set."""
        sources: dict[str, set[str]] = {}
        for name, path in self._places:
            if block := self._flow.blocks.get(name):
                used = {key: placeholders([text]) for key, text in block.set.items()}
                used |= {key: set(names_in(expression)) for key, expression in block.compute.items()}
                for variable, own in used.items():
                    sources.setdefault(variable, set()).update(own, self._around(path))
        for name, factor in self._study.factors.items():
            sources |= {f"{name}.{place}": {name} for place in factor.places}
        for repetition in self._flow.repetitions:
            for name in repetition.names:
                sources.setdefault(name, set()).update(repetition.levels)
        return sources

    def _expanded(self, names: set[str]) -> set[str]:
        while more := set().union(*(self._made_from.get(name, ()) for name in names)) - names:
            names = names | more
        return names

    def _can_move(self, condition: str, answer: str) -> bool:
        """Whether anything of the condition may have been seen by the time of this question."""
        study = self._study
        if condition not in study.factors:
            return condition in self._flow.conditions_of[answer]
        if study.memory and study.factors[condition].assignment == "within":
            return True
        asked = self._paths[answer]
        used = placeholders([study.instructions, *study.paraphrases])
        for name, path in self._places:
            one = self._flow.questions.get(name)
            if one and (name == answer or any(self._may_precede(path, other) for other in asked)):
                used |= placeholders([one.text, one.instructions or "", *one.paraphrases, *one.templates()])
                used = used.union(self._around(path), *map(names_in, one.expressions()))
        return condition in self._expanded(used)

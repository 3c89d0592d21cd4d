"""Copies of a question in several arms, analysed as one so that the arms can be compared.

Each copy is still asked and recorded under its own name. A joined question exists only in the results.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from grail.core.text import as_spelt_in, fold, spelt_once
from grail.logs.description import Copies
from grail.studies.flow import closest
from grail.studies.origin import Unseen
from grail.studies.questions import StudyQuestion
from grail.studies.questions.choice import Choice
from grail.studies.questions.compound import Compound
from grail.studies.questions.measure import ANSWER

OF_ONE_COPY = {"name", "text", "paraphrases", "instructions", "show_if", "skip", "fixed", "exclusive"}
OF_PARTS = {"type", "options", "rows", "codes", "beside", "decimals", "shuffle", "shuffle_options", "flip"}


def scale_of(question: StudyQuestion) -> Hashable:
    """The same for two questions that have the same rows and answers, in any order."""
    settings = question.model_dump_json(exclude=OF_ONE_COPY | OF_PARTS)
    parts = [
        (label, frozenset(itertools.zip_longest(map(fold, part.values), part.points)))
        for label, part in _labelled_parts(question)
    ]
    return type(question), settings, *parts


def _labelled_parts(question: StudyQuestion) -> list[tuple[str, StudyQuestion]]:
    """In the order of their labels, so that those of two copies pair up."""
    labels = question.labels if isinstance(question, Compound) else {}
    return sorted(
        ((fold(labels.get(part.name, "")), part) for part in question.parts), key=lambda one: one[0]
    )


@dataclass(frozen=True)
class Join:
    """An entry of a study's `[joined]`."""

    name: str
    copies: Sequence[StudyQuestion]
    recodes: Sequence[Mapping[str, str]]  # for each copy, what some of its options count as

    @classmethod
    def of(cls, name: str, listed: Copies, questions: Mapping[str, StudyQuestion]) -> "Join":
        """Refuses a faulty entry with a `ValueError`. `questions` has the parts too."""
        place = f"joined.{name}"
        for copy, recode in listed.items():
            if copy not in questions or not questions[copy].parts or not questions[copy].parts[0].outcomes:
                raise ValueError(
                    f"{place}: there is no closed question named '{copy[:60]}'.{closest(copy, questions)}"
                )
            if any(listed.values()) and not questions[copy].values:
                raise ValueError(f"{place}: '{copy}' has no options of its own to recode.")
            if strangers := [one for one in recode if fold(one) not in map(fold, questions[copy].values)]:
                raise ValueError(f"{place}: '{strangers[0][:60]}' is not an option of '{copy}'.")
        copies = [questions[copy] for copy in listed]
        if not any(listed.values()) and len(set(map(scale_of, copies))) > 1:
            raise ValueError(
                f"{place}: its questions differ in their type, rows or answers. If they are choices, say "
                f'what each option counts as, as in {copies[0].name} = {{ Stay = "green" }}.'
            )
        return cls(name, copies, [{fold(key): one for key, one in own.items()} for own in listed.values()])

    @cached_property
    def question(self) -> StudyQuestion:
        """What the results treat as the question. Recoded copies make a plain choice."""
        first, text = self.copies[0], _shared_ending([one.text for one in self.copies])
        if any(self.recodes):
            pairs = zip(self.copies, self.recodes, strict=True)
            labels = [recode.get(fold(one), one) for copy, recode in pairs for one in copy.values]
            return Choice(name=self.name, text=text, options=list(spelt_once(labels)))
        own = first.model_dump(exclude=OF_ONE_COPY, exclude_defaults=True)
        own = {key: list(one.values()) if isinstance(one, dict) else one for key, one in own.items()}
        return type(first)(**own, name=self.name, text=text)

    def sources(self) -> Iterator[tuple[StudyQuestion, StudyQuestion, Mapping[str, str]]]:
        """Each part of the joined question with each part that it gathers, and that one's recodes."""
        for copy, recode in zip(self.copies, self.recodes, strict=True):
            pairs = zip(_labelled_parts(self.question), _labelled_parts(copy), strict=True)
            yield from ((part, source, recode) for (_, part), (_, source) in pairs)

    def listed(self) -> dict[str, Copies]:
        """As a data set's `[answers.joined]` has it, by part."""
        listed: dict[str, Copies] = {part.name: {} for part in self.question.parts}
        for part, source, recode in self.sources():
            listed[part.name][source.name] = dict(recode)
        return listed

    def decisions(self, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The copies' rows of a table of decisions, as the joined question's."""
        for part, source, recode in self.sources():
            rows = table[table["question"] == source.name]
            spelt = {one: as_spelt_in(part.values, recode.get(fold(one), one)) for one in source.values}
            cells = {f"p_{value}": rows[f"p_{source.values[0]}"] * 0 for value in part.values}
            for one, value in spelt.items():
                cells[f"p_{value}"] += rows[f"p_{one}"]
            yield rows.assign(question=part.name, **cells, **{ANSWER: rows[ANSWER].replace(spelt)})

    def unseen(self, unseen: Sequence[Unseen], table: pd.DataFrame) -> Iterator[Unseen]:
        """A model need know a copy only in the arms that ask it."""
        for part, source, _ in self.sources():
            is_own = table["question"] == source.name
            for one in (one for one in unseen if one["question"] == source.name):
                if one["kind"] != "condition" or table[one["name"]][is_own].eq(one["level"]).any():
                    yield {**one, "question": part.name}


def _shared_ending(texts: Sequence[str]) -> str:
    """The last lines that all the texts have, or else the whole of each."""
    backwards = zip(*(text.split("\n")[::-1] for text in texts), strict=False)
    lines = [same[0] for same in itertools.takewhile(lambda same: len(set(same)) == 1, backwards)]
    if len(set(texts)) > 1 and lines:
        return "… " + "\n".join(lines[::-1])
    return " / ".join(dict.fromkeys(texts))

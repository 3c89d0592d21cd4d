"""Playing a study on a fitted `Respondent`, and finding what of the study it cannot see.

`RespondentSimulator` is the one adapter from presentations to `Answers`. A persona on a language model does
not go through it, since `Answers` has no place for open replies, variants or a critic.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from grail.core import answers as core
from grail.core.answers import DESIGN, Answers, Unknown
from grail.core.errors import InputError
from grail.core.pretrained import digest
from grail.core.randomness import derive_seed
from grail.core.text import column_name, fold
from grail.studies.export import conditions_table, traits_table
from grail.studies.origin import Unseen
from grail.studies.play import Decisions, Participant, Presentation
from grail.studies.prompting import filler
from grail.studies.questions import Decision, StudyQuestion
from grail.studies.study import Study, Variant, wording

Draw = Callable[[Answers, int], tuple[Answers, np.ndarray]]  # a design and a seed, to answers and chances
MOST_NAMED = 8
SHARED = {
    ("trait", "absent"): "Traits that the model was fitted with are missing, and count as unknown",
    ("condition", "absent"): "Conditions that the model was fitted with are missing, and count as unknown",
    ("trait", "unused"): "Traits that change none of the model's answers",
    ("question", "new"): "Questions whose scale or wording is not the one that the model was fitted to",
}


@dataclass(frozen=True)
class RespondentSimulator:
    """A person answers their presentations in the order given, each answer seeing the drawn ones before it.

    A respondent that `reads_text` gets each question in the study's words. Any other gets it by name.
    """

    draw: Draw
    reads_text: bool
    names: Sequence[str]  # of the questions that it was fitted to

    def play(
        self, studies: Mapping[str, Study], presentations: Sequence[Presentation], seed: int
    ) -> list[Decisions]:
        by_variant: dict[Variant, list[int]] = defaultdict(list)
        for place, presentation in enumerate(presentations):
            by_variant[presentation.variant].append(place)
        results: list[Decisions] = [{} for _ in presentations]
        for variant, places in by_variant.items():
            study = studies[variant.study_framing]
            design, rows = self._design(study, [presentations[place] for place in places])
            drawn, chances = self.draw(design, derive_seed(seed, repr(variant)))
            for (place, question), row in zip(itertools.product(places, study.questions), rows, strict=True):
                values, option = question.values, drawn.option[row]
                answer = None if option == core.UNKNOWN else values[option]
                results[place][question.name] = Decision(chances[row, : len(values)], answer)
        return results

    def _design(self, study: Study, presentations: Sequence[Presentation]) -> tuple[Answers, np.ndarray]:
        """Blank answers, and the row of each presentation's each question."""
        refuse_open_questions(study)
        pairs = list(itertools.product(presentations, study.questions))
        by_name = dict(zip((one.name for one in study.questions), as_known(study, self.names), strict=True))
        asked = [_worded(study, *pair) if self.reads_text else by_name[pair[1].name] for pair in pairs]
        table = pd.DataFrame({"person_id": [one.participant.person_id for one, _ in pairs]})
        table = table.assign(question=[one.name for one in asked], answer=None)
        table["step"] = table.groupby("person_id").cumcount() + 1
        people = traits_table({one.participant.person_id: one.participant for one in presentations}.values())
        if not self.reads_text:
            table = table.join(conditions_table(study, pd.DataFrame([one.condition for one, _ in pairs])))
        elif presentations[0].variant.method == "deepbind":
            people["backstory"] = pd.Series(
                {one.participant.person_id: one.participant.backstory for one in presentations}
            )
        design = Answers.of(table, list(dict.fromkeys(asked)), people)
        keys = [pd.MultiIndex.from_frame(each[["person_id", "step"]]) for each in (design.keys(), table)]
        return design, keys[0].get_indexer(keys[1])


def _worded(study: Study, presentation: Presentation, question: StudyQuestion) -> core.Question:
    """The question as this person reads it. Its words decide its name, so that batching changes no draw."""
    variant, filled = presentation.variant, filler(study, presentation)
    year = "" if variant.study_year is None else f"The year is {variant.study_year}."
    instructions = question.instructions or wording(study.instructions, study.paraphrases, variant.paraphrase)
    closed = question.closed(wording(question.text, question.paraphrases, variant.paraphrase), filled)
    text = " ".join(f"{year} {filled(instructions)} {closed.text}".split())
    name = f"{question.name} {digest([text, closed.options])}"
    return replace(closed, name=name, text=text.replace("{", "{{").replace("}", "}}"))


def as_known(study: Study, names: Iterable[str]) -> list[core.Question]:
    """The study's questions, each under the name in `names` that differs from its own in spelling at most."""
    spelt = {column_name(name): name for name in names}
    return [replace(one.closed(one.text, str), name=spelt.get(one.name, one.name)) for one in study.questions]


def refuse_open_questions(study: Study) -> None:
    if spoken := [question.name for question in study.questions if not question.values]:
        raise InputError(
            f"A fitted respondent answers closed questions only, and '{spoken[0]}' is open. Remove it, or "
            "give --model a language model."
        )


def check_scales(study: Study, known: Sequence[core.Question]) -> None:
    """Refuses a question whose scale is not the model's, since its answers would then mean something else."""
    scales = {column_name(question.name): question for question in known}
    for question in study.questions:
        own = scales[question.name]
        theirs, ours = set(map(fold, own.options)), set(map(fold, question.values))
        if own.edges or not (theirs == ours if own.declared else theirs <= ours):
            raise InputError(
                f"The model knows '{question.name}' with the answers {', '.join(own.options)[:300]}, and the "
                "study gives it others. Give it the same, or replay the data set with 'grail game DATA'."
            )


def find_unseen(
    unknown: Callable[[Answers], Sequence[Unknown]],
    study: Study,
    people: Sequence[Participant],
    names: Sequence[str],
) -> tuple[list[Unknown], list[Unseen]]:
    """What a model that goes by names does not know of a study: in all, and for each question and level."""
    conditions = [one | other for one in study.conditions("between") for other in study.conditions("within")]
    questions = as_known(study, names)
    levels = pd.DataFrame([condition for condition in conditions for _ in questions])
    table = conditions_table(study, levels).assign(question=[one.name for one in questions] * len(conditions))
    table, traits = table.assign(person_id=people[0].person_id, answer=None), traits_table(people)
    everyone = traits.index.to_frame(index=False).assign(question=questions[0].name, answer=None)

    def found(rows: pd.DataFrame, kind: str) -> list[Unknown]:
        every = unknown(Answers.of(rows, questions, traits))  # of rows that stand for no time or group
        ignored = DESIGN if kind == "condition" else ()
        return [one for one in every if one["kind"] == kind and one["name"] not in ignored]

    unseen = []
    for question, (name, factor) in itertools.product(questions, study.factors.items()):
        column = conditions_table(study, levels[[name]]).columns[0]
        for level in factor.levels:
            rows = table[(table["question"] == question.name) & (levels[name] == level)]
            if any(one["name"] == column for one in found(rows, "condition")):
                unseen.append(
                    Unseen(kind="condition", question=column_name(question.name), name=name, level=level)
                )
    for name, groups in study.traits.items():
        for group in groups:
            rows = everyone[[person.traits[name] == group for person in people]]
            if len(rows) and any(one["name"] == name for one in found(rows, "trait")):
                unseen += [
                    Unseen(kind="trait", question=one.name, name=name, level=group) for one in study.questions
                ]
    return found(table, "condition") + found(everyone, "trait"), unseen


def unknown_cautions(unknown: Sequence[Unknown], unseen: Sequence[Unseen] = ()) -> list[str]:
    """What the model cannot see, in sentences. What is alike for many names takes one."""
    cautions, shared = [], defaultdict(list)
    for name in dict.fromkeys(one["name"] for one in unseen):
        levels = _named(dict.fromkeys(str(one["level"]) for one in unseen if one["name"] == name))
        questions = _named(dict.fromkeys(str(one["question"]) for one in unseen if one["name"] == name))
        cautions.append(
            f"The model knows nothing of '{name}' at {levels}, for {questions}. No effect or gap that rests "
            "on that is estimated, and like answers there do not show that it makes no difference."
        )
    for one in unknown:
        if (one["kind"], one["cause"]) in SHARED:
            shared[SHARED[one["kind"], one["cause"]]].append(one["name"])
        elif all(one["name"] != other["name"] for other in unseen):
            cautions.append(one["message"])
    return cautions + [f"{lead}: {_named(names)}." for lead, names in shared.items()]


def _named(names: Iterable[str]) -> str:
    listed = [f"'{name[:60]}'" for name in names]
    more = f" and {len(listed) - MOST_NAMED:,} more" if len(listed) > MOST_NAMED else ""
    return ", ".join(listed[:MOST_NAMED]) + more

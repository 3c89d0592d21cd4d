"""A replay as a job: drawing every answer of a data set's design, on a fitted model or a language model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Respondent
from grail.core.errors import InputError
from grail.core.settings import Settings
from grail.core.store import Store
from grail.core.text import quoted
from grail.jobs.answering import fitted_facts, fitted_origin, fitted_to
from grail.jobs.job import warn
from grail.jobs.model import Model
from grail.jobs.recruiting import chosen_methods, people_of
from grail.jobs.resources import Resources
from grail.jobs.spec import JOBS, JobSpec
from grail.lm.interface import ModelFacts
from grail.logs.answers import AnswerSet, load_answers
from grail.logs.reading import Data
from grail.logs.tables import csv_bytes
from grail.personas.bank import read_bank
from grail.personas.categories import MappingSource, read_mapped_pool
from grail.personas.matching import match
from grail.personas.recall import Memory, Recalling, other_answers
from grail.respondents.drawing import draw_answers
from grail.respondents.scales import storable
from grail.studies.export import CHANCES, DECISIONS, chances_table, data_set_files
from grail.studies.fitted import unknown_cautions
from grail.studies.origin import Origin, Unseen
from grail.studies.replay import (
    ReplayRecord,
    decisions_of,
    put_to,
    replay_report,
    replay_results,
    some_people,
    units,
)
from grail.studies.report import NoValidAnswer, model_cautions

ROWS_PER_UNIT = {"names": 50_000, "text": 128}  # by what the model reads


class Replay:
    """A data set's design with every answer blank, and the personas of its people. No language model is open.

    The real answers are dropped here. Only the method `answers` keeps any, in `memory`.
    """

    def __init__(
        self,
        data: Data | Answers,
        fitted: Model | None,
        *,
        method: str | Sequence[str] | None = None,
        pool: Data | None = None,
        personas: str | Path | None = None,
        people: int | None = None,
        mapping: MappingSource = None,
        seed: int,
    ) -> None:
        self.fitted, self.seed, self.cautions = fitted, seed, list[str]()
        self.origin = fitted_origin(fitted) if fitted else Origin()
        self.method, *others = chosen_methods(method, personas, self.origin)
        if others or self.method in ("bio", "portray"):
            raise InputError("A replay takes one method: qa, deepbind or answers.")
        whole = load_answers(data, fitted.respondent.questions if fitted else ())
        listed = None if self.method == "answers" else people_of(pool, None, all_traits=True)
        if listed is None:
            real = whole.subset(some_people(whole, people, seed))
            self.design = self._on_scale(whole, real).blanked()
        else:
            everyone = put_to(self._on_scale(whole, whole), read_mapped_pool(listed, mapping))
            self.design, mapping = everyone.subset(some_people(everyone, people, seed)), None
        ids = list(self.design.people.index)
        self.used: dict[str, bool | None] = fitted_to(fitted, ids) if fitted else dict.fromkeys(ids, False)
        self.memory: Memory | None = None
        self.is_own = False  # whether the memory holds this data set's own answers
        if fitted:
            self._note_unknown(fitted)
        if self.method == "answers":
            self._remember(whole, real, whole if pool is None else load_answers(pool))
        if self.method == "deepbind" and personas:
            self._bind(personas, mapping)

    @cached_property
    def units(self) -> list[np.ndarray]:
        return units(self.design, ROWS_PER_UNIT["text" if self.origin.reads_text else "names"])

    def draw(self, unit: int, respondent: Respondent) -> pd.DataFrame:
        """One unit's decisions, in the order of its rows, with any chances that rest on no drawn answer.

        One draw says little of a person, so `validate` corrects with those chances. A language model would
        take twice as long to give them.
        """
        rows = self.units[unit]
        if self.memory:
            respondent = Recalling(respondent, self.memory, rows if self.is_own else None)
        design = self.design.subset(rows)
        decisions = decisions_of(*draw_answers(respondent, design, self.seed))
        if self.origin.reads_text:
            return decisions
        chances = pd.DataFrame(respondent.probabilities(design, np.arange(len(design))))
        return decisions.join(chances.rename(columns=lambda place: f"chance_{place + 1}"))

    def _on_scale(self, whole: AnswerSet, real: AnswerSet) -> AnswerSet:
        """`real` on scales that tell a model nothing of how people answered, and hold no rare answer."""
        known = {one.name: one for one in self.fitted.respondent.questions} if self.fitted else {}
        if self.fitted:
            if not self.origin.reads_text and known.keys().isdisjoint(one.name for one in whole.questions):
                raise InputError(
                    f"{whole.name} has none of the model's questions: {quoted(known)}. If it lists your "
                    "participants, give it as --pool, and replay a data set that has the questions."
                )
            self.fitted.respondent.check_known([real.questions[place] for place in np.unique(real.question)])
        questions = []
        for place, question in enumerate(whole.questions):
            if (own := known.get(question.name)) and (question.edges or own.edges or not question.declared):
                question = replace(own, text=question.text or own.text)
            elif question.edges and place in real.question:
                raise InputError(
                    f"'{question.name}' has too many numbers for a language model to choose among, and bins "
                    "would tell it how people answered. Leave it out, or replay it on a model fitted to it."
                )
            elif not question.declared and place in real.question:
                if not (kept := storable(whole, place)):
                    raise InputError(
                        f"Too few people answered '{question.name}' to show its scale. Declare it in a "
                        "questions table."
                    )
                question = kept[0]
            questions.append(question)
        return real.on_scales(questions)

    def _note_unknown(self, fitted: Model) -> None:
        unknown = fitted.respondent.unknown(self.design)
        self.cautions += unknown_cautions(unknown)
        unseen = [
            Unseen(kind=one["kind"], name=one["name"], question=None, level=None)
            for one in unknown
            if one["kind"] != "question" and one["cause"] != "absent" and not self.origin.reads_text
        ]
        self.origin = replace(self.origin, unknown=unseen)

    def _remember(self, whole: Answers, real: Answers, pool: Answers) -> None:
        asked = {one.name: one.text for place, one in enumerate(real.questions) if place in real.question}
        self.is_own = pool.fingerprint == whole.fingerprint
        source = real if self.is_own else other_answers(pool, asked)
        self.memory = Memory(source, asked)
        self.used = {person_id: bool(len(self.memory.rows_of(person_id))) for person_id in self.used}
        if not any(self.used.values()):
            raise InputError(f"Nobody in {real.name} has an answer in {pool.name}. Give them the same ids.")
        if lacking := list(self.used.values()).count(False):
            self.cautions.append(
                f"{lacking / len(self.used):.0%} of the people have no real answer to recall."
            )
        names = [source.questions[place].name for place in np.unique(source.question[source.known])]
        self.origin = Origin(real_answers={"questions": names, "fingerprint": pool.fingerprint})

    def _bind(self, personas: str | Path, mapping: MappingSource) -> None:
        bank, people = read_bank(personas), self.design.people
        matching = match([read_mapped_pool(people.reset_index(), mapping)], bank)
        stories = {persona.persona_id: persona.backstory for persona in bank}
        backstory = matching.pairs.set_index("person_id")["persona_id"].map(stories)
        self.design = replace(self.design, people=people.assign(backstory=backstory))
        self.cautions += matching.cautions


class ReplayRequest(Settings):
    model: str
    data_id: str
    people: int | None = None
    seed: int = 0


@JOBS.register("replay")
class ReplaySpec(JobSpec):
    """On a cluster, the model is a fitted one and the method is qa, since no service offers a bare model."""

    description = "Replaying"

    data_id: str  # in one process, of the blank design
    people: int | None = None
    memory_id: str  # of the real answers that are recalled
    method: str
    model: ModelFacts
    warnings: list[str]  # those that are known before any play

    _prepared: Replay | None = None

    @classmethod
    def of(
        cls, resources: Resources, replay: Replay, model_id: str, data_id: str = "", people: int | None = None
    ) -> Self:
        facts = None if replay.fitted else resources.simulator_facts(with_critic=False)
        model = facts.model if facts else fitted_facts(resources.model(model_id))
        warn(warnings := [*replay.cautions, *model_cautions(model, [replay.method], replay.origin)])
        spec = cls(
            data_id=data_id or replay.design.fingerprint,
            people=people,
            memory_id=replay.memory.real.fingerprint if replay.memory else "",
            method=replay.method,
            model=model,
            warnings=warnings,
            model_version=model_id,
            served=facts.served if facts else [],
            seed=replay.seed,
        )
        spec._prepared = replay
        return spec

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        asked = ReplayRequest.parse(request, "The request")
        model_id, data_id = resources.resolve(asked.model, asked.data_id)
        replay = Replay(
            resources.answers(data_id), resources.model(model_id), people=asked.people, seed=asked.seed
        )
        return cls.of(resources, replay, model_id, data_id, asked.people)

    @cached_property
    def _replay(self) -> Replay:
        if self._prepared:
            return self._prepared
        data, fitted = self._resources.answers(self.data_id), self._resources.model(self.model_version)
        return Replay(data, fitted, people=self.people, seed=self.seed)

    def plan(self) -> list[str]:
        return [f"{unit:07d}" for unit in range(len(self._replay.units))]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        return self._replay.draw(int(unit), self._resources.respondent(self.model_version))

    def finish(self, parts: Iterable[pd.DataFrame]) -> ReplayRecord:
        replay, design = self._replay, self._replay.design
        table = pd.concat(parts).set_axis(np.concatenate(replay.units)).sort_index()
        people = design.people.drop(columns="backstory") if self.method == "deepbind" else design.people
        people = people.assign(**design.listed.filter(["weight"]).reindex(people.index))
        chances = table.filter(like="chance_")
        table = table.drop(columns=list(chances))
        drawn = replace(design, people=people).answered(
            np.arange(len(design)), table.pop("option").to_numpy()
        )
        try:
            spent = self._resources.budget.spent
            results = replay_results(
                drawn, table, self.method, self.model, replay.origin, self.warnings, spent, self.seed
            )
        except NoValidAnswer as error:
            self._fail(error)
        warn(results["warnings"][len(self.warnings) :])
        ids = list(replay.used)
        sources = pd.DataFrame({"person_id": ids, "source_id": ids, "used": list(replay.used.values())})
        decisions = pd.concat(
            [drawn.table().drop(columns=["answer", *table], errors="ignore"), table], axis=1
        )
        files = data_set_files(drawn, sources, replay.origin, design.description)
        for name, content in (files | {DECISIONS: csv_bytes(decisions)}).items():
            self._draft.write_bytes(name, content)
        if not chances.empty:
            self._draft.write_table(CHANCES, chances_table(design, chances))
        return results

    def report(self, results: ReplayRecord) -> str:
        return replay_report(results)

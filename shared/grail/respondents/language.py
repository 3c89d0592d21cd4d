"""A language model as a respondent, prompted as it is or fine-tuned on people's answers.

An option's chance is that of its label after the person's transcript. Tuning brings those chances towards a
distribution of answers for each row, which `distillation` gives.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from grail.core.answers import Answers, Unknown
from grail.core.errors import GrailError, InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.pretrained import digest, pretrained_revision
from grail.core.progress import meter, track
from grail.core.randomness import derive_seed
from grail.core.records import batches
from grail.core.store import Store
from grail.core.untrusted import check_weights
from grail.lm.answers import shares
from grail.lm.interface import LanguageModel, prompted_as
from grail.lm.settings import TuningSettings
from grail.respondents.family import RESPONDENTS, RespondentFamily
from grail.respondents.transcripts import BACKSTORY, TRANSCRIPT_FORMAT, Transcripts

if TYPE_CHECKING:
    from grail.lm.tuning import TunableModel
    from grail.respondents.distillation import Step

HISTORY = 4000  # characters of earlier answers in a transcript
LEARNING_RATES = {"lora": 1e-3, "all": 2e-5}
WARMUP = 0.05  # of the steps
CHECKPOINT_STEPS = 20
ROWS_AT_ONCE = 128
SMOOTHING = 0.5  # sampled replies added to each option, so that one never drawn is not called impossible

log = logging.getLogger(__name__)


class LanguageRespondentSettings(TuningSettings):
    model: str = Field(default="HuggingFaceTB/SmolLM2-135M", min_length=1)
    tokens: PositiveInt = 75_000  # the budget of training, which draws people until it is spent
    epochs: PositiveInt = 2  # at most, where the budget covers everyone
    batch_answers: PositiveInt = 4  # at least, in a step
    learning_rate: PositiveFloat | None = None  # unset: by `weights`
    history_characters: PositiveInt = HISTORY


class Training(BaseModel, frozen=True):
    """What a tuned model was trained on. It holds only values that SMALLEST_GROUP people have."""

    transcript_format: int = Field(ge=1, le=TRANSCRIPT_FORMAT)
    history_characters: PositiveInt
    chat: bool
    people: int
    answers: int
    real_weight: float = Field(default=1, ge=0, le=1)  # in a target. The rest is the teacher's.
    questions: dict[str, str]  # each one's text
    traits: dict[str, tuple[str, ...] | None]  # each one's values, or None for numbers
    conditions: dict[str, tuple[str, ...] | None]


@RESPONDENTS.register("language")
@dataclass(frozen=True, eq=False)
class LanguageRespondent(RespondentFamily):
    """`LanguageRespondent(model)` is untuned, on any backend. A `backstory` trait goes before the rest."""

    settings_type = LanguageRespondentSettings
    reads_text = True

    model: LanguageModel
    training: Training | None = None
    tunable: "TunableModel | None" = None  # the weights, if they are in this process

    @classmethod
    def fit(cls, answers: Answers, settings: Any, seed: int, work: Store | None = None) -> Self:
        from grail.lm.tuning import TunableModel  # slow to import, and a served model does without
        from grail.respondents.distillation import plan

        tunable = TunableModel(settings.model, settings, derive_seed(seed, "adapter"))
        shown = without_rare_values(answers)
        steps, real_weight = plan(tunable.model, shown, settings, seed)
        used = pd.concat(step.answers.rows.iloc[step.rows] for step in steps)
        asked = [answers.questions[place] for place in np.unique(used["question"])]
        training = Training(
            transcript_format=TRANSCRIPT_FORMAT,
            history_characters=settings.history_characters,
            chat=tunable.model.is_tuned,
            people=used["person"].nunique(),
            answers=len(used),
            real_weight=real_weight,
            questions={one.name: one.text for one in asked},
            traits=_values(shown.people),
            conditions=_values(shown.conditions),
        )
        log.info(
            "Tuning '%s' on %s answers by %s of the %s people. Raise `tokens` to use more.",
            *(settings.model, f"{training.answers:,}", f"{training.people:,}", f"{len(answers.people):,}"),
        )
        revision = pretrained_revision(settings.model, ask_hub=False)
        run = digest(
            [answers.fingerprint, settings.model_dump(), seed, revision, tunable.model.renderer.fingerprint]
        )
        _train(tunable, steps, settings, work, f"language-{run}.safetensors")
        tunable.model.freeze()
        return cls(tunable.model, training, tunable)

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        masses = self.masses(answers, rows)
        if self.model.samples:
            exists = np.arange(masses.shape[1]) < answers.sizes[answers.question[rows], None]
            masses = masses * self.model.samples + SMOOTHING * exists
        if not (masses.sum(axis=1) > 0).all():
            raise GrailError(f"'{self.model.name}' gives no chance to any option's label. Try another model.")
        return np.asarray(masses / masses.sum(axis=1, keepdims=True))

    def masses(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        """[B, K] the chances before they are normalised. What a row lacks of 1 went to invalid answers."""
        answers = self._worded(answers, rows)
        transcripts = Transcripts(answers, self.training.history_characters if self.training else HISTORY)
        masses = np.zeros((len(rows), answers.sizes.max()))
        stories = pd.factorize(answers.people.get(BACKSTORY, pd.Series(0, answers.people.index)))[0]
        person = answers.person[rows]
        order = np.lexsort([rows, person, stories[person]])  # so that shared text is still at hand
        for batch in track(batches(len(rows), ROWS_AT_ONCE), "Answering"):
            for whole_numbers in (True, False):
                places = [
                    at for at in order[batch] if transcripts.scale(rows[at]).whole_numbers == whole_numbers
                ]
                if places:
                    found = self._ask(transcripts, rows[places], whole_numbers)
                    masses[places, : found.shape[1]] = found
        return masses

    def unknown(self, answers: Answers) -> list[Unknown]:
        """What it was not tuned on. It still reads all of that, as text."""
        if not self.training:
            return []
        found = []
        for place, question in enumerate(answers.questions):
            text = self.training.questions.get(question.name)
            is_new = text is None or question.text not in ("", text)
            if is_new and (share := (answers.question == place).mean()):
                message = f"The model was not tuned on '{question.name}' in these words, and reads them."
                found.append(
                    Unknown(
                        kind="question", name=question.name, cause="new", share=float(share), message=message
                    )
                )
        traits = answers.people.drop(columns=BACKSTORY, errors="ignore").iloc[answers.person]
        return [
            *found,
            *_unknown("trait", self.training.traits, traits),
            *_unknown("condition", self.training.conditions, answers.conditions),
        ]

    def save(self, store: Store) -> None:
        if not self.tunable or not self.training:
            raise InputError(
                f"'{self.model.name}' was not tuned in this process, so it has nothing to store."
            )
        self.tunable.write(store, training=self.training.model_dump())

    @classmethod
    def load(cls, store: Store, model: LanguageModel | None = None) -> Self:
        """`model` is one that already has the stored weights, such as a vLLM server with the adapter."""
        stored, tunable = store.read_json("language.json"), None
        with store.decoding("language.json"):
            if stored["training"]["transcript_format"] > TRANSCRIPT_FORMAT:
                raise InputError(f"{store.location} was tuned on a newer GRAIL's prompts. Upgrade GRAIL.")
            training = Training.model_validate(stored["training"])
            if model is None:
                from grail.lm.tuning import WEIGHTS, TunableModel, read_tuned

                check_weights(store / WEIGHTS)
                settings = LanguageRespondentSettings.parse(stored["settings"], store.location)
                tunable = read_tuned(
                    store, settings, lambda name, form: TunableModel(name, settings, 0, form)
                )
                model = tunable.model
            else:
                model = prompted_as(model, stored["prompt_format"], stored["fingerprint"])
        model.is_tuned = training.chat
        return cls(model, training, tunable)

    def _ask(self, transcripts: Transcripts, rows: np.ndarray, whole_numbers: bool) -> np.ndarray:
        prompts, scales = [transcripts.prompt(self.model, row) for row in rows], map(transcripts.scale, rows)
        seeds = [derive_seed(0, prompt) for prompt in prompts]
        if self.training:
            return shares(self.model, prompts, [one.distinct_labels for one in scales], seeds)
        return shares(self.model, prompts, [one.labels for one in scales], seeds, whole_numbers=whole_numbers)

    def _worded(self, answers: Answers, rows: np.ndarray) -> Answers:
        """With the text that tuning had for a question that lacks one."""
        texts = self.training.questions if self.training else {}
        for place in np.unique(answers.question[rows]):
            question = answers.questions[place]
            if not question.text.strip() and question.name not in texts:
                raise InputError(
                    f"'{question.name}' has no text, and '{self.model.name}' was not tuned on it, so it "
                    "cannot know what is asked. Give the wording in the column text of the table questions."
                )
        worded = (replace(one, text=one.text or texts.get(one.name, "")) for one in answers.questions)
        return replace(answers, questions=tuple(worded))


def without_rare_values(answers: Answers) -> Answers:
    """The answers with no trait or condition that few people have, since weights might memorise it.

    A rare number is rounded to two digits, or to one, if enough people then have it. Other rare values go.
    """

    def common(cells: pd.Series, person: np.ndarray) -> pd.Series:
        def is_common(values: pd.Series) -> np.ndarray:
            return (
                pd.Series(person).groupby(values.to_numpy()).transform("nunique") >= SMALLEST_GROUP
            ).to_numpy()

        kept = cells.where(is_common(cells))
        for digits in (2, 1) if pd.api.types.is_float_dtype(cells) else ():
            rounded = cells.map({value: float(f"{value:.{digits}g}") for value in cells.dropna().unique()})
            kept = kept.fillna(rounded.where(is_common(rounded)))
        return kept

    people, conditions = answers.people.copy(), answers.conditions.copy()
    for table, person in ((people, np.arange(len(people))), (conditions, answers.person)):
        for name in table:
            table[name] = common(table[name], person)
    return replace(answers, people=people, conditions=conditions)


def _train(
    tunable: "TunableModel",
    steps: list["Step"],
    settings: LanguageRespondentSettings,
    work: Store | None,
    checkpoint: str,
) -> None:
    """Adam, with a rate that warms up and then falls to nothing. It resumes from `checkpoint` in `work`."""
    import torch

    from grail.core.weights import trainable
    from grail.lm.devices import explaining_failures
    from grail.training.optimiser import DIVERGED, restore_training, training_state

    parameters = list(trainable(tunable.network).values())
    rate = settings.learning_rate or LEARNING_RATES[settings.weights]
    adam, done = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99), fused=True), 0
    if work and work.exists(checkpoint):
        restore_training(tunable.network, adam, state := work.read_arrays(checkpoint))
        log.info("Resuming training from step %d", done := int(state["done"]))
    usual = float(np.mean([len(step.rows) for step in steps]))  # so that every answer weighs the same
    norm = torch.zeros(())  # of the last gradient

    def check() -> None:
        if not norm.isfinite():
            raise GrailError(DIVERGED)

    with meter("Tuning") as show, explaining_failures():
        for number, step in enumerate(steps[done:], done + 1):
            warm = min(number / np.ceil(WARMUP * len(steps)), 1)
            adam.param_groups[0]["lr"] = float(rate * warm * (1 - (number - 1) / len(steps)))
            loss = step.loss(tunable.model) / usual
            check()
            log.debug("Step %d: %.3f an answer", number, loss.item() * usual / len(step.rows))
            # From here a GPU is not waited for, so that it works while the next transcripts are written.
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(parameters, 1)
            adam.step()
            adam.zero_grad()
            if work and (number % CHECKPOINT_STEPS == 0 or number == len(steps)):
                check()
                work.write_arrays(
                    checkpoint, {**training_state(tunable.network, adam), "done": np.array(number)}
                )
            show(number - done, len(steps) - done)
        check()


def _values(table: pd.DataFrame) -> dict[str, tuple[str, ...] | None]:
    return {
        str(name): None
        if pd.api.types.is_numeric_dtype(cells)
        else tuple(sorted(cells.dropna().astype(str).unique()))
        for name, cells in table.items()
        if cells.notna().any()
    }


def _unknown(kind: Any, tuned: dict[str, tuple[str, ...] | None], table: pd.DataFrame) -> Iterator[Unknown]:
    for name in (name for name in tuned if name not in table):
        message = f"The {kind} '{name}' was known in tuning, and is absent here."
        yield Unknown(kind=kind, name=name, cause="absent", share=1.0, message=message)
    for name in table:
        values = tuned.get(name, ())
        if values is not None and (share := float((table[name].notna() & ~table[name].isin(values)).mean())):
            message = f"In {share:.0%} of the rows, the {kind} '{name}' has a value that tuning never saw."
            yield Unknown(kind=kind, name=name, cause="new", share=share, message=message)

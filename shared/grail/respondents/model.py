"""A fitted respondent as the rest of GRAIL uses it: on any data set's scales, and in a store."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Answers, Question, Respondent, Unknown
from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.store import Store
from grail.core.text import quoted
from grail.features.columns import POOL, as_text
from grail.respondents.family import RESPONDENTS, RespondentFamily
from grail.respondents.scales import joined, matched, storable

MANIFEST = "respondent.json"
FORMAT_VERSION = 1
DEFAULT = "auto"
MUCH_LEFT_OFF = 0.05  # of a question's answers


@dataclass(frozen=True, eq=False)
class RespondentModel:
    """A family's fitted model, with the questions that it was fitted to. It satisfies `Respondent`.

    It translates between its own scales and those of the data that it is asked about. An option that it does
    not know, which may have been too rare to store, gets a part of `rare`.
    """

    name: str
    fitted: Any  # a `RespondentFamily`, or one of its members
    questions: tuple[Question, ...]
    rare: tuple[float, ...]  # for each question, the chance of an answer that is not among its options
    levels: Mapping[str, Mapping[str, list[str]]]  # for each question, the conditions that it was met under
    incomplete: tuple[str, ...] = ()  # questions with too much left off their scale for it to be ignored
    _maps: dict[Question, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def reads_text(self) -> bool:
        return bool(self.fitted.reads_text)

    @property
    def members(self) -> dict[str, Respondent]:
        """The models that `auto` pools, and the shares, each fitted to the same people."""
        return {name: replace(self, name=name, fitted=one) for name, one in self.fitted.members.items()}

    @property
    def weights(self) -> Mapping[str, Mapping[str, float]]:
        """For each kind of row, the weight that `auto` gives each member."""
        return dict(self.fitted.weights)

    def on_scale(self, answers: Answers) -> Answers:
        """`answers` with the model's bins, and with its options too where the data declares no scale.

        Call it once, before predicting, scoring or drawing. It refuses a question that cannot be answered.
        """
        own = {question.name: question for question in self.questions}
        asked = [answers.questions[place] for place in np.unique(answers.question)]
        self.check_known(asked)
        return answers.on_scales([joined(own.get(one.name), one) for one in answers.questions])

    def for_prediction(self, answers: Answers) -> Answers:
        """As `on_scale`, but a few people's answer adds no option, as its own prediction would give it away.

        An `incomplete` scale gets POOL instead, or a small pilot's commonest answer would seem certain.
        """
        own, questions = {question.name: question for question in self.questions}, []
        answers = self.on_scale(answers)
        people = answers.rows.groupby(["question", "option"])["person"].nunique()
        for place, given in enumerate(answers.questions):
            question = given
            if given.name in own and not given.declared:
                shared = [people.get((place, k), 0) >= SMALLEST_GROUP for k in range(len(given.options))]
                kept = (self._options(given) != UNKNOWN) | shared
                question = replace(
                    given,
                    options=tuple(compress(given.options, kept)),
                    values=tuple(compress(given.values, kept)),
                )
            if given.name in self.incomplete and not given.declared and POOL not in question.options:
                values = question.values and (*question.values, None)
                question = replace(question, options=(*question.options, POOL), values=values)
            questions.append(question)
        return answers.on_scales(questions)

    def check_known(self, questions: list[Question]) -> None:
        names = [question.name for question in self.questions]
        if not self.reads_text and (new := [one.name for one in questions if one.name not in names]):
            raise InputError(
                f"The respondent '{self.name}' has no language in it, and has never seen {quoted(new)} "
                f"answered by {SMALLEST_GROUP} people. It knows {quoted(names)}. Leave the others out, or "
                "train the respondent 'language', which reads a question's text."
            )

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        if self.reads_text:
            return np.asarray(self.fitted.probabilities(answers, rows))
        self.check_known([answers.questions[place] for place in np.unique(answers.question[rows])])
        translated, places, options = self._translated(answers)
        question, chances = answers.question[rows], self.fitted.probabilities(translated, rows)
        option = options[question]
        exists = np.arange(option.shape[1]) < answers.sizes[question, None]
        # Options that fall in one of the model's bins share its chance, as those that it lacks share `rare`.
        sharing = (options[:, :, None] == options[:, None, :]).sum(axis=2)
        rare = np.array(self.rare)[places[question], None]
        known = np.take_along_axis(chances, np.maximum(option, 0), axis=1)
        chances = np.where(option == UNKNOWN, rare, known * (1 - rare)) / sharing[question] * exists
        return chances / chances.sum(axis=1, keepdims=True)

    def unknown(self, answers: Answers) -> list[Unknown]:
        """What of `answers` the model has not met: options, traits, conditions and their values."""
        found: list[Unknown] = list(self.fitted.unknown(answers))
        own = {} if self.reads_text else {question.name: question for question in self.questions}
        said = {one["name"] for one in found if one["kind"] == "condition"}
        for place, rows in pd.Series(answers.question).groupby(answers.question).indices.items():
            question, share = answers.questions[place], len(rows) / len(answers)
            if question.name not in own:
                continue
            options = self._options(question)
            new, lacking = (
                (options == UNKNOWN).sum(),
                set(range(len(own[question.name].options))) - set(options),
            )
            is_off = answers.rows["answer"].iloc[rows].notna() & (answers.option[rows] == UNKNOWN)
            if question.name in self.incomplete:
                message = (
                    f"Answers to '{question.name}' that fewer than {SMALLEST_GROUP} people gave were not "
                    "stored, so the model cannot tell them apart or draw them. List its options in a "
                    "questions table, and train again."
                )
            elif new or lacking:
                message = (
                    f"The scale of '{question.name}' is not the model's: {new} of its options are new or too "
                    f"rare to have been stored, and it lacks {len(lacking)} of the model's."
                )
            elif is_off.any():
                message = f"Some answers to '{question.name}' are off its scale, and count as unknown."
            else:
                message = ""
            if message:
                found.append(
                    Unknown(kind="question", name=question.name, cause="new", share=share, message=message)
                )
            for name, levels in self.levels[question.name].items():
                cells = answers.conditions.iloc[rows].get(name)
                if name in said or cells is None:
                    continue
                if part := int((~as_text(cells.dropna()).isin(levels)).sum()) / len(answers):
                    message = (
                        f"'{question.name}' was never answered under some values of the condition '{name}'."
                    )
                    found.append(
                        Unknown(kind="condition", name=name, cause="new", share=part, message=message)
                    )
        return found

    def save(self, store: Store) -> None:
        if RESPONDENTS.name_of(type(self.fitted)) is None:
            raise InputError(f"The respondent '{self.name}' cannot be saved, as its class is not registered.")
        self.fitted.save(store)
        questions = [asdict(question) for question in self.questions]
        manifest = {
            "family": RESPONDENTS.name_of(type(self.fitted)),
            "questions": questions,
            "rare": self.rare,
            "levels": self.levels,
            "incomplete": self.incomplete,
        }
        store.write_json(MANIFEST, {"format_version": FORMAT_VERSION, **manifest})

    @classmethod
    def load(cls, store: Store, **options: Any) -> Self:
        """`options` are the family's own, such as the server that holds a language model's weights."""
        manifest = store.read_manifest(MANIFEST, FORMAT_VERSION)
        with store.decoding(MANIFEST):
            name, rare, levels = manifest["family"], tuple(manifest["rare"]), manifest["levels"]
            incomplete = tuple(manifest.get("incomplete", ()))
            questions = tuple(Question(**_with_tuples(one)) for one in manifest["questions"])
        return cls(name, RESPONDENTS[name].load(store, **options), questions, rare, levels, incomplete)

    def _options(self, question: Question) -> np.ndarray:
        """The model's option for each of this question's, or UNKNOWN."""
        if question not in self._maps:
            own = next((one for one in self.questions if one.name == question.name), None)
            self._maps[question] = (
                matched(own, question.options) if own else np.full(len(question.options), UNKNOWN)
            )
            if own and question.options and (self._maps[question] == UNKNOWN).all():
                raise InputError(
                    f"'{question.name}' has none of the options that the model was fitted to: "
                    f"{quoted(own.options)}. Spell them so."
                )
        return self._maps[question]

    def _translated(self, answers: Answers) -> tuple[Answers, np.ndarray, np.ndarray]:
        """`answers` on the model's scales, and its place for each of [Q] questions and [Q, K] options."""
        places = pd.Index([one.name for one in self.questions]).get_indexer(
            [one.name for one in answers.questions]
        )
        width = max(answers.sizes.max(), 1)
        options = np.array(
            [
                np.pad(self._options(one), (0, width - len(one.options)), constant_values=-2)
                for one in answers.questions
            ]
        )
        option = np.where(answers.option == UNKNOWN, UNKNOWN, options[answers.question, answers.option])
        # An answer to a question that the model lacks is unknown, whichever question it is then filed under.
        rows = answers.rows.assign(question=np.maximum(places, 0)[answers.question], option=option)
        return replace(answers, questions=self.questions, rows=rows), places, options


def fit_respondent(
    answers: Answers,
    family: str | RespondentFamily | type[RespondentFamily] = DEFAULT,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    work: Store | None = None,
) -> RespondentModel:
    """Fits a registered family by name, or a user's own. `settings` are that family's."""
    chosen = RESPONDENTS[family] if isinstance(family, str) else family
    kind = chosen if isinstance(chosen, type) else type(chosen)
    name = RESPONDENTS.name_of(kind) or kind.__name__
    parsed = chosen.settings_type.parse(settings or {}, f"The settings of the respondent '{name}'")
    scales = [storable(answers, place) for place in range(len(answers.questions))]
    questions = tuple(question for question, _ in filter(None, scales))
    if not questions:
        raise InputError(f"No question has answers from {SMALLEST_GROUP} people, so there is nothing to fit.")
    kept = answers.subset(np.array([bool(one) for one in scales])[answers.question]).on_scales(questions)
    fitted = chosen.fit(replace(kept, questions=questions), parsed, seed, work)
    rare = tuple(rare for _, rare in filter(None, scales))
    return RespondentModel(
        name, fitted, questions, rare, _levels(kept), () if chosen.reads_text else _incomplete(kept)
    )


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}


def _incomplete(answers: Answers) -> tuple[str, ...]:
    """The questions whose stored scale lacks many of their answers, or all but one option."""
    given = answers.rows[answers.rows["answer"].notna()]
    shares = (given["option"] == UNKNOWN).groupby(given["question"]).mean()
    asked = [answers.questions[place] for place in shares.index]
    return tuple(
        question.name
        for question, share in zip(asked, shares, strict=True)
        if not question.declared and share > (MUCH_LEFT_OFF if len(question.options) > 1 else 0)
    )


def _levels(answers: Answers) -> dict[str, dict[str, list[str]]]:
    """The values of each condition that SMALLEST_GROUP people met with each question.

    A number that varied with the question is left out, since a model can go between its values.
    """
    levels: dict[str, dict[str, list[str]]] = {}
    for place, rows in pd.Series(answers.known).groupby(answers.question[answers.known]):
        levels[answers.questions[place].name] = own = {}
        for name, cells in answers.conditions.iloc[rows].items():
            if not pd.api.types.is_float_dtype(cells) or cells.nunique() < 2:
                people = pd.Series(answers.person[rows]).groupby(as_text(cells).array).nunique()
                own[name] = list(people.index[people >= SMALLEST_GROUP])
    return levels

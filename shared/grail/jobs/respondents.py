"""Which respondent the settings ask for, fitting it into a model folder, and what it predicts."""

import copy
import logging
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Question, Respondent
from grail.core.errors import InputError
from grail.core.pretrained import digest, pretrained_revisions
from grail.core.privacy import TrainingPeople
from grail.core.progress import track
from grail.core.records import batches
from grail.core.store import Store
from grail.core.text import quoted
from grail.jobs.config import Config
from grail.jobs.model import RESPONDENT, SHARES, HeldOut, RespondentEntry
from grail.logs.answers import load_answers
from grail.logs.dataset import Dataset
from grail.logs.reading import Data
from grail.respondents.family import RESPONDENTS, RespondentFamily
from grail.respondents.model import RespondentModel, fit_respondent

LANGUAGE = "language"
WITHOUT_LANGUAGE = ("auto", "network", "trees", "logit")
CHANCES_AT_ONCE = 2**21
FOR_CHOICES = {
    "policy": "--policy",
    "rollouts": "--rollouts",
    "training": "--steps or [training]",
    "regularise": "--no-regularisation",
}
FOR_ANSWERS = {"respondent": "--respondent", "respondents": "[respondents]", "hold_out": "--hold-out"}

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class RespondentRecipe:
    """A respondent to fit: a family with its settings, or a user's own object."""

    name: str
    source: Any  # a `RespondentFamily` or its class, or any object with `probabilities`
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any, settings: Mapping[str, Any] | None = None, model: str | None = None) -> Self:
        """`given` is a registered name or an object. Bad settings are refused here, before any work."""
        source = RESPONDENTS[given] if isinstance(given, str) else given
        kind = source if isinstance(source, type) else type(source)
        name, values = RESPONDENTS.name_of(kind) or kind.__name__, dict(settings or {})
        if issubclass(kind, RespondentFamily):
            if model and "model" not in kind.settings_type.model_fields:
                raise InputError(
                    f"'{name}' uses no language model. Drop --model, or use --respondent {LANGUAGE}."
                )
            values |= {"model": model} if model else {}
            kind.settings_type.parse(values, f"The settings of the respondent '{name}'")
        elif kind is source or not callable(getattr(source, "probabilities", None)):
            raise InputError(
                f"{source!r} is not a respondent. Give a name, a subclass of RespondentFamily, or an object "
                "with a method probabilities(answers, rows)."
            )
        elif model or values:
            raise InputError(f"{name} is your own respondent, so it has no use for a model or settings.")
        return cls(name, source, values)

    @classmethod
    def chosen(cls, config: Config, dataset: Dataset) -> Self | None:
        """The respondent of `run` and `train`, or None without answers. It refuses what would go unused."""
        given, has_slates = config.given(), len(dataset.scored) > 0
        if dataset.answers is None:
            given |= {} if config.own_respondent is None else {"respondent": True}
            if unused := [flag for key, flag in FOR_ANSWERS.items() if key in given]:
                raise InputError(f"{dataset.name} has no answers, so it has no use for {unused[0]}.")
            return None
        if not has_slates and (unused := [flag for key, flag in FOR_CHOICES.items() if key in given]):
            raise InputError(
                f"{dataset.name} has no slates, so it has no use for {unused[0]}. For its answers, give "
                "--respondent, with any settings under [respondents.NAME]."
            )
        if config.own_respondent is not None:
            name = cls.of(config.own_respondent).name
            return cls.of(
                config.own_respondent, config.respondents.get(name), None if has_slates else config.model
            )
        takes_model = config.model and "policy" not in given and "respondent" not in given
        name = LANGUAGE if takes_model else config.respondent
        fields = RESPONDENTS[name].settings_type.model_fields
        shared = {key: value for key, value in given.get("language", {}).items() if key in fields}
        model = config.model if "model" in fields or not has_slates else None
        return cls.of(name, shared | config.respondents.get(name, {}), model)

    @property
    def is_family(self) -> bool:
        return issubclass(self._kind, RespondentFamily)

    @property
    def can_be_saved(self) -> bool:
        """A model folder holds no code, so it can only name a registered family."""
        return RESPONDENTS.name_of(self._kind) is not None

    @property
    def reads_text(self) -> bool:
        return bool(getattr(self.source, "reads_text", False))

    @property
    def backbone(self) -> str | None:
        if not self.is_family:
            return None
        return getattr(self.source.settings_type.parse(self.settings, self.name), "model", None)

    def key(self) -> str:
        """Names its stored work. A user's code can change unseen, so that is new each time unless it says."""
        is_ours = self._kind.__module__.startswith("grail.")
        revision = "" if is_ours else getattr(self.source, "revision", uuid.uuid4().hex)
        return digest([self.name, repr(self.settings), str(revision), pretrained_revisions([self.backbone])])

    def fit(self, answers: Answers, seed: int, work: Store | None = None) -> Respondent:
        if self.is_family:
            return fit_respondent(answers, self.source, self.settings, seed, work)
        own = self.source
        if hasattr(own, "fit"):
            # A copy, so that one fold cannot leak into another.
            fitted = (own := copy.deepcopy(own)).fit(answers)
            own = fitted if hasattr(fitted, "probabilities") else own
        return own

    @property
    def _kind(self) -> type:
        return self.source if isinstance(self.source, type) else type(self.source)


def parse_respondents(given: Any, model: str | None) -> dict[str, RespondentRecipe]:
    """Recipes by name for `compare`, from `R`, `R:MODEL`, `all`, objects, or names with their settings.

    The shares always join them. `model` serves those that take one and name none.
    """
    if isinstance(given, Mapping):
        named = list(given.items())
    else:
        listed = given if isinstance(given, list | tuple) else [given]
        named = [(None, one) for each in listed for one in (WITHOUT_LANGUAGE if each == "all" else [each])]
    recipes, takers = dict[str, RespondentRecipe](), 0
    for name, one in [*named, (None, "shares")]:
        settings = dict(one) if isinstance(one, Mapping) else {}
        source = settings.pop("respondent", name) if isinstance(one, Mapping) else one
        source, _, own = source.partition(":") if isinstance(source, str) else (source, "", "")
        recipe = RespondentRecipe.of(source, settings, own)
        if model and recipe.backbone and "model" not in recipe.settings:
            recipe, takers = RespondentRecipe.of(source, settings, model), takers + 1
        name = name or recipe.name + (f":{Path(own).name}" if own else "")
        if name in ("uniform", "other questions") or vars(recipes.setdefault(name, recipe)) != vars(recipe):
            raise InputError(
                f"Two respondents would be called '{name}'. Give one another name, in a mapping."
            )
    if model and not takers:
        raise InputError(f"No respondent here takes --model. Add --respondent {LANGUAGE}.")
    return recipes


def check_can_be_saved(recipe: RespondentRecipe) -> None:
    if not recipe.can_be_saved:
        raise InputError(
            f"{recipe.name} cannot be saved, as a model holds no code. Make it a RespondentFamily under "
            "@RESPONDENTS.register, or score it with run or compare."
        )


def save_respondent(
    answers: Answers, recipe: RespondentRecipe, seed: int, out: Store, work: Store, scores: HeldOut | None
) -> RespondentEntry:
    """Fits to all the answers, and stores the respondent with the shares and the keyed ids of its people."""
    log.info("Fitting %s to all %s answers", recipe.name, f"{len(answers.known):,}")
    fitted = fit_respondent(answers, recipe.source, recipe.settings, seed, work / recipe.key())
    known = {question.name for question in fitted.questions}
    if left_out := [question.name for question in answers.questions if question.name not in known]:
        log.warning("Warning: left out of the model, since too few people answered: %s.", quoted(left_out))
    fitted.save(out / RESPONDENT)
    if "shares" not in fitted.members and fitted.name != "shares":
        fit_respondent(answers, "shares", None, seed).save(out / SHARES)
    answered = answers.people.index[np.unique(answers.person[answers.known])]
    TrainingPeople.of(answered, answers.fingerprint).save(out / RESPONDENT)
    return {
        "family": fitted.name,
        "backbone": recipe.backbone,
        "questions": [question.name for question in fitted.questions],
        "fingerprint": answers.fingerprint,
        "scores": scores,
    }


def option_chances(respondent: Respondent, answers: Answers, rows: np.ndarray) -> np.ndarray:
    """The chance of each option of each row, end to end. Padded, one long scale would take all the memory."""
    width, parts = answers.sizes.max(), [np.zeros(0)]
    for part in track(batches(len(rows), max(CHANCES_AT_ONCE // width, 1)), "Predicting answers"):
        chances = np.asarray(respondent.probabilities(answers, rows[part]), dtype=float)
        exists = np.arange(width) < answers.sizes[answers.question[rows[part]], None]
        is_valid = chances.shape == exists.shape and (chances >= 0).all() and not chances[~exists].any()
        if not is_valid or np.abs(chances.sum(axis=1) - 1).max() > 1e-4:
            name = getattr(respondent, "name", type(respondent).__name__)
            raise InputError(
                f"{name}.probabilities must give the shape {exists.shape}, with chances that sum to 1 in "
                "each row, and 0 beyond a question's options."
            )
        parts.append(chances[exists])
    return np.concatenate(parts)


def predicted_answers(respondent: RespondentModel, data: Data) -> pd.DataFrame:
    """Every option of every row with its chance. `attrs["unknown"]` lists what the model has not met."""
    given = load_answers(data, respondent.questions)
    if given.unscaled:
        respondent.check_known([Question(name, ()) for name in given.unscaled])
        raise InputError(f"'{given.unscaled[0]}' has no options. List them in a questions table.")
    for remark in given.remarks:
        if remark.severity == "error" or remark.check == "open_questions":
            log.warning("Warning: %s", remark.message)
    answers = respondent.for_prediction(given)
    unknown = respondent.unknown(answers)
    for one in unknown:
        log.warning("Note: %s", one["message"])
    row, option = answers.options_of(np.arange(len(answers)))
    spelt = pd.array([option for one in answers.questions for option in one.options], dtype="str")
    table = answers.keys().iloc[row].reset_index(drop=True)
    table["answer"] = spelt.take((answers.sizes.cumsum() - answers.sizes)[answers.question[row]] + option)
    table["probability"] = option_chances(respondent, answers, np.arange(len(answers)))
    if answers.keys().duplicated().any():  # only its conditions tell a repeated question's rows apart
        conditions = answers.conditions.rename(columns={"probability": "probability_condition"})
        table = table.join(conditions.iloc[row].reset_index(drop=True))
    table.attrs["unknown"] = unknown
    return table

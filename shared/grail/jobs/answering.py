"""A model folder as the one who answers a game: drawing from its respondent, and what a report says of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Question, Respondent
from grail.jobs.model import Model
from grail.lm.interface import LanguageModel, ModelFacts
from grail.respondents.language import LanguageRespondent
from grail.respondents.model import RespondentModel
from grail.studies.fitted import RespondentSimulator
from grail.studies.origin import FITTED, FittedFacts, Origin


@dataclass(frozen=True)
class Unnormalised:
    """A language respondent's chances before they are rescaled, so that a game can report the valid mass."""

    language: LanguageRespondent

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        return self.language.masses(answers, rows)


def untuned(model: LanguageModel) -> Respondent:
    return Unnormalised(LanguageRespondent(model))


def answerer(model: RespondentModel) -> Respondent:
    return Unnormalised(model.fitted) if isinstance(model.fitted, LanguageRespondent) else model


def respondent_simulator(model: RespondentModel) -> RespondentSimulator:
    return RespondentSimulator(answerer(model), model.reads_text, model.questions, model.fitted.window)


def fitted_facts(model: Model) -> ModelFacts:
    entry, fitted = model.manifest["respondent"], model.respondent.fitted
    name = f"{entry['backbone'] or entry['family']}, fitted to {model.manifest['data']['name']}"
    parameters = fitted.model.parameters if isinstance(fitted, LanguageRespondent) else None
    return ModelFacts(name, FITTED, parameters, is_tuned=False, samples=0)


def fitted_origin(model: Model) -> Origin:
    reads_text = model.respondent.reads_text  # first, since this refuses a model with no respondent
    entry, data = model.manifest["respondent"], model.manifest["data"]
    held = entry["scores"]
    respondent: FittedFacts = {
        "family": entry["family"],
        "reads_text": reads_text,
        "data": data["name"],
        "synthetic": data["synthetic"],
        "audit_overridden": model.manifest["audit"]["overridden"],
        "scores": held
        and {
            "by": held["by"],
            "people": held["people"],
            "log_loss": held["log_loss"],
            "baseline": held["baseline"],
            "baseline_log_loss": held["baseline_log_loss"],
        },
    }
    return Origin(respondent, {"questions": entry["questions"], "fingerprint": entry["fingerprint"]})


def fitted_to(model: Model, ids: list[str]) -> dict[str, bool | None]:
    """Whether the model was fitted to each of these people's answers. None if that takes a missing key."""
    question = Question(model.manifest["respondent"]["questions"][0], ("any",))
    people = Answers.of(
        pd.DataFrame({"person_id": ids, "question": question.name, "answer": None}), [question]
    )
    known = model.was_fitted_to_answers(people)
    return (
        dict.fromkeys(ids)
        if known is None
        else dict(zip(people.keys()["person_id"], known.tolist(), strict=True))
    )

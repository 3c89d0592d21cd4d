"""What the persona and game functions share in opening language models."""

import logging
from collections.abc import Sequence

from grail.core.store import Store
from grail.lm.backends import open_model
from grail.lm.rehearsal import Rehearsal
from grail.lm.settings import ModelSettings, ModelSource, model_settings
from grail.lm.spending import Budget
from grail.persona.critic import KNOWN_CASES, ModelCritic
from grail.report.results import DryRun

DEFAULT_CRITIC = "HuggingFaceTB/SmolLM2-135M-Instruct"
REDRAWS = 2  # what a dry run's high estimate allows for rejected replies

log = logging.getLogger(__name__)


def critic_settings(source: ModelSource | None) -> ModelSettings:
    return model_settings(source or DEFAULT_CRITIC)


def open_critic(
    settings: ModelSettings, cache: Store | None, budget: Budget
) -> tuple[ModelCritic, list[str]]:
    """The critic, and what its user should know of it."""
    critic = ModelCritic(open_model(settings, cache, budget))
    cautions = []
    if not critic.model.is_tuned:
        cautions.append(f"The critic '{settings.name}' is not instruction-tuned. Give --critic a chat model.")
    if (right := critic.known_cases_right()) < len(KNOWN_CASES):
        cautions.append(
            f"The critic '{settings.name}' judged {right} of {len(KNOWN_CASES)} plain test cases rightly, so "
            "expect only the rules to screen replies. Give --critic a larger instruction-tuned model."
        )
    return critic, cautions


def warn(cautions: Sequence[str]) -> None:
    for caution in cautions:
        log.warning("Warning: %s", caution)


def estimate(rehearsals: Sequence[Rehearsal], scale: float, *, screened: bool) -> DryRun:
    models = [rehearsal.estimate(scale, REDRAWS if screened else 1) for rehearsal in rehearsals]
    costs = [model["cost"] for model in models]
    total = None if None in costs else [sum(end) for end in zip(*costs, strict=True)]
    return DryRun(dry_run=True, models=models, cost=total)

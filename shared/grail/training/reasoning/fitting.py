"""From a plan to a trained reasoning policy."""

import tempfile
from typing import Any

import numpy as np
import pandas as pd

from grail.core import weights
from grail.core.randomness import derive_seed
from grail.core.records import Choices, branch
from grail.core.store import Store
from grail.policies.language import LanguagePolicy
from grail.policies.reasoning import StoredReasoningPolicy
from grail.training.reasoning.course import CHECKPOINT, recorded, run_course
from grail.training.reasoning.launch import launch
from grail.training.reasoning.plan import USED, Plan


def fit_reasoning(
    plan: Plan, choices: Choices, scratch: Store | None
) -> tuple[StoredReasoningPolicy, dict[str, Any], list[str]]:
    """The policy, the record of its training, and warnings."""
    state = {}
    if plan.training.steps:
        with tempfile.TemporaryDirectory() as folder:
            scratch = scratch or Store(folder)
            # A process of its own also gives back the GPU memory that vLLM took.
            (run_course if plan.on_cpu and plan.processes == 1 else launch)(plan, choices, scratch)
            state = scratch.read_arrays(CHECKPOINT)
    language = LanguagePolicy(
        plan.model, plan.language, choices.can_decline, derive_seed(plan.seed, "policy")
    )
    if state:
        weights.set_weights(language.network, branch(state, "weights"))
    steps = pd.DataFrame(recorded(state)["steps"] if state else [])
    training = {
        "settings": plan.training.model_dump(include=USED) | plan.reasoning.model_dump(),
        "step": len(steps),
        "chosen_step": len(steps),
        "checks": _checks(steps, plan.training.checks),
    }
    return StoredReasoningPolicy(language, plan.reasoning, plan.seed), training, _warnings(steps)


def _checks(steps: pd.DataFrame, count: int) -> list[dict[str, float]]:
    """Means over stretches of steps, since one batch says little."""
    stretches = [rows for rows in np.array_split(np.arange(len(steps)), count) if len(rows)]
    return [{"step": int(rows[-1]) + 1, **steps.iloc[rows].mean().dropna().to_dict()} for rows in stretches]


def _warnings(steps: pd.DataFrame) -> list[str]:
    if len(steps) and steps["no_gradient_share"].mean() == 1:
        return [
            "All replies to a slate always earned the same, so the reward taught reasoning nothing. "
            f"{steps['unparsed'].mean():.0%} of them named no option."
        ]
    return []

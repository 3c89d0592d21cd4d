"""The `reasoning` family: planning a run of grpo.py, starting its processes, and storing the policy."""

import json
import math
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.randomness import derive_seed, generator
from grail.core.records import Choices, NamedArrays, branch
from grail.core.settings import Settings
from grail.core.store import Store
from grail.policies.reasoning import ReasoningPolicy, ReasoningSettings
from grail.policies.registry import POLICIES, Family, Fitted, LanguageSettings, TrainingRecord
from grail.training.processes import check_gpus, handed_over, joined, run_processes, take_over
from grail.training.settings import ALL_WEIGHTS, TEXT_DISCRIMINATOR, Training, TrainingContext

if TYPE_CHECKING:
    from grail.policies.language import LanguagePolicy

CHECKPOINT = "checkpoint.safetensors"
# The keys of [training] that mean something here.
USED = {
    *("steps", "batch_size", "micro_batch_size", "updates_per_batch", "learning_rate", "max_gradient_norm"),
    *("cross_entropy", "clip", "kl", "kl_target", "entropy", "checks", "checkpoint_seconds"),
    *("discriminator", "discriminator_model", "discriminator_learning_rate", "discriminator_objective"),
}
DEFAULTS = {"learning_rate": 1e-4, "max_gradient_norm": 1, "kl": 0.04}
ON_CPU = {"steps": 12, "batch_size": 2, "micro_batch_size": 4}
ON_GPU = {"steps": 600, "batch_size": 32, "micro_batch_size": 8, "checkpoint_seconds": 600}


@POLICIES.register("reasoning")
class StoredReasoningPolicy(ReasoningPolicy, Family):
    """A reasoning policy whose weights are in this process. They are stored as any language policy's are."""

    Settings = ReasoningSettings
    language_model = "trained"

    def __init__(self, language: "LanguagePolicy", settings: ReasoningSettings, seed: int) -> None:
        super().__init__(
            language.model, settings, language.can_decline, language.settings.prompt_tokens, seed
        )
        language.model.freeze()
        self._language = language

    @classmethod
    def fit(cls, choices: Choices, context: TrainingContext) -> Fitted:  # type: ignore[override]
        from grail.core import weights  # imports PyTorch

        plan, state = Plan.make(context, len(choices)), {}
        if plan.training.steps:
            with tempfile.TemporaryDirectory() as folder:
                state = _train(plan, choices, context.scratch or Store(folder))
        language = plan.untrained(plan.language, choices)
        if state:
            weights.set_weights(language.network, branch(state, "weights"))
        steps = pd.DataFrame(recorded(state)["steps"] if state else [])
        settings = plan.training.model_dump(include=USED) | plan.reasoning.model_dump()
        checks = _checks(steps, plan.training.checks)
        record = TrainingRecord(settings=settings, step=len(steps), chosen_step=len(steps), checks=checks)
        return Fitted(cls(language, plan.reasoning, plan.seed), record, _warnings(steps))

    def save(self, store: Store) -> None:
        self._language.save(store)
        store.write_json("reasoning.json", {"settings": self.settings.model_dump(), "seed": self.seed})

    @classmethod
    def load(cls, store: Store, *, device: str = "auto", **_: Any) -> Self:
        from grail.policies.language import LanguagePolicy  # slow to import

        stored = store.read_json("reasoning.json")
        settings = ReasoningSettings.parse(stored["settings"], store.location)
        return cls(LanguagePolicy.load(store, device=device), settings, stored["seed"])


class Plan(Settings):
    """The settings of one training run, with every default filled in."""

    model: str
    embedding_model: str
    language: LanguageSettings
    reasoning: ReasoningSettings
    training: Training
    on_cpu: bool
    processes: int
    seed: int

    @classmethod
    def make(cls, context: TrainingContext, slates: int) -> Self:
        import torch  # slow to import

        from grail.lm.devices import choose_device

        recipe, language, reasoning = context.recipe, context.recipe.language, context.settings
        given = ({} if recipe.regularise else {"kl": 0}) | recipe.training.model_dump(exclude_unset=True)
        if unused := sorted(given.keys() - USED):
            raise InputError(f"reasoning has no use for these settings of [training]: {', '.join(unused)}.")
        on_cpu = choose_device(language.device).type == "cpu"
        if reasoning.vllm and on_cpu:
            raise InputError("TRL generates with vLLM on a GPU only. Under [reasoning], set vllm = false.")
        settings = DEFAULTS | (ON_CPU if on_cpu else ON_GPU)
        settings |= ALL_WEIGHTS if language.weights == "all" else {}
        if given.get("discriminator") == "text":
            settings["discriminator_learning_rate"] = TEXT_DISCRIMINATOR["discriminator_learning_rate"]
        training = Training.parse(settings | given, "training")
        if reasoning.epochs and "steps" not in given:
            batches = math.ceil(reasoning.epochs * slates / training.batch_size)
            training = training.model_copy(update={"steps": batches * training.updates_per_batch})
        processes = reasoning.processes or (
            1 if on_cpu or ":" in language.device else torch.cuda.device_count()
        )
        shared = {name: getattr(recipe, name) for name in ("model", "embedding_model", "language")}
        plan = cls(
            **shared,
            reasoning=reasoning,
            training=training,
            on_cpu=on_cpu,
            processes=processes,
            seed=context.seed,
        )
        if plan.replies % (training.micro_batch_size * processes):
            raise InputError(
                f"A step has batch_size × generations = {plan.replies} replies, which {processes} processes "
                f"cannot share in pieces of micro_batch_size = {training.micro_batch_size}. Change one."
            )
        return plan

    @property
    def replies(self) -> int:
        """In one step, over all processes."""
        return self.training.batch_size * self.reasoning.generations

    def batches(self, choices: Choices) -> np.ndarray:
        """[batches, batch_size] rows. Each column follows people step by step, so that memory has a use."""
        count = math.ceil(self.training.steps / self.training.updates_per_batch)
        needed, person = count * self.training.batch_size, choices.states.person
        epochs = []
        for epoch in range(math.ceil(needed / len(choices))):
            rank = generator(self.seed, "people", epoch).permutation(person.max() + 1)
            epochs.append(np.argsort(rank[person], kind="stable"))
        return np.concatenate(epochs)[:needed].reshape(-1, count).T

    def untrained(self, settings: LanguageSettings, choices: Choices) -> "LanguagePolicy":
        from grail.policies.language import LanguagePolicy  # slow to import

        return LanguagePolicy(self.model, settings, choices.can_decline, derive_seed(self.seed, "policy"))


def recorded(state: NamedArrays) -> Any:
    """The JSON in a checkpoint: each step's measures, the KL weight and the policy's memory."""
    return json.loads(state["record"].tobytes())


def _train(plan: Plan, choices: Choices, scratch: Store) -> NamedArrays:
    """Returns the last checkpoint. Even one GPU gets a process, whose end frees the memory that vLLM took."""
    if plan.on_cpu and plan.processes == 1:
        from grail.training import grpo  # slow to import

        grpo.train(plan, choices, scratch)
        return scratch.read_arrays(CHECKPOINT)
    variables = {}
    if not plan.on_cpu:
        check_gpus(plan.processes, plan.language.device)
        if plan.processes == 1:  # TRL refuses a single process that sees several GPUs
            index, visible = (
                int(plan.language.device.partition(":")[2] or 0),
                os.environ.get("CUDA_VISIBLE_DEVICES"),
            )
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    with handed_over(plan.model_dump(), choices, scratch) as folder:
        run_processes(_train_share, folder, plan.processes, variables)
    return scratch.read_arrays(CHECKPOINT)


def _train_share(folder: Path, rank: int, count: int) -> None:
    """What each process of a group runs."""
    from grail.training import grpo  # slow to import

    settings, choices, scratch = take_over(folder)
    assert scratch, "the result comes back as the last checkpoint"
    plan = Plan(**settings)
    with joined(folder, rank, count, on_cpu=plan.on_cpu):
        grpo.train(plan, choices, scratch)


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

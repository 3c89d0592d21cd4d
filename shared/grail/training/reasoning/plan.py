"""The settings of one training run, and the order in which it meets the slates."""

import math
from typing import Any, Self

import numpy as np
import torch

from grail.core.errors import InputError
from grail.core.randomness import generator
from grail.core.records import Choices
from grail.core.settings import Settings
from grail.lm.devices import choose_device
from grail.policies.settings import LanguageSettings, ReasoningSettings
from grail.training import settings as defaults
from grail.training.settings import Training

# The keys of [training] that mean something here.
USED = {
    *("steps", "batch_size", "micro_batch_size", "updates_per_batch", "learning_rate", "max_gradient_norm"),
    *("cross_entropy", "clip", "kl", "kl_target", "entropy", "checks", "checkpoint_seconds"),
    *("discriminator", "discriminator_model", "discriminator_learning_rate", "discriminator_objective"),
}
DEFAULTS = {"learning_rate": 1e-4, "max_gradient_norm": 1, "kl": 0.04}
ON_CPU = {"steps": 12, "batch_size": 2, "micro_batch_size": 4}
ON_GPU = {"steps": 600, "batch_size": 32, "micro_batch_size": 8, "checkpoint_seconds": 600}


class Plan(Settings):
    model: str
    embedding_model: str
    language: LanguageSettings
    reasoning: ReasoningSettings
    training: Training
    on_cpu: bool
    processes: int
    seed: int

    @classmethod
    def make(cls, given: dict[str, Any], slates: int, **values: Any) -> Self:
        """`given` holds the user's values of [training]."""
        if unused := sorted(given.keys() - USED):
            raise InputError(f"reasoning has no use for these settings of [training]: {', '.join(unused)}.")
        language, reasoning = values["language"], values["reasoning"]
        on_cpu = choose_device(language.device).type == "cpu"
        if reasoning.vllm and on_cpu:
            raise InputError("TRL generates with vLLM on a GPU only. Under [reasoning], set vllm = false.")
        settings = DEFAULTS | (ON_CPU if on_cpu else ON_GPU)
        settings |= defaults.ALL_WEIGHTS if language.weights == "all" else {}
        if given.get("discriminator") == "text":
            settings["discriminator_learning_rate"] = defaults.TEXT_DISCRIMINATOR[
                "discriminator_learning_rate"
            ]
        training = Training.parse(settings | given, "training")
        if reasoning.epochs and "steps" not in given:
            batches = math.ceil(reasoning.epochs * slates / training.batch_size)
            training = training.model_copy(update={"steps": batches * training.updates_per_batch})
        processes = reasoning.processes or (
            1 if on_cpu or ":" in language.device else torch.cuda.device_count()
        )
        plan = cls(**values, training=training, on_cpu=on_cpu, processes=processes)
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

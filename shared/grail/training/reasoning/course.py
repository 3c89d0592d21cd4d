"""One process's share of a training run: its trainer, what it records, and its checkpoints."""

import json
import logging
import tempfile
import time
from typing import Any

import numpy as np
import torch
import transformers

from grail.core import weights
from grail.core.errors import GrailError
from grail.core.progress import track
from grail.core.randomness import derive_seed
from grail.core.records import Choices, NamedArrays, branch, nest
from grail.core.store import Store
from grail.discriminator.networks import CompactDiscriminator, TextDiscriminator
from grail.features.encoder import Encoder, Encoding
from grail.lm.devices import choose_device, choose_dtype, explaining_failures
from grail.policies.language import LanguagePolicy
from grail.training.gail import DiscriminatorTrainer
from grail.training.reasoning.judge import RewardFunction
from grail.training.reasoning.plan import Plan
from grail.training.reasoning.trainer import ReasoningTrainer, configuration

CHECKPOINT = "checkpoint.safetensors"
MEASURES = {
    **{
        name: name
        for name in ("reward", "accuracy", "unparsed", "accuracy_weight", "discriminator_loss", "kl")
    },
    "frac_reward_zero_std": "no_gradient_share",
}
DISCRIMINATOR_PENALTY = 3  # over the number of slates

log = logging.getLogger(__name__)


@explaining_failures()
def run_course(plan: Plan, choices: Choices, scratch: Store) -> None:
    """Trains from the checkpoint in `scratch`, if there is one, and leaves the last one there."""
    state = scratch.read_arrays(CHECKPOINT) if scratch.exists(CHECKPOINT) else {}
    first_step = len(recorded(state)["steps"]) if state else 0
    if first_step == plan.training.steps:
        return
    if first_step:
        log.info("Resuming training from step %d", first_step)
    dtype = choose_dtype(choose_device(plan.language.device), plan.language.precision)
    with tempfile.TemporaryDirectory() as folder:
        arguments = configuration(plan, folder, first_step, bfloat16=dtype == torch.bfloat16)
        if arguments.world_size != plan.processes:
            raise GrailError(
                f"Training was planned for {plan.processes} processes, and runs in {arguments.world_size}. "
                "GRAIL starts them itself: run it plainly, and set processes under [reasoning]."
            )
        settings = plan.language.model_copy(update={"device": str(arguments.device)})
        language = LanguagePolicy(plan.model, settings, choices.can_decline, derive_seed(plan.seed, "policy"))
        trainer = ReasoningTrainer(language, _judge(plan, choices, settings.device), choices, plan, arguments)
        trainer.add_callback(_Recorder(trainer, language.network, state, scratch))
        trainer.train()


def recorded(state: NamedArrays) -> Any:
    return json.loads(state["record"].tobytes())


def _judge(plan: Plan, choices: Choices, device: str) -> RewardFunction:
    seed, settings, adversary = derive_seed(plan.seed, "discriminator"), plan.training, None
    if plan.reasoning.reward != "accuracy" and settings.discriminator == "text":
        name, ordered = settings.discriminator_model, choices.slates.has_positions
        reader = TextDiscriminator(name, choices.can_decline, seed, device, ordered=ordered)
        adversary = DiscriminatorTrainer(reader, settings)
    elif plan.reasoning.reward != "accuracy":
        encoder = Encoder(Encoding.fit(choices.states, choices.slates, plan.embedding_model))
        adversary = DiscriminatorTrainer(CompactDiscriminator.untrained(encoder, choices, seed), settings)
    return RewardFunction(
        adversary, DISCRIMINATOR_PENALTY / len(choices), mixed=plan.reasoning.reward == "mixture"
    )


class _Recorder(transformers.TrainerCallback):
    def __init__(
        self, trainer: ReasoningTrainer, network: torch.nn.Module, state: NamedArrays, scratch: Store
    ) -> None:
        self._trainer, self._network, self._state, self._scratch = trainer, network, state, scratch
        self._steps: list[dict[str, float]] = recorded(state)["steps"] if state else []
        self._saved_at = time.monotonic()
        left = range(trainer.args.max_steps)
        self._progress = iter(track(left, "Training reasoning") if trainer.is_world_process_zero() else left)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        """TRL has by now taken its reference policy from the untrained weights."""
        next(self._progress)
        if not self._state:
            return
        trainer, record = self._trainer, recorded(self._state)
        weights.set_weights(self._network, branch(self._state, "weights"))
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in branch(self._state, "adam").items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = torch.tensor(value)
        trainer.optimizer.load_state_dict({**trainer.optimizer.state_dict(), "state": moments})
        trainer.judge.restore(branch(self._state, "judge"))
        trainer.beta = record["kl_weight"]
        trainer.policy.memory.kept = {tuple(key): tuple(thoughts) for key, thoughts in record["memory"]}

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        if "grad_norm" not in logs:  # the summary at the end
            return
        if not np.isfinite(logs["grad_norm"]):
            raise GrailError("Training diverged: a gradient is not finite. Lower the learning rate.")
        trainer, settings = self._trainer, self._trainer.plan.training
        measures = {ours: logs[theirs] for theirs, ours in MEASURES.items() if logs.get(theirs) is not None}
        self._steps.append(measures | {"kl_weight": trainer.beta})
        if "kl" in measures:
            trainer.adapt_kl_weight(measures["kl"])
        between_batches = len(self._steps) % settings.updates_per_batch == 0
        due = between_batches and time.monotonic() - self._saved_at >= settings.checkpoint_seconds
        if (due or len(self._steps) == settings.steps) and trainer.is_world_process_zero():
            self._save()
        next(self._progress, None)

    def _save(self) -> None:
        trainer = self._trainer
        memory = list(trainer.policy.memory.kept.items())
        record = json.dumps({"steps": self._steps, "kl_weight": trainer.beta, "memory": memory})
        moments = {
            f"{index}/{name}": value.cpu().numpy()
            for index, values in trainer.optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }
        state = nest(weights=weights.get_weights(self._network), adam=moments, judge=trainer.judge.state())
        self._scratch.write_arrays(CHECKPOINT, {"record": np.frombuffer(record.encode(), np.uint8), **state})
        self._saved_at = time.monotonic()

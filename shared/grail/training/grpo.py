"""The paper's own setup (Appendices C.4 and C.5): GRPO on TRL, for a model that thinks and then answers.

gail.py sums over the slate. Here a GRPO group is several sampled replies to one prompt, each a thought and a
label. The reward is that of the labelled option, and TRL computes the group advantage and the clipped ratio.
"""

import bisect
import json
import logging
import tempfile
import time
import warnings
from typing import Any

import datasets
import numpy as np
import torch
import transformers
import trl
from accelerate.utils import gather_object
from scipy.special import expit

from grail.core.errors import GrailError
from grail.core.progress import track
from grail.core.randomness import derive_seed
from grail.core.records import DECLINED, Choices, NamedArrays, branch, nest
from grail.core.store import Store
from grail.features.encoder import Encoder, Encoding
from grail.features.prompts import INSTRUCTION, Situation
from grail.lm.devices import choose_device, choose_dtype, explaining_failures
from grail.lm.interface import Reply
from grail.policies.language import LanguagePolicy
from grail.policies.reasoning import CLOSING, STOPS, ReasoningPolicy
from grail.training.gail import DiscriminatorTrainer
from grail.training.networks import untrained_discriminator
from grail.training.optimiser import restore_training, training_state
from grail.training.reasoning import CHECKPOINT, Plan, recorded

UNPARSED = -1
MIXTURE_RATE = 0.5
MIXTURE_LIMIT = 4.0  # as log odds, so that neither reward is ever lost for good
DISCRIMINATOR_PENALTY = 3  # over the number of slates
# From TRL's names to ours
MEASURES = {
    name: name for name in ("reward", "accuracy", "unparsed", "accuracy_weight", "discriminator_loss", "kl")
}
MEASURES["frac_reward_zero_std"] = "no_gradient_share"

log = logging.getLogger(__name__)


@explaining_failures()
def train(plan: Plan, choices: Choices, scratch: Store) -> None:
    """Trains from the checkpoint in `scratch`, if there is one, and leaves the last one there."""
    state = scratch.read_arrays(CHECKPOINT) if scratch.exists(CHECKPOINT) else {}
    first_step = len(recorded(state)["steps"]) if state else 0
    if first_step == plan.training.steps:
        return
    if first_step:
        log.info("Resuming training from step %d", first_step)
    dtype = choose_dtype(choose_device(plan.language.device), plan.language.precision)
    with tempfile.TemporaryDirectory() as folder:
        arguments = _configuration(plan, folder, first_step, bfloat16=dtype == torch.bfloat16)
        if arguments.world_size != plan.processes:
            raise GrailError(
                f"Training was planned for {plan.processes} processes, and runs in {arguments.world_size}. "
                "GRAIL starts them itself: run it plainly, and set processes under [reasoning]."
            )
        settings = plan.language.model_copy(update={"device": str(arguments.device)})
        language = plan.untrained(settings, choices)
        trainer = ReasoningTrainer(
            language, _reward_function(plan, choices, settings.device), choices, plan, arguments
        )
        trainer.add_callback(_Recorder(trainer, language.network, state, scratch))
        trainer.train()


class RewardFunction:
    """Rewards sampled answers by accuracy, by a discriminator that learns online, or by a mixture of both.

    An answer that names no option earns 0, which no other answer falls below.
    """

    def __init__(self, discriminator: DiscriminatorTrainer | None, penalty: float, *, mixed: bool) -> None:
        self._discriminator, self._penalty, self._mixed = discriminator, penalty, mixed
        self._odds = 0.0

    @property
    def accuracy_weight(self) -> float:
        return float(expit(self._odds)) if self._mixed else float(self._discriminator is None)

    def rewards(self, choices: Choices, options: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """`options` [B, G] holds each reply's place among the options of its prompt, or UNPARSED."""
        parsed = options != UNPARSED
        columns = np.where(options == choices.slates.sizes[:, None], DECLINED, options)
        slate = np.arange(len(choices))[:, None].repeat(options.shape[1], axis=1)
        counts = np.zeros(choices.allowed.shape)
        np.add.at(counts, (slate, columns), parsed)
        measures = {"unparsed": 1 - parsed.mean(), "accuracy": (counts * choices.one_hot).sum() / parsed.size}
        if self._mixed:
            self._rebalance(counts, choices.one_hot)
            measures["accuracy_weight"] = self.accuracy_weight
        table = self.accuracy_weight * choices.one_hot
        if self._discriminator and (answered := parsed.any(axis=1)).any():
            shares = counts[answered] / counts[answered].sum(axis=1, keepdims=True)
            measures["discriminator_loss"] = self._discriminator.learn(
                choices[answered], shares, self._penalty
            )
            table = table + (1 - self.accuracy_weight) * self._discriminator.rewards(choices)
        return table[slate, columns] * parsed, {name: float(value) for name, value in measures.items()}

    def state(self) -> NamedArrays:
        return nest(
            mixture={"odds": np.array([self._odds])},
            adversary=self._discriminator.optimiser.state() if self._discriminator else {},
        )

    def restore(self, state: NamedArrays) -> None:
        self._odds = float(state["mixture/odds"][0])
        if self._discriminator:
            self._discriminator.optimiser.restore(branch(state, "adversary"))

    def _rebalance(self, counts: np.ndarray, one_hot: np.ndarray) -> None:
        """A calibrated policy agrees with itself as often as with people.

        Accuracy sharpens a policy, so it gains weight while people's side is ahead, and loses it after.
        """
        total = counts.sum(axis=1)
        if (rows := total > 1).any():
            with_people = (counts * one_hot).sum(axis=1)[rows] / total[rows]
            with_itself = (counts * (counts - 1)).sum(axis=1)[rows] / (total * (total - 1))[rows]
            odds = self._odds + MIXTURE_RATE * (with_people - with_itself).mean()
            self._odds = float(np.clip(odds, -MIXTURE_LIMIT, MIXTURE_LIMIT))


class ReasoningTrainer(trl.GRPOTrainer):
    """TRL's GRPOTrainer, with replies in two parts, a memory, cross-entropy and an adaptive KL weight.

    It overrides private methods, which is why pyproject.toml bounds the version of TRL.
    """

    def __init__(
        self,
        language: LanguagePolicy,
        reward_function: RewardFunction,
        choices: Choices,
        plan: Plan,
        arguments: trl.GRPOConfig,
    ) -> None:
        self.reward_function, self.plan, self._choices = reward_function, plan, choices
        self.first_step = plan.training.steps - arguments.max_steps
        self.policy = ReasoningPolicy(
            language.model, plan.reasoning, choices.can_decline, plan.language.prompt_tokens, plan.seed
        )
        self._renderer = language.model.renderer
        self._asked: list[Situation] = []
        rows = plan.batches(choices)[self.first_step // plan.training.updates_per_batch :].ravel()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are using 'rollout_func'")
            super().__init__(
                language.network,
                self._rewards,
                arguments,
                datasets.Dataset.from_dict({"row": rows, "prompt": [""] * len(rows)}),
                processing_class=self._renderer.tokenizer,
                rollout_func=self._replies,
            )
        self.remove_callback(transformers.PrinterCallback)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """The schedule of the whole run, taken up where a checkpoint left it."""
        steps, optimizer = self.plan.training.steps, optimizer or self.optimizer
        warmup = int(self.plan.reasoning.warmup * steps)
        [share, *_] = transformers.get_cosine_schedule_with_warmup(optimizer, warmup, steps).lr_lambdas
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: share(self.first_step + step)
        )
        return self.lr_scheduler

    def adapt_kl_weight(self, kl: float) -> None:
        if target := self.plan.training.kl_target:
            error = float(np.clip(kl / target - 1, -0.2, 0.2))
            self.beta *= 1 + error * min(self.plan.replies / self.plan.reasoning.kl_horizon, 1)

    def _send_telemetry(self) -> None:
        """TRL would report each run to the Hugging Face hub."""

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        """Prompts are written here and not beforehand, because they hold the policy's earlier thoughts."""
        step = self.first_step + self.state.global_step
        torch.manual_seed(derive_seed(self.plan.seed, "replies", step, self.accelerator.process_index))
        batch = self._choices[np.array([one["row"] for one in inputs])]
        self._asked = self.policy.situations(batch.states, batch.slates)
        prompts = (self.policy.prompt(INSTRUCTION, situation) for situation in self._asked)
        inputs = [{**one, "prompt": prompt} for one, prompt in zip(inputs, prompts, strict=True)]
        scored: dict[str, Any] = super()._generate_and_score_completions(inputs)
        picked = np.where(batch.chosen < 0, batch.slates.sizes, batch.chosen)
        labels = self._renderer.labels(picked.max() + 1)
        tokens = [self._renderer.encode_answer(f" {labels[option]}")[0] for option in picked]
        return scored | {"human_label": torch.tensor(tokens, device=self.accelerator.device)}

    def _replies(self, prompts: list[str], _: Any) -> dict[str, Any]:
        """A thought, the closing words, which are not trained, and a label."""
        starts = [self._renderer.encode(prompt) for prompt in prompts]
        closing = self._renderer.encode_answer(CLOSING)
        drafts, draft_logs = self._continue(starts, self.plan.reasoning.completion_tokens)
        thoughts = [draft[: self._thought_length(draft)] for draft in drafts]
        answers, answer_logs = self._continue(
            [[*start, *thought, *closing] for start, thought in zip(starts, thoughts, strict=True)], 1
        )
        decode, gap = self._renderer.decode, [0] * len(closing)
        rows = range(len(prompts))
        traces = [
            self.policy.read(self._asked[row], decode(thoughts[row]), decode(answers[row])) for row in rows
        ]
        return {
            "prompt_ids": starts,
            "completion_ids": [[*thoughts[row], *closing, *answers[row]] for row in rows],
            "env_mask": [[*[1] * len(thought), *gap, 1] for thought in thoughts],
            # Only vLLM gives these. TRL uses them to correct for its differences from the trained network.
            "logprobs": draft_logs
            and [[*draft_logs[row][: len(thoughts[row])], *gap, *answer_logs[row]] for row in rows],
            "trace": traces,
        }

    def _continue(self, prompts: list[list[int]], tokens: int) -> tuple[list[list[int]], Any]:
        if self.use_vllm:
            self.vllm_generation.max_completion_length = tokens
        else:
            self.generation_config.max_new_tokens = self.generation_kwargs["max_new_tokens"] = tokens
        completions, log_probabilities, _ = self._generate_single_turn(prompts, None, {}, 1)
        return completions, log_probabilities

    def _thought_length(self, tokens: list[int]) -> int:
        """Up to where the model ended its thought or its turn."""
        decode = self._renderer.decode
        text = decode(tokens)
        if (thought := Reply(text).until(STOPS).text) == text:
            return len(tokens) - (tokens[-1] in self.eos_token_ids)
        return (
            bisect.bisect_right(range(len(tokens)), len(thought), key=lambda end: len(decode(tokens[:end])))
            - 1
        )

    def _rewards(self, row: list[int], trace: list[Any], log_metric: Any, **_: Any) -> list[float]:
        """Every process rewards the whole batch, which keeps their discriminators and memories alike."""
        count = self.num_generations
        rows, traces = np.array(gather_object(row))[::count], gather_object(trace)
        batch = self._choices[rows]
        self.policy.memory.keep(batch.states, batch.slates, [one["thought"] for one in traces[::count]])
        options = np.array([UNPARSED if one["option"] is None else one["option"] for one in traces])
        with torch.enable_grad():
            rewards, measures = self.reward_function.rewards(batch, options.reshape(-1, count))
        for name, value in measures.items():
            log_metric(name, value)
        return list(rewards.reshape(-1, len(row))[self.accelerator.process_index].tolist())

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> torch.Tensor:
        loss: torch.Tensor = super()._compute_loss(model, inputs)
        if not self.plan.training.cross_entropy:
            return loss
        # The same thought, ended with the label that the person picked.
        last = inputs["completion_mask"].sum(dim=1, keepdim=True).long() - 1
        corrected = inputs["completion_ids"].scatter(1, last, inputs["human_label"][:, None])
        logs, _, _ = self._get_per_token_logps_and_entropies(
            model,
            torch.cat([inputs["prompt_ids"], corrected], dim=1),
            torch.cat([inputs["prompt_mask"], inputs["completion_mask"]], dim=1),
            corrected.shape[1],
        )
        tokens = inputs["num_items_in_batch"] / self.accelerator.num_processes  # what TRL divides its loss by
        return loss - self.plan.training.cross_entropy * logs.gather(1, last).sum() / tokens


class _Recorder(transformers.TrainerCallback):
    """Restores a checkpoint, records each step's measures, and writes checkpoints."""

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
        restore_training(self._network, trainer.optimizer, self._state)
        trainer.reward_function.restore(branch(self._state, "judge"))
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
        state = training_state(self._network, trainer.optimizer) | nest(judge=trainer.reward_function.state())
        self._scratch.write_arrays(CHECKPOINT, {"record": np.frombuffer(record.encode(), np.uint8), **state})
        self._saved_at = time.monotonic()


def _reward_function(plan: Plan, choices: Choices, device: str) -> RewardFunction:
    trainer, reward = None, plan.reasoning.reward
    if reward != "accuracy":
        encoder = None
        if plan.training.discriminator == "compact":
            encoder = Encoder(Encoding.fit(choices.states, choices.slates, plan.embedding_model))
        if discriminator := untrained_discriminator(plan.training, encoder, choices, plan.seed, device):
            trainer = DiscriminatorTrainer(discriminator, plan.training)
    return RewardFunction(trainer, DISCRIMINATOR_PENALTY / len(choices), mixed=reward == "mixture")


def _configuration(plan: Plan, folder: str, first_step: int, *, bfloat16: bool) -> trl.GRPOConfig:
    training, reasoning = plan.training, plan.reasoning
    return trl.GRPOConfig(
        output_dir=folder,
        use_cpu=plan.on_cpu,
        bf16=bfloat16,
        max_steps=training.steps - first_step,
        per_device_train_batch_size=training.micro_batch_size,
        gradient_accumulation_steps=plan.replies // (training.micro_batch_size * plan.processes),
        num_generations=reasoning.generations,
        num_iterations=training.updates_per_batch,
        max_completion_length=reasoning.completion_tokens,
        learning_rate=training.learning_rate,
        max_grad_norm=training.max_gradient_norm,
        beta=training.kl,
        epsilon=training.clip,
        entropy_coef=training.entropy,
        loss_type="dapo",  # every token weighs the same, so a long thought does not dilute its answer
        scale_rewards="group" if reasoning.scale_rewards else "none",
        activation_checkpointing=reasoning.gradient_checkpointing,
        use_vllm=reasoning.vllm,
        vllm_mode="colocate",
        generation_kwargs={"stop": list(STOPS)} if reasoning.vllm else None,
        disable_dropout=True,
        shuffle_dataset=False,
        seed=plan.seed % 2**31,
        logging_steps=1,
        save_strategy="no",  # TRL's checkpoints are pickles
        report_to="none",
        disable_tqdm=True,
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
    )

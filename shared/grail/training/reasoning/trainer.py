"""TRL's GRPOTrainer, with replies in two parts, a memory, the cross-entropy term and an adaptive KL weight.

It overrides private methods, which is why pyproject.toml bounds the version of TRL.
"""

import bisect
import warnings
from typing import Any

import datasets
import numpy as np
import torch
import transformers
import trl
from accelerate.utils import gather_object

from grail.core.randomness import derive_seed
from grail.core.records import Choices
from grail.features.prompts import INSTRUCTION, Situation
from grail.lm.interface import Reply
from grail.policies.language import LanguagePolicy
from grail.policies.reasoning import CLOSING, STOPS, ReasoningPolicy
from grail.training.reasoning.judge import UNPARSED, RewardFunction
from grail.training.reasoning.plan import Plan


def configuration(plan: Plan, folder: str, first_step: int, *, bfloat16: bool) -> trl.GRPOConfig:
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


class ReasoningTrainer(trl.GRPOTrainer):
    def __init__(
        self,
        language: LanguagePolicy,
        judge: RewardFunction,
        choices: Choices,
        plan: Plan,
        arguments: trl.GRPOConfig,
    ) -> None:
        self.judge, self.plan, self._choices = judge, plan, choices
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
        """Every process judges the whole batch, which keeps their discriminators and memories alike."""
        count = self.num_generations
        rows, traces = np.array(gather_object(row))[::count], gather_object(trace)
        batch = self._choices[rows]
        self.policy.memory.keep(batch.states, batch.slates, [one.thought for one in traces[::count]])
        options = np.array([UNPARSED if one.option is None else one.option for one in traces])
        with torch.enable_grad():
            rewards, measures = self.judge.rewards(batch, options.reshape(-1, count))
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

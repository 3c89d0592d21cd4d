"""A whole GRAIL step beside a step of TRL's GRPOTrainer."""

import itertools
import tempfile
import time
from contextlib import contextmanager

import datasets
import numpy as np
import peft
import torch
import transformers
import trl

from grail.core import weights
from grail.examples.world import example_world
from grail.logs.reading import load
from grail.training.recipes import Recipe
from tests.benchmarks.speed.inputs import default_trainer
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.lm.doubles import TUNED

GENERATIONS = 4
REPLIES_AT_ONCE = 4  # in TRL's backward pass. One prompt's replies need no padding.


class StepClock(transformers.TrainerCallback):
    """Runs during TRL's steps alone, so that setting its trainer up does not count against it."""

    seconds = 0.0

    def on_step_begin(self, *_, **__):
        self._start = time.perf_counter()

    def on_step_end(self, *_, **__):
        self.seconds += time.perf_counter() - self._start


class QuietTrainer(trl.GRPOTrainer):
    def _send_telemetry(self):
        """TRL would report each run to the Hugging Face hub."""


class Grpo:
    """TRL on a copy of the policy's network, rewarded for starting its reply with the person's choice."""

    def __init__(self, policy, tokens, folder):
        self._policy, self._tokens, self._folder, self.clock = policy, tokens, folder, StepClock()
        # On a processor, plain attention is the faster in training, and the fused kernel in long replies.
        base = transformers.AutoModelForCausalLM.from_pretrained(
            policy.name, dtype=policy.model.dtype, attn_implementation="eager" if tokens < 32 else "sdpa"
        )
        # Float32 adapters, like ours, would make PEFT copy every layer's input.
        lora = policy.network.peft_config["default"]
        self.network = peft.get_peft_model(base, lora, autocast_adapter_dtype=False)
        weights.set_weights(self.network, weights.get_weights(policy.network))

    def step(self, batch):
        renderer = self._policy.model.renderer
        prompts = renderer.tokenizer.batch_decode(self._policy.prompts(batch.states, batch.slates))
        labels = np.array(renderer.labels(batch.slates.item.shape[1] + 1))
        picked = labels[np.where(batch.chosen < 0, batch.slates.sizes, batch.chosen)].tolist()
        arguments = trl.GRPOConfig(
            output_dir=self._folder,
            use_cpu=True,
            bf16=self._policy.model.dtype == torch.bfloat16,
            max_steps=1,
            per_device_train_batch_size=REPLIES_AT_ONCE,
            gradient_accumulation_steps=len(batch) * GENERATIONS // REPLIES_AT_ONCE,
            num_generations=GENERATIONS,
            max_completion_length=self._tokens,
            generation_kwargs={"min_new_tokens": self._tokens},
            beta=0,
            activation_checkpointing=False,
            disable_dropout=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        rows = datasets.Dataset.from_dict({"prompt": prompts, "picked": picked})
        trainer = QuietTrainer(
            self.network,
            _is_right,
            arguments,
            rows,
            processing_class=renderer.tokenizer,
            callbacks=[self.clock],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        assert trainer.state.log_history[0]["completions/min_length"] == self._tokens
        return len(batch)

    @torch.no_grad()
    def probabilities(self, batch):
        renderer, rows = self._policy.model.renderer, np.zeros(batch.allowed.shape)
        for row, prompt, allowed in zip(
            rows, self._policy.prompts(batch.states, batch.slates), batch.allowed, strict=True
        ):
            labels = [renderer.encode_answer(f" {label}")[0] for label in renderer.labels(allowed.sum())]
            logits = self.network(torch.tensor([prompt]), logits_to_keep=1).logits[0, -1]
            row[allowed] = logits[labels].double().softmax(0).numpy()
        return rows


def _is_right(completions, picked, **_):
    return [float(reply.split()[:1] == [label]) for reply, label in zip(completions, picked, strict=True)]


@contextmanager
def train_vs_trl(tokens):
    choices = load(example_world(people=200).data).choices()
    trainer = default_trainer(Recipe(model=TUNED, language={"device": "cpu"}), choices)
    policy, first = trainer.policy, trainer.batch(0).choices
    trainer.step(0)  # so that the adapter which the two sides are compared on is not zero
    our_steps, their_steps = itertools.count(1), itertools.count(1)

    def step():
        trainer.step(number := next(our_steps))
        return len(trainer.batch(number).choices)

    with tempfile.TemporaryDirectory() as folder:
        peer = Grpo(policy, tokens, folder)
        gaps = np.abs(peer.probabilities(first) - policy.probabilities(first.states, first.slates))
        yield Pair(
            Side("GRAIL", step),
            Side(
                f"TRL {trl.__version__}",
                lambda: peer.step(trainer.batch(next(their_steps)).choices),
                lambda: peer.clock.seconds,
            ),
            "slates a second",
            f"{TUNED} with LoRA of rank {policy.settings.lora_rank} on every linear layer. In each turn both "
            f"sides take one step on the same {len(first)} slates of the example world. "
            f"Ours writes and tokenises the prompts, "
            f"and updates the discriminator and the policy. TRL draws {GENERATIONS} replies of {tokens} "
            "tokens for each, with no reference model, no activation checkpointing and no vLLM.",
            agree(
                "The mean gap in an option's probability, with one adapter", gaps[first.allowed].mean(), 0.02
            ),
            {"prompt_tokens": np.mean([len(one) for one in policy.prompts(choices.states, choices.slates)])},
        )

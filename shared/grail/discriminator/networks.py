"""The two networks for D of Equation 1. Each scores every choice of a slate, given the history."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from grail.core import weights
from grail.core.pretrained import lasting_name, loading, pinned
from grail.core.records import Choices, Slates, States, batches
from grail.features.encoder import Encoder, Encoding
from grail.features.prompts import Situation, situations
from grail.features.scorer import Scorer, Widths
from grail.lm.devices import choose_device

MEMORY_UNITS = 16
MOST_TOKENS = 512
TEXTS_AT_ONCE = 16


class CompactDiscriminator:
    """The default: the compact network, with a GRU over the latest actions as the hidden state h."""

    def __init__(
        self, encoder: Encoder, widths: Widths, action_width: int, can_decline: bool, seed: int = 0
    ) -> None:
        self.encoder, self._widths, self._can_decline = encoder, widths, can_decline
        with weights.seeded(seed):
            # Without biases, padding leaves the memory at zero.
            self._memory = nn.GRU(action_width, MEMORY_UNITS, bias=False, batch_first=True)
            self._scorer = Scorer(widths)
        self.network: nn.Module = nn.ModuleDict({"memory": self._memory, "scorer": self._scorer})

    @classmethod
    def untrained(cls, encoder: Encoder, choices: Choices, seed: int) -> Self:
        example = encoder(choices.states[:1], choices.slates[:1])
        widths = Widths.of(encoder.encoding, example, more_context=MEMORY_UNITS)
        return cls(encoder, widths, example.sequence.shape[2], choices.can_decline, seed)

    @classmethod
    def of_shape(cls, shape: Mapping[str, Any], source: str) -> Self:
        encoder, widths = (
            Encoder(Encoding.parse(shape["encoding"], source)),
            Widths.parse(shape["widths"], source),
        )
        return cls(encoder, widths, shape["action_width"], shape["can_decline"])

    def shape(self) -> dict[str, Any]:
        return {
            "kind": "compact",
            "encoding": self.encoder.encoding.model_dump(),
            "widths": self._widths.model_dump(),
            "action_width": self._memory.input_size,
            "can_decline": self._can_decline,
        }

    def human_logits(self, states: States, slates: Slates) -> torch.Tensor:
        """[B, M + 1] the log odds that a person made each choice, centred within its slate."""
        features = self.encoder(states, slates)
        _, memory = self._memory(torch.from_numpy(features.sequence))
        context = torch.cat([torch.from_numpy(features.context), memory[0]], dim=1)
        scores = self._scorer.forward(features, context)
        # People and the policy meet the same slates, so only differences within one can tell them apart.
        allowed = torch.from_numpy(slates.allowed(self._can_decline))
        return scores - (scores * allowed).sum(dim=1, keepdim=True) / allowed.sum(dim=1, keepdim=True)

    def penalty(self) -> torch.Tensor:
        return sum((weight.square().sum() for weight in self._memory.parameters()), self._scorer.penalty())


class TextDiscriminator:
    """The paper's (Appendix C.6): a small Transformer that reads a choice in its context."""

    def __init__(
        self, name: str, can_decline: bool, seed: int, device: str = "auto", *, ordered: bool = True
    ) -> None:
        """Unless `ordered`, it is never told where an option stood."""
        from transformers import AutoModel, AutoTokenizer  # slow to import

        self._ordered = ordered
        self._name, self._can_decline, self._device = name, can_decline, choose_device(device)
        with loading(name), weights.seeded(seed):
            self._tokenizer = AutoTokenizer.from_pretrained(
                name, revision=pinned(name), split_special_tokens=True
            )
            self._reader = AutoModel.from_pretrained(name, revision=pinned(name), use_safetensors=True)
            self._head = torch.nn.Linear(self._reader.config.hidden_size, 1)
        torch.nn.init.zeros_(self._head.weight)
        modules = torch.nn.ModuleDict({"reader": self._reader, "head": self._head})
        self.network: torch.nn.Module = modules.to(self._device).eval()

    def human_logits(self, states: States, slates: Slates) -> torch.Tensor:
        states, write = (states, _texts) if self._ordered else (states.without_positions(), _unordered_texts)
        texts = [text for seen in situations(states, slates, self._can_decline) for text in write(seen)]
        # There is a text for every option, so activations are recomputed and not kept.
        logits = [
            checkpoint(self._read, texts[rows], use_reentrant=False)
            for rows in batches(len(texts), TEXTS_AT_ONCE)
        ]
        allowed = slates.allowed(self._can_decline)
        return torch.zeros(allowed.shape).masked_scatter(torch.from_numpy(allowed), torch.cat(logits).cpu())

    def shape(self) -> dict[str, Any]:
        return {
            "kind": "text",
            "name": lasting_name(self._name),
            "can_decline": self._can_decline,
            "ordered": self._ordered,
        }

    def penalty(self) -> torch.Tensor:
        return torch.zeros(())

    def _read(self, texts: list[str]) -> torch.Tensor:
        inputs = self._tokenizer(
            texts, truncation=True, max_length=MOST_TOKENS, padding=True, return_tensors="pt"
        ).to(self._device)
        tokens = self._reader(**inputs).last_hidden_state
        mask = inputs["attention_mask"][..., None]
        return self._head((tokens * mask).sum(dim=1) / mask.sum(dim=1))[:, 0]


def _texts(situation: Situation) -> list[str]:
    """A text for each choice. The choice and its position come first, where truncation cannot reach them."""
    numbers = np.arange(1, len(situation.options) + 1).astype(str).tolist()
    context = situation.text(numbers)
    return [
        f"Picked {number} of {len(numbers)}: {option}\n{context}"
        for number, option in zip(numbers, situation.options, strict=True)
    ]


def _unordered_texts(situation: Situation) -> list[str]:
    context = replace(situation, options=tuple(sorted(situation.options))).text("-" * len(situation.options))
    return [f"Picked: {option}\n{context}" for option in situation.options]

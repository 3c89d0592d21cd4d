"""The paper's discriminator: a small Transformer that reads a choice in its context."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint
from transformers import AutoModel, AutoTokenizer

from grail.core import weights
from grail.core.pretrained import lasting_name, loading
from grail.core.records import Slates, States, batches
from grail.features.prompts import Situation, situations
from grail.lm.devices import choose_device

MOST_TOKENS = 512
TEXTS_AT_ONCE = 16


class TextDiscriminator:
    def __init__(
        self, name: str, can_decline: bool, seed: int, device: str = "auto", *, ordered: bool = True
    ) -> None:
        """Unless `ordered`, it is never told where an option stood."""
        self._ordered = ordered
        self._name, self._can_decline, self._device = name, can_decline, choose_device(device)
        with loading(name), weights.seeded(seed):
            self._tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
            self._reader = AutoModel.from_pretrained(name, use_safetensors=True)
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
    """The choice and its position come first, where truncation cannot reach them."""
    numbers = np.arange(1, len(situation.options) + 1).astype(str).tolist()
    context = situation.text(numbers)
    return [
        f"Picked {number} of {len(numbers)}: {option}\n{context}"
        for number, option in zip(numbers, situation.options, strict=True)
    ]


def _unordered_texts(situation: Situation) -> list[str]:
    context = replace(situation, options=tuple(sorted(situation.options))).text("-" * len(situation.options))
    return [f"Picked: {option}\n{context}" for option in situation.options]

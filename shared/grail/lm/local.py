"""The transformers back end: a causal language model in this process."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from grail.core.errors import InputError
from grail.core.pretrained import loading
from grail.core.progress import track
from grail.lm.devices import choose_device, choose_dtype
from grail.lm.vocabulary import Vocabulary

Tokens = Sequence[int]


class TransformersModel:
    def __init__(
        self, name: str, device: str = "auto", precision: str = "auto", batch_tokens: int | None = None
    ) -> None:
        self.name = name
        self.vocabulary = Vocabulary(name)
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, precision)
        self.batch_tokens = batch_tokens or (1024 if self.device.type == "cpu" else 16384)
        with loading(name):
            network = AutoModelForCausalLM.from_pretrained(name, dtype=self.dtype, use_safetensors=True)
        self.network = network.to(self.device).eval()
        self.context_tokens: int | None = getattr(network.config, "max_position_embeddings", None)

    @torch.no_grad()
    def score(self, prompts: Sequence[str], answers: Sequence[Sequence[str]]) -> np.ndarray:
        # Answers that differ only in their last token share one pass.
        passes: dict[tuple[int, ...], list[tuple[int, int, list[int]]]] = {}
        for row, (prompt, options) in enumerate(zip(prompts, answers, strict=True)):
            prompt_tokens = self.vocabulary.encode(prompt)
            for column, answer in enumerate(options):
                tokens = self.vocabulary.encode_answer(answer)
                if not tokens or not prompt_tokens:
                    raise InputError("A prompt or an answer is empty, so it cannot be scored.")
                passes.setdefault((*prompt_tokens, *tokens[:-1]), []).append((row, column, tokens))

        scores = np.full((len(prompts), max(map(len, answers), default=0)), -np.inf)
        sequences = list(passes)
        for batch in track(list(self.batches(sequences)), "Scoring"):
            longest = max(len(tokens) for index in batch for _, _, tokens in passes[sequences[index]])
            inputs = self._inputs([sequences[index] for index in batch])
            logits = self.network(**inputs, logits_to_keep=longest).logits[:, -longest:]
            for index, log_probabilities in zip(batch, logits.float().log_softmax(-1).cpu(), strict=True):
                for row, column, tokens in passes[sequences[index]]:
                    scores[row, column] = log_probabilities[range(-len(tokens), 0), tokens].sum()
        return scores

    def next_token_logits(self, prompts: Sequence[Tokens], candidates: Tokens) -> torch.Tensor:
        """[B, C] with gradients. Only the last position meets the output layer, and only C rows of it."""
        head = self.network.get_output_embeddings()
        rows = list(candidates)
        batches = list(self.batches(prompts))
        hidden = []
        for batch in batches:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
                output = self.network.base_model(**self._inputs([prompts[index] for index in batch]))
            hidden.append(output.last_hidden_state[:, -1].float())
        logits = torch.cat(hidden)[np.argsort(np.concatenate(batches))] @ head.weight[rows].float().T
        if head.bias is not None:
            logits = logits + head.bias[rows]
        return self._finish_logits(logits)

    def batches(self, sequences: Sequence[Tokens]) -> Iterator[list[int]]:
        """Indices of sequences of like length, so that little of a batch is padding."""
        batch: list[int] = []
        for index in sorted(range(len(sequences)), key=lambda index: len(sequences[index])):
            if batch and (len(batch) + 1) * len(sequences[index]) > self.batch_tokens:
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch

    def _finish_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """What some architectures do after their output layer: Cohere and Granite scale, Gemma caps."""
        config = self.network.config
        logits = logits * (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        cap = getattr(config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    def _inputs(self, sequences: Sequence[Tokens]) -> dict[str, torch.Tensor | bool]:
        """Padded on the left, so that every sequence ends at the last position."""
        width = max(map(len, sequences))
        if self.context_tokens and width > self.context_tokens:
            raise InputError(
                f"A prompt has {width:,} tokens, and '{self.name}' reads at most {self.context_tokens:,}. "
                "Shorten it, or use a model with a longer context."
            )
        ids = torch.tensor([[0] * (width - len(tokens)) + list(tokens) for tokens in sequences])
        mask = torch.tensor([[0] * (width - len(tokens)) + [1] * len(tokens) for tokens in sequences])
        return {
            "input_ids": ids.to(self.device),
            "attention_mask": mask.to(self.device),
            "position_ids": (mask.cumsum(1) - 1).clamp(min=0).to(self.device),
            "use_cache": False,
        }

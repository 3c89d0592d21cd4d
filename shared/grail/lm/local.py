"""The transformers back end: a causal language model in this process."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from grail.core.pretrained import loading
from grail.core.progress import track
from grail.core.randomness import generator, sample
from grail.lm.devices import choose_device, choose_dtype
from grail.lm.interface import Reply, Sampling
from grail.lm.prefixes import SharedPrefixes, TokenTree
from grail.lm.scoring import Reading, TokenModel

Tokens = Sequence[int]
PROMPTS_AT_ONCE = 16
KEPT_TOKENS = 16384


class TransformersModel(TokenModel):
    """With `frozen`, what one call has read serves the next, so the weights must not change."""

    def __init__(
        self,
        name: str,
        device: str = "auto",
        precision: str = "auto",
        batch_tokens: int | None = None,
        *,
        frozen: bool = False,
        exact_weights: bool = False,
    ) -> None:
        """`exact_weights` keeps the weights in float32, whatever the precision of the arithmetic."""
        super().__init__(name)
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, precision)
        self.batch_tokens = batch_tokens or (1024 if self.device.type == "cpu" else 16384)
        kept_as = torch.float32 if exact_weights else self.dtype
        with loading(name):
            network = AutoModelForCausalLM.from_pretrained(name, dtype=kept_as, use_safetensors=True)
        self.network = network.to(self.device).eval()
        self.context_tokens = getattr(network.config, "max_position_embeddings", None)
        self.parameters = network.num_parameters()
        self._kept_reader = self._reader() if frozen else None

    def freeze(self) -> None:
        """As `frozen`, for a model whose training has ended."""
        self._kept_reader = self._reader()

    @torch.no_grad()
    def read(self, readings: Sequence[Reading]) -> list[np.ndarray]:
        reader = self._kept_reader or self._reader()
        tables = {}
        for group in track(_groups([reading.prompt for reading in readings]), "Scoring"):
            reader.make_room([readings[index].prompt for index in group])
            ends = {}
            for index in group:
                prompt_end = reader.tree.add(readings[index].prompt)
                ends[index] = [reader.tree.add(branch, prompt_end) for branch in readings[index].branches]
            for index in group:
                log_probabilities = self._logits(reader.states(ends[index])).log_softmax(-1)
                tables[index] = log_probabilities[:, readings[index].candidates].cpu().numpy()
        return [tables[index] for index in range(len(readings))]

    @torch.no_grad()
    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        reader = self._kept_reader or self._reader()
        encoded = [self.vocabulary.encode(prompt) for prompt in prompts]
        self.check_length(max(map(len, encoded), default=0) + sampling.max_tokens)
        configured = self.network.generation_config.eos_token_id
        last_tokens = {self.vocabulary.tokenizer.eos_token_id, *np.atleast_1d(configured)}
        replies = {}
        for group in _groups(encoded):
            reader.make_room([encoded[index] for index in group])
            ends = {index: reader.tree.add(encoded[index]) for index in group}
            draws = {index: generator(seeds[index], "tokens") for index in group}
            written: dict[int, list[int]] = {index: [] for index in group}
            while ends:
                logits = self._logits(reader.states(list(ends.values())))
                tokens = _draw(logits, sampling.temperature, [draws[index].random() for index in ends])
                for index, token in zip(list(ends), tokens, strict=True):
                    end = ends.pop(index)
                    written[index].append(token)
                    reply = Reply(self.vocabulary.decode(written[index]), token not in last_tokens)
                    replies[index] = reply.until(sampling.stop)
                    if replies[index].cut_short and len(written[index]) < sampling.max_tokens:
                        ends[index] = reader.tree.add([token], end)
        return [replies[index] for index in range(len(prompts))]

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

    def _reader(self) -> "SharedPrefixes | _SeparatePasses":
        if SharedPrefixes.suits(self.network):
            # The mask is square in a chunk's length, so chunks are shorter than batches.
            return SharedPrefixes(self.network, max(self.batch_tokens // 4, 1), KEPT_TOKENS)
        return _SeparatePasses(self._last_states)

    def _last_states(self, sequences: Sequence[Tokens]) -> torch.Tensor:
        """One at a time, since padding would disturb a recurrent layer."""
        outputs = (self.network.base_model(**self._inputs([tokens])) for tokens in sequences)
        return torch.cat([output.last_hidden_state[:, -1] for output in outputs])

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        head = self.network.get_output_embeddings()
        return self._finish_logits(head(states.to(head.weight.dtype)).float())

    def _finish_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """What some architectures do after their output layer: Cohere and Granite scale, Gemma caps."""
        config = self.network.config
        logits = logits * (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        cap = getattr(config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    def _inputs(self, sequences: Sequence[Tokens]) -> dict[str, torch.Tensor | bool]:
        """Padded on the left, so that every sequence ends at the last position."""
        width = max(map(len, sequences))
        self.check_length(width)
        ids = torch.tensor([[0] * (width - len(tokens)) + list(tokens) for tokens in sequences])
        mask = torch.tensor([[0] * (width - len(tokens)) + [1] * len(tokens) for tokens in sequences])
        return {
            "input_ids": ids.to(self.device),
            "attention_mask": mask.to(self.device),
            "position_ids": (mask.cumsum(1) - 1).clamp(min=0).to(self.device),
            "use_cache": False,
        }


class _SeparatePasses:
    """Reads each prompt from its start, for architectures that cannot share a prefix."""

    def __init__(self, last_states: Callable[[Sequence[Tokens]], torch.Tensor]) -> None:
        self.tree = TokenTree()
        self._last_states = last_states

    def make_room(self, prompts: Sequence[Tokens]) -> None:
        self.tree = TokenTree()

    def states(self, nodes: Sequence[int]) -> torch.Tensor:
        return self._last_states([[self.tree.tokens[step] for step in self.tree.path(end)] for end in nodes])


def _groups(prompts: Sequence[list[int]]) -> list[list[int]]:
    """Indices, sorted so that prompts which start alike are read together."""
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    return [order[start : start + PROMPTS_AT_ONCE] for start in range(0, len(order), PROMPTS_AT_ONCE)]


def _draw(logits: torch.Tensor, temperature: float, draws: list[float]) -> list[int]:
    if not temperature:
        return logits.argmax(-1).tolist()
    return list(sample((logits / temperature).softmax(-1).cpu().numpy(), np.array(draws)).tolist())

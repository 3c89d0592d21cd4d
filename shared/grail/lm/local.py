"""The transformers backend: a causal language model in this process."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from grail.core.pretrained import loading
from grail.core.progress import track
from grail.core.randomness import generator, sample
from grail.core.records import batches
from grail.lm.decoder import Decoder
from grail.lm.devices import can_compile, choose_device, choose_dtype
from grail.lm.interface import Reply, Sampling
from grail.lm.passes import Passes
from grail.lm.prefixes import SharedPrefixes
from grail.lm.scoring import Reading, TokenModel
from grail.lm.tree import Tokens, TokenTree

KEPT_TOKENS = 16384
LOGITS_AT_ONCE = 512  # rows, each as wide as the vocabulary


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
        on_cpu = self.device.type == "cpu"
        self._batch_tokens = batch_tokens or (1024 if on_cpu else 16384)
        self._prompts_at_once = 16 if on_cpu else 64
        kept_as = torch.float32 if exact_weights else self.dtype
        with loading(name):
            network = AutoModelForCausalLM.from_pretrained(name, dtype=kept_as, use_safetensors=True)
        self.network = network.to(self.device).eval()
        self.context_tokens = getattr(network.config, "max_position_embeddings", None)
        self.parameters = network.num_parameters()
        self._decoder = None
        if Decoder.suits(network):
            self._decoder = Decoder(network, self.dtype, compiled=can_compile(self.device))
        self._passes = Passes(network, self._decoder, self.dtype, self._batch_tokens)
        self._kept_reader = self._reader() if frozen else None

    def freeze(self) -> None:
        """As `frozen`, for a model whose training has ended."""
        self._kept_reader = self._reader()

    @torch.no_grad()
    def read(self, readings: Sequence[Reading]) -> list[np.ndarray]:
        reader = self._kept_reader or self._reader()
        tables = {}
        for group in track(self._groups([reading.prompt for reading in readings]), "Scoring"):
            asked = [readings[index] for index in group]
            ends = _add(reader, [reading.prompt for reading in asked])
            nodes = [
                reader.tree.add(b, end) for each, end in zip(asked, ends, strict=True) for b in each.branches
            ]
            candidates = np.unique(np.concatenate([reading.candidates for reading in asked]))
            rows = self._log_probabilities(reader.states(nodes), candidates.tolist())
            for index, reading in zip(group, asked, strict=True):
                table = np.array(list(islice(rows, len(reading.branches))))
                tables[index] = table[:, candidates.searchsorted(reading.candidates)]
        return [tables[index] for index in range(len(readings))]

    @torch.no_grad()
    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        reader = self._kept_reader or self._reader()
        encoded = self.vocabulary.encode_all(prompts)
        self.check_length(max(map(len, encoded), default=0) + sampling.max_tokens)
        configured = self.network.generation_config.eos_token_id
        last_tokens = {self.vocabulary.tokenizer.eos_token_id, *np.atleast_1d(configured)}
        replies = {}
        for group in self._groups(encoded):
            ends = dict(zip(group, _add(reader, [encoded[index] for index in group]), strict=True))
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
        self.check_length(max(map(len, prompts)))
        if self._kept_reader and not torch.is_grad_enabled():
            states = self._kept_reader.states(_add(self._kept_reader, prompts))
        else:
            states = self._passes.last_states(prompts)
        head, rows = self.network.get_output_embeddings(), list(candidates)
        logits = states.float() @ head.weight[rows].float().T
        if head.bias is not None:
            logits = logits + head.bias[rows]
        return self._finish_logits(logits)

    def _groups(self, prompts: Sequence[list[int]]) -> list[list[int]]:
        """Indices, sorted so that prompts which start alike are read together."""
        order = sorted(range(len(prompts)), key=prompts.__getitem__)
        return [order[rows] for rows in batches(len(order), self._prompts_at_once)]

    def _reader(self) -> "Reader":
        if self._decoder or SharedPrefixes.suits(self.network):
            return SharedPrefixes(self.network, self._decoder, self._batch_tokens, KEPT_TOKENS)
        return _SeparatePasses(self._passes.read_padded)

    def _log_probabilities(self, states: torch.Tensor, candidates: list[int]) -> Iterator[np.ndarray]:
        for piece in states.split(LOGITS_AT_ONCE):
            yield from self._logits(piece).log_softmax(-1)[:, candidates].cpu().numpy()

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        head = self.network.get_output_embeddings()
        return self._finish_logits(head(states.to(head.weight.dtype)).float())

    def _finish_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """What some architectures do after their output layer: Cohere and Granite scale, Gemma caps."""
        config = self.network.config
        logits = logits * (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        cap = getattr(config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits


class _SeparatePasses:
    """Reads each prompt from its start, for architectures that cannot share a prefix."""

    def __init__(self, last_states: Callable[[Sequence[Tokens]], torch.Tensor]) -> None:
        self.tree = TokenTree()
        self._last_states = last_states

    def make_room(self, prompts: Sequence[Tokens]) -> None:
        self.tree = TokenTree()

    def states(self, nodes: Sequence[int]) -> torch.Tensor:
        """One at a time, since padding would disturb a recurrent layer."""
        prompts = ([self.tree.tokens[step] for step in self.tree.path(end)] for end in nodes)
        return torch.cat([self._last_states([prompt]) for prompt in prompts])


Reader = SharedPrefixes | _SeparatePasses


def _add(reader: Reader, prompts: Sequence[Tokens]) -> list[int]:
    """The node at which each prompt ends."""
    reader.make_room(prompts)
    return [reader.tree.add(prompt) for prompt in prompts]


def _draw(logits: torch.Tensor, temperature: float, draws: list[float]) -> list[int]:
    if not temperature:
        return logits.argmax(-1).tolist()
    return list(sample((logits / temperature).softmax(-1).cpu().numpy(), np.array(draws)).tolist())

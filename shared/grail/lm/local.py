"""The transformers backend: a causal language model in this process."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from grail.core.progress import track
from grail.core.randomness import generator, sample
from grail.core.records import batches
from grail.lm.devices import can_compile, choose_device, choose_dtype, explaining_failures
from grail.lm.fast.decoder import Decoder
from grail.lm.fast.passes import Passes, SharedPrefixes
from grail.lm.fast.probe import Check, Probe
from grail.lm.fast.tree import Tokens, TokenTree
from grail.lm.interface import Reading, Reply, Sampling, TokenModel
from grail.lm.network import DeviceMap, OwnPass, devices_of, load_network
from grail.lm.render import PROMPT_FORMAT
from grail.lm.usage import metered

KEPT_TOKENS = 16384

log = logging.getLogger(__name__)


class TransformersModel(TokenModel):
    """A model in this process. With `frozen`, what one call reads serves the next, so it must not train."""

    @explaining_failures()
    def __init__(
        self,
        name: str,
        device: str = "auto",
        precision: str = "auto",
        batch_tokens: int | None = None,
        *,
        frozen: bool = False,
        exact_weights: bool = False,
        device_map: DeviceMap | None = None,
        prompt_format: int = PROMPT_FORMAT,
    ) -> None:
        """`exact_weights` keeps the weights in float32, whatever the precision of the arithmetic."""
        super().__init__(name, prompt_format=prompt_format)
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, precision)
        on_cpu = self.device.type == "cpu"
        self._batch_tokens = batch_tokens or (1024 if on_cpu else 16384)
        self._prompts_at_once = 16 if on_cpu else 64
        self._logits_at_once = 64 if on_cpu else 512  # rows, each as wide as the vocabulary
        kept_as = torch.float32 if exact_weights else self.dtype
        self.network = network = load_network(name, kept_as, device_map or {"": str(self.device)})
        self.context_tokens = getattr(network.config.get_text_config(), "max_position_embeddings", None)
        self.parameters = network.num_parameters()
        self._decoder = None
        if Decoder.suits(network) and len(devices_of(network)) == 1:
            self._decoder = Decoder(network, self.dtype, compiled=can_compile(network.device))
        self._passes = Passes(network, self._decoder, self.dtype, self._batch_tokens)
        self._own = OwnPass(network, self.dtype)
        self._kept_reader = self._new_reader() if frozen else None

        words = self.renderer.ordinary_tokens(below=len(network.get_input_embeddings().weight))
        start, grows = self.renderer.start, not self._decoder
        probe = Probe(network, self._own, self.dtype, start, words, self.context_tokens, grows)
        self._sharing = Check(probe, self._shared_logits, f"Sharing text between the prompts of '{name}'")
        batching = f"Batching the prompts of '{name}'"
        self._batching = Check(probe, self._probed_batch, batching)
        self._gradients = Check(probe, self._probed_batch, batching, gradients=True)
        self._can_share = SharedPrefixes.suits(network)
        if frozen and not self._can_share:
            log.warning("'%s' cannot share text between prompts here, so it will be slow.", name)
        elif frozen:
            self._sharing.holds()

    def freeze(self) -> None:
        """As `frozen`, for a model whose training has ended."""
        self._kept_reader = self._new_reader()

    @torch.no_grad()
    @explaining_failures()
    def read(self, readings: Sequence[Reading]) -> list[np.ndarray]:
        with metered(sum(reading.tokens for reading in readings)):
            return self._read(readings)

    def _read(self, readings: Sequence[Reading]) -> list[np.ndarray]:
        lengths = (len(each.prompt) + max(map(len, each.branches)) for each in readings)
        reader = self._reader(max(lengths, default=0))
        tables = {}
        for group in track(self._groups([reading.prompt for reading in readings]), "Scoring"):
            asked = [readings[index] for index in group]
            ends = _add(reader, [reading.prompt for reading in asked])
            nodes = [
                reader.tree.add(b, end) for each, end in zip(asked, ends, strict=True) for b in each.branches
            ]
            candidates = np.unique(np.concatenate([reading.candidates for reading in asked]))
            rows = self._log_probabilities(reader, nodes, candidates.tolist())
            for index, reading in zip(group, asked, strict=True):
                table = np.array(list(islice(rows, len(reading.branches))))
                tables[index] = table[:, candidates.searchsorted(reading.candidates)]
        return [tables[index] for index in range(len(readings))]

    @torch.no_grad()
    @explaining_failures()
    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        encoded = self.renderer.encode_all(prompts)
        self.check_length(longest := max(map(len, encoded), default=0) + sampling.max_tokens)
        reader = self._reader(longest)
        configured = self.network.generation_config.eos_token_id
        last_tokens = {self.renderer.tokenizer.eos_token_id, *np.atleast_1d(configured)}
        replies = {}
        for group in self._groups(encoded):
            with metered(sum(len(encoded[index]) + sampling.max_tokens for index in group)) as usage:
                ends = dict(zip(group, _add(reader, [encoded[index] for index in group]), strict=True))
                draws = {index: generator(seeds[index], "tokens") for index in group}
                written: dict[int, list[int]] = {index: [] for index in group}
                while ends:
                    logits = self._logits(reader, list(ends.values()))
                    tokens = _draw(logits, sampling.temperature, [draws[index].random() for index in ends])
                    for index, token in zip(list(ends), tokens, strict=True):
                        end = ends.pop(index)
                        written[index].append(token)
                        reply = Reply(self.renderer.decode(written[index]), token not in last_tokens)
                        replies[index] = reply.until(sampling.stop)
                        if replies[index].cut_short and len(written[index]) < sampling.max_tokens:
                            ends[index] = reader.tree.add([token], end)
                usage.tokens = sum(len(encoded[index]) + len(written[index]) for index in group)
        return [replies[index] for index in range(len(prompts))]

    @explaining_failures()
    def next_token_logits(self, prompts: Sequence[Tokens], candidates: Tokens | None) -> torch.Tensor:
        """[B, C] with gradients, if they are on. Without `candidates`, of every token."""
        self.check_length(longest := max(map(len, prompts)))
        learning = torch.is_grad_enabled()
        if self._kept_reader and not learning and self._shares(longest):
            return self._some_logits(self._kept_reader.states(_add(self._kept_reader, prompts)), candidates)
        if self._batching.holds(longest) and (not learning or self._gradients.holds()):
            return self._some_logits(self._passes.last_states(prompts), candidates)
        return self._own(prompts, candidates)

    def log_likelihoods(self, prompts: Sequence[Tokens], answers: Sequence[Sequence[Tokens]]) -> torch.Tensor:
        """[B, A] of each prompt's answers, with gradients. Zero on padding. Shared text is read once."""
        width, forks, cells = max(map(len, answers)), dict[tuple[int, tuple[int, ...]], int](), []
        for row, own in enumerate(answers):
            for column, answer in enumerate(own):
                for end, token in enumerate(answer):
                    fork = forks.setdefault((row, tuple(answer[:end])), len(forks))
                    cells.append((row * width + column, fork, token))
        logits = self.next_token_logits([[*prompts[row], *begun] for row, begun in forks], None)
        cell, at, tokens = torch.tensor(cells, device=logits.device).T
        sums = logits.new_zeros(len(prompts) * width).index_add(0, cell, logits.log_softmax(-1)[at, tokens])
        return sums.view(-1, width)

    def _groups(self, prompts: Sequence[list[int]]) -> list[list[int]]:
        """Indices, sorted so that prompts which start alike are read together."""
        order = sorted(range(len(prompts)), key=prompts.__getitem__)
        return [order[rows] for rows in batches(len(order), self._prompts_at_once)]

    def _shares(self, longest: int) -> bool:
        return self._can_share and self._sharing.holds(longest)

    def _reader(self, longest: int) -> "Reader":
        return (self._kept_reader or self._new_reader()) if self._shares(longest) else _SeparatePrompts()

    def _new_reader(self) -> SharedPrefixes:
        return SharedPrefixes(self.network, self._decoder, self._batch_tokens, KEPT_TOKENS)

    def _shared_logits(self, prompts: Sequence[Tokens], candidates: Tokens) -> torch.Tensor:
        """Shared logits, for the probe. The last token comes after the rest is kept, as in generation."""
        reader = self._new_reader()
        reader.states(_add(reader, [*prompts[:-1], prompts[-1][:-1]]))
        return self._logits(reader, [reader.tree.add(prompt) for prompt in prompts])[:, list(candidates)]

    def _probed_batch(self, prompts: Sequence[Tokens], candidates: Tokens) -> torch.Tensor:
        """A batch's logits, for the probe, with room for a short prompt beside its two long ones."""
        return self._some_logits(self._passes.last_states(prompts, 3 * max(map(len, prompts))), candidates)

    def _log_probabilities(
        self, reader: "Reader", nodes: Sequence[int], candidates: list[int]
    ) -> Iterator[np.ndarray]:
        for rows in batches(len(nodes), self._logits_at_once):
            logits = self._logits(reader, nodes[rows], candidates)
            yield from logits.log_softmax(-1)[:, candidates].cpu().numpy()

    def _logits(self, reader: "Reader", nodes: Sequence[int], exact: Tokens = ()) -> torch.Tensor:
        """[N, vocabulary] with `exact` tokens in float32, as bfloat16 moves a share in steps of 3 points."""
        if isinstance(reader, _SeparatePrompts):
            return torch.stack([self._own.logits(reader.prompt(node)) for node in nodes])
        head, states = self.network.get_output_embeddings(), reader.states(nodes)
        logits = self._finish_logits(head(states.to(head.weight.dtype)).float())
        if exact and head.weight.dtype != torch.float32:
            logits[:, list(exact)] = self._some_logits(states, exact).to(logits.device)
        return logits

    def _some_logits(self, states: torch.Tensor, candidates: Tokens | None) -> torch.Tensor:
        """[B, C] Only C rows of the output layer are used, and in float32."""
        head, rows = (
            self.network.get_output_embeddings(),
            slice(None) if candidates is None else list(candidates),
        )
        logits = states.float() @ head.weight[rows].float().T
        return self._finish_logits(logits if head.bias is None else logits + head.bias[rows])

    def _finish_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """What some architectures do after their output layer: Cohere and Granite scale, Gemma caps."""
        config = self.network.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        logits = logits if scale == 1 else logits * scale
        cap = getattr(config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits


class _SeparatePrompts:
    """In place of `SharedPrefixes`, where transformers' own pass reads each prompt from its start."""

    def __init__(self) -> None:
        self.tree = TokenTree()

    def make_room(self, prompts: Sequence[Tokens]) -> None:
        self.tree = TokenTree()

    def prompt(self, node: int) -> Tokens:
        return [self.tree.tokens[step] for step in self.tree.path(node)]


Reader = SharedPrefixes | _SeparatePrompts


def _add(reader: Reader, prompts: Sequence[Tokens]) -> list[int]:
    """The node at which each prompt ends."""
    reader.make_room(prompts)
    return [reader.tree.add(prompt) for prompt in prompts]


def _draw(logits: torch.Tensor, temperature: float, draws: list[float]) -> list[int]:
    if not temperature:
        return logits.argmax(-1).tolist()
    return list(sample((logits / temperature).softmax(-1).cpu().numpy(), np.array(draws)).tolist())

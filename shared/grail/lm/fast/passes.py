"""Reading prompts fast: a batch at a time for training, or keeping prefixes for later calls."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache

from grail.lm.fast.decoder import Decoder
from grail.lm.fast.tree import Tokens, TokenTree
from grail.lm.network import text_model

CPU_ROOM = 4e9  # bytes of activations
GPU_SHARE = 0.9  # of a card's memory, for weights, gradients, Adam's moments and activations
KEPT_TRANSCRIPTS = 4  # however long, since a game interviews so many people side by side
LATEST_PROMPTS = 64  # whose text may be kept for prompts that continue it

Pass = tuple[list[int], Callable[[], torch.Tensor]]  # which prompts, and how to read them


class Passes:
    """Reads a batch in passes that fit in memory: packed behind shared text by a `decoder`, or padded."""

    def __init__(self, network: Any, decoder: Decoder | None, dtype: torch.dtype, batch_tokens: int) -> None:
        self._network, self._decoder, self._dtype, self._batch_tokens = network, decoder, dtype, batch_tokens

    def last_states(self, prompts: Sequence[Tokens], most: int | None = None) -> torch.Tensor:
        """[B, width] in passes of `most` tokens. One keeps its activations, and the others are run again."""
        learning = torch.is_grad_enabled()
        most = most or (self.tokens_with_gradients() if learning else self._batch_tokens)
        passes = list(
            self._packed(self._decoder, prompts, most) if self._decoder else self._padded(prompts, most)
        )
        # The fullest runs last, so that its activations are the first to be freed.
        *others, (_, fullest) = passes = passes[::-1]
        states = [checkpoint(run, use_reentrant=False) if learning else run() for _, run in others]
        order = np.concatenate([members for members, _ in passes])
        return torch.cat([*states, fullest()])[np.argsort(order)]

    def tokens_with_gradients(self) -> int:
        """How many fit in a pass. It goes by the card's size, not by what is free, so that runs repeat."""
        config, device, room = self._network.config.get_text_config(), self._network.device, CPU_ROOM
        if device.type == "cuda":
            total = torch.cuda.get_device_properties(device).total_memory
            # A trained weight also has a gradient, two moments, and a copy of half its size for arithmetic.
            held = sum(
                each.nbytes * (4.5 if each.requires_grad else 1) for each in self._network.parameters()
            )
            room = total * torch.cuda.get_per_process_memory_fraction(device) * GPU_SHARE - held
        wide = np.max(getattr(config, "intermediate_size", None) or 4 * config.hidden_size)  # or one a layer
        is_fused = self._decoder is not None and self._decoder.compiled
        values = 2 * wide + 9 * config.hidden_size if is_fused else 4 * wide + 16 * config.hidden_size
        return int(room / (config.num_hidden_layers * values * self._dtype.itemsize))

    def _packed(self, decoder: Decoder, prompts: Sequence[Tokens], most: int) -> Iterator[Pass]:
        def read(tree: TokenTree, ends: list[int]) -> torch.Tensor:
            return decoder.finish(decoder.read(tree, range(len(tree)))[ends])

        tree, ends = TokenTree(), dict[int, int]()
        for index in sorted(range(len(prompts)), key=lambda index: list(prompts[index])):
            if ends and len(tree) + len(prompts[index]) > most:
                yield list(ends), partial(read, tree, list(ends.values()))
                tree, ends = TokenTree(), {}
            ends[index] = tree.add(prompts[index])
        yield list(ends), partial(read, tree, list(ends.values()))

    def _padded(self, prompts: Sequence[Tokens], most: int) -> Iterator[Pass]:
        waiting = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        while waiting:
            count = max(most // len(prompts[waiting[0]]), 1)
            members, waiting = waiting[:count], waiting[count:]
            yield members, partial(self._read_padded, [prompts[index] for index in members])

    def _read_padded(self, prompts: Sequence[Tokens]) -> torch.Tensor:
        """Padded on the left, so that every prompt ends at the last position."""
        width, device = max(map(len, prompts)), self._network.device
        ids = torch.tensor([[0] * (width - len(tokens)) + list(tokens) for tokens in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(each)) + [1] * len(each) for each in prompts], device=device)
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        with torch.autocast(device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            output = text_model(self._network)(
                input_ids=ids, attention_mask=mask, position_ids=positions, use_cache=False
            )
        return output.last_hidden_state[:, -1]


class SharedPrefixes:
    """Keeps what a transformer has read, so that text which prompts share is read once."""

    def __init__(self, network: Any, decoder: Decoder | None, batch_tokens: int, kept_tokens: int) -> None:
        self.tree = TokenTree()
        self._network, self._decoder = network, decoder
        # Without a decoder a chunk has one mask, which is square in its length.
        self._chunk_tokens = batch_tokens if decoder else max(batch_tokens // 4, 1)
        self._kept_tokens = kept_tokens
        # A processor's memory costs nothing until it is written, and growing into it would copy all the rows.
        self._memory = _Memory(2 * kept_tokens if network.device.type == "cpu" else 0)
        self._latest = deque[Tokens](maxlen=LATEST_PROMPTS)
        self._done = self._last_kept = 0

    @staticmethod
    def suits(network: Any) -> bool:
        """Whether the network follows a mask. Recurrent layers and ALiBi go by a token's place instead."""
        kinds = set(getattr(network.config.get_text_config(), "layer_types", None) or ())
        return (
            network.is_backend_compatible()
            and not getattr(network, "_is_stateful", False)
            and kinds <= {"full_attention", "sliding_attention", "chunked_attention"}
        )

    def make_room(self, prompts: Sequence[Sequence[int]]) -> None:
        """Once the tree is large, forgets all but what the coming prompts and the latest ones start with."""
        longest = max(map(len, chain(prompts, self._latest)))
        enough = max(self._kept_tokens // 2, KEPT_TRANSCRIPTS * longest)
        if self._done < len(self.tree):  # an interrupted read
            self.tree, self._done = TokenTree(), 0
        elif self._done > max(enough, self._last_kept) + self._kept_tokens // 2:
            self.tree, kept = self.tree.along(prompts, self._latest, enough)
            self._memory.keep(kept)
            self._done = self._last_kept = len(kept)
        self._latest.extendleft(prompts)

    def states(self, nodes: Sequence[int]) -> torch.Tensor:
        """[N, width] the last layer's output at each node."""
        while self._done < len(self.tree):
            chunk = range(self._done, min(self._done + self._chunk_tokens, len(self.tree)))
            self._memory.start = chunk.start
            if self._decoder:
                self._memory.write("states", self._decoder.read(self.tree, chunk, self._memory.write))
            else:
                self._memory.write("states", self._read_masked(chunk))
            self._done = chunk.stop
        states = self._memory.tensors["states"][list(nodes)]
        return self._decoder.finish(states) if self._decoder else states

    def _read_masked(self, chunk: range) -> torch.Tensor:
        tree, device = self.tree, self._network.device
        visible, mask = tree.ancestry(chunk)
        depths = np.array(tree.depths)[visible]
        self._memory.visible = torch.as_tensor(visible, device=device)
        output = text_model(self._network)(
            input_ids=torch.tensor([tree.tokens[chunk.start : chunk.stop]], device=device),
            position_ids=torch.as_tensor(depths[None, -len(chunk) :], device=device),
            attention_mask=self._masks(mask, depths),
            cache=self._memory,
            use_cache=True,
        )
        return output.last_hidden_state[0]

    def _masks(self, mask: np.ndarray, depths: np.ndarray) -> torch.Tensor | dict[str, torch.Tensor]:
        config = self._network.config.get_text_config()
        window, span = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))
        own = depths[-len(mask) :, None]
        limits = {}
        if window and depths.max() >= window:
            limits["sliding_attention"] = own - depths < window
        if span and depths.max() >= span:
            limits["chunked_attention"] = own // span == depths // span
        if limits and (kinds := getattr(config, "layer_types", None)):
            return {kind: self._bias(mask & limits.get(kind, True)) for kind in set(kinds)}
        return self._bias(mask & limits.get("sliding_attention", True))

    def _bias(self, mask: np.ndarray) -> torch.Tensor:
        """The mask as attention takes it: true or false for PyTorch's, and otherwise added to the scores."""
        seen, dtype = torch.as_tensor(mask[None, None], device=self._network.device), self._network.dtype
        if self._network.config.get_text_config()._attn_implementation == "sdpa":
            return seen
        return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)


class _Memory(DynamicCache):
    """Keys, values and states with a row for each node. Attention is handed only the rows it may need."""

    start: int
    visible: torch.Tensor

    def __init__(self, fewest_rows: int) -> None:
        super().__init__()
        self._fewest_rows = fewest_rows
        self.tensors: dict[str | int, torch.Tensor] = {}

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        return tuple(
            self.write(f"{name}{layer}", new[0].transpose(0, 1))
            .index_select(0, self.visible.to(new.device))
            .transpose(0, 1)[None]
            for name, new in (("keys", keys), ("values", values))
        )

    def write(self, name: str | int, rows: torch.Tensor) -> torch.Tensor:
        end = self.start + len(rows)
        held = self.tensors.get(name, rows[:0])
        if len(held) < end:
            self.tensors[name] = rows.new_empty((max(end * 3 // 2, self._fewest_rows), *rows.shape[1:]))
            self.tensors[name][: self.start] = held[: self.start]
        self.tensors[name][self.start : end] = rows
        return self.tensors[name]

    def keep(self, nodes: list[int]) -> None:
        for tensor in self.tensors.values():
            tensor[: len(nodes)] = tensor[nodes]

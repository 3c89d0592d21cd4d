"""Keeping what a transformer has read, so that text which prompts share is read once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from grail.lm.fast.decoder import Decoder, TokenTree
from grail.lm.network import text_model


class SharedPrefixes:
    """Each token attends to its ancestors only, which gives the same states as a pass for each prompt."""

    def __init__(self, network: Any, decoder: Decoder | None, batch_tokens: int, kept_tokens: int) -> None:
        self.tree = TokenTree()
        self._network, self._decoder = network, decoder
        # Without a decoder a chunk has one mask, which is square in its length.
        self._chunk_tokens = batch_tokens if decoder else max(batch_tokens // 4, 1)
        self._kept_tokens = kept_tokens
        self._memory = _Memory()
        self._done = 0

    @staticmethod
    def suits(network: Any) -> bool:
        """Recurrent layers and ALiBi go by a token's place in the input, and cannot follow a mask."""
        kinds = set(getattr(network.config.get_text_config(), "layer_types", None) or ())
        return (
            network.is_backend_compatible()
            and not getattr(network, "_is_stateful", False)
            and kinds <= {"full_attention", "sliding_attention", "chunked_attention"}
        )

    def make_room(self, prompts: Sequence[Sequence[int]]) -> None:
        """Once the tree is large, forgets all that the coming prompts cannot use."""
        if self._done < len(self.tree):  # an interrupted read
            self.tree, self._done = TokenTree(), 0
        elif self._done > self._kept_tokens:
            self.tree, kept = self.tree.along(prompts)
            self._memory.keep(kept)
            self._done = len(kept)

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
        visible, mask = tree.sight(chunk)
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
        """Plain attention adds its mask to the scores, where PyTorch's takes one that is true or false."""
        seen, dtype = torch.as_tensor(mask[None, None], device=self._network.device), self._network.dtype
        if self._network.config.get_text_config()._attn_implementation == "sdpa":
            return seen
        return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)


class _Memory(DynamicCache):
    """Keys, values and states with a row for each node. Attention is handed only the rows it may need."""

    start: int
    visible: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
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
            self.tensors[name] = rows.new_empty((end * 3 // 2, *rows.shape[1:]))
            self.tensors[name][: self.start] = held[: self.start]
        self.tensors[name][self.start : end] = rows
        return self.tensors[name]

    def keep(self, nodes: list[int]) -> None:
        for tensor in self.tensors.values():
            tensor[: len(nodes)] = tensor[nodes]

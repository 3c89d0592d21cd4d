"""Running a transformer over a tree of tokens, so that text which prompts share is read once."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

ROOT = -1


class TokenTree:
    """Nodes are numbered in the order they were added, so a parent comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Iterable[int], node: int = ROOT) -> int:
        """The node that the tokens lead to from `node`."""
        for token in tokens:
            child = self._children.setdefault((node, token), len(self.tokens))
            if child == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(node)
                self.depths.append(0 if node == ROOT else self.depths[node] + 1)
            node = child
        return node

    def path(self, node: int) -> list[int]:
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def along(self, prompts: Iterable[Sequence[int]]) -> tuple["TokenTree", list[int]]:
        """The part of this tree that the prompts start with, and each of its nodes' number here."""
        kept, numbers = TokenTree(), {}
        for prompt in prompts:
            old = new = ROOT
            for token in prompt:
                if (old, token) not in self._children:
                    break
                old, new = self._children[old, token], kept.add([token], new)
                numbers[new] = old
        return kept, list(numbers.values())


class SharedPrefixes:
    """Each token attends to its ancestors only, which gives the same states as a pass for each prompt."""

    def __init__(self, network: Any, chunk_tokens: int, kept_tokens: int) -> None:
        self.tree = TokenTree()
        self._network = network
        self._chunk_tokens = chunk_tokens
        self._kept_tokens = kept_tokens
        self._memory = _Memory()
        self._done = 0

    @staticmethod
    def suits(network: Any) -> bool:
        """Recurrent layers and ALiBi go by a token's place in the input, and cannot follow a mask."""
        kinds = set(getattr(network.config, "layer_types", None) or ())
        return (
            network.config._attn_implementation == "sdpa"
            and network.is_backend_compatible()
            and not getattr(network, "_is_stateful", False)
            and kinds <= {"full_attention", "sliding_attention"}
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
            self._read(range(self._done, min(self._done + self._chunk_tokens, len(self.tree))))
        return self._memory.tensors["states"][list(nodes)]

    def _read(self, chunk: range) -> None:
        tree, device = self.tree, self._network.device
        paths = {parent: tree.path(parent) for parent in {tree.parents[n] for n in chunk} - set(chunk)}
        visible = np.array([*sorted(set().union(*paths.values())), *chunk])
        mask = np.zeros((len(chunk), len(visible)), dtype=bool)
        for row, node in enumerate(chunk):
            parent = tree.parents[node]
            if parent in paths:
                mask[row, visible.searchsorted(paths[parent])] = True
            else:
                mask[row] = mask[parent - chunk.start]
            mask[row, row - len(chunk)] = True
        depths = np.array(tree.depths)[visible]
        self._memory.start, self._memory.visible = chunk.start, torch.as_tensor(visible, device=device)
        output = self._network.base_model(
            input_ids=torch.tensor([tree.tokens[chunk.start : chunk.stop]], device=device),
            position_ids=torch.as_tensor(depths[None, -len(chunk) :], device=device),
            attention_mask=self._masks(mask, depths),
            cache=self._memory,
            use_cache=True,
        )
        self._memory.write("states", output.last_hidden_state[0])
        self._done = chunk.stop

    def _masks(self, mask: np.ndarray, depths: np.ndarray) -> torch.Tensor | dict[str, torch.Tensor]:
        config = self._network.config
        window, kinds = getattr(config, "sliding_window", None), getattr(config, "layer_types", None)
        full = torch.as_tensor(mask[None, None], device=self._network.device)
        if not window or depths.max() < window:
            return full
        near = full & torch.as_tensor(depths[-len(mask) :, None] - depths < window, device=full.device)
        return {"full_attention": full, "sliding_attention": near} if kinds else near


class _Memory(DynamicCache):
    """Keys, values and states with a row for each node. Attention is handed only the rows it may need."""

    start: int
    visible: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[str, torch.Tensor] = {}

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        return tuple(
            self.write(f"{name}{layer}", new[0].transpose(0, 1))
            .index_select(0, self.visible.to(new.device))
            .transpose(0, 1)[None]
            for name, new in (("keys", keys), ("values", values))
        )

    def write(self, name: str, rows: torch.Tensor) -> torch.Tensor:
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

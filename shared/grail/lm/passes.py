"""Reading a batch of prompts, with gradients if they are on, in passes that fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from grail.lm.decoder import Decoder
from grail.lm.network import text_model
from grail.lm.tree import Tokens, TokenTree

CPU_ROOM = 4e9  # bytes of activations
GPU_SHARE = 0.9  # of a card's memory, for weights, gradients, Adam's moments and activations

Pass = tuple[list[int], Callable[[], torch.Tensor]]  # which prompts, and how to read them


class Passes:
    """A `decoder` packs prompts behind their shared text. Without one, prompts of like length are padded."""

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
        """From the card's size and not from what is free, so that a run always rounds the same way."""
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

"""Reading a batch of prompts, with gradients if they are on, in passes that fit in memory."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from grail.core.randomness import generator
from grail.lm.devices import is_out_of_memory
from grail.lm.fast.decoder import Decoder, Tokens, TokenTree
from grail.lm.network import text_model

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


# MERGED: Checking a tuned pass against the logits of the model's own, on made-up prompts.
# MERGED: What breaks a tuned pass often starts at some length: a sliding window, chunked attention, a change of rotary  # noqa: E501
# MERGED: scaling. So a pass is trusted only as far as it has been probed, and a longer prompt brings a longer probe.  # noqa: E501
SHORTEST = 64  # tokens
HEADROOM = 1.25  # a probe's length over that of the prompt which called for it
CANDIDATES = 256  # tokens whose logits are compared
# Differences relative to the logits' spread. One below these needs no second look.
NEGLIGIBLE = {torch.float32: 2e-4, torch.bfloat16: 0.05}
ROUNDING_MARGIN = 2  # times what rounding alone does to the model's own pass

LogitsOf = Callable[[Sequence[Tokens], Tokens], Tensor]  # from B prompts and C candidates to [B, C] logits

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probe:
    network: Any
    own: LogitsOf
    dtype: torch.dtype
    start: Tokens  # what every text begins with
    words: Sequence[int]  # the tokens of ordinary text
    context_tokens: int | None
    grows: bool  # with the prompts. GRAIL's own layers work alike at every length, and are probed once.

    def length_for(self, tokens: int) -> int:
        wanted = max(round(tokens * HEADROOM), SHORTEST) if self.grows else SHORTEST
        return min(wanted, self.context_tokens or wanted)

    def fault(self, tuned: LogitsOf, length: int, *, gradients: bool = False) -> str | None:
        """How the tuned pass differs from the model's own by more than rounding, if it does."""
        draws = generator(0, "probe", length)
        story, *ends = (draws.choice(self.words, size).tolist() for size in (length, 30, 3, 5, 12))
        story, candidates = [*self.start, *story][:length], draws.choice(self.words, CANDIDATES).tolist()
        shared = story[:12]
        prompts = [each[:length] for each in (shared + ends[0], shared + ends[1], shared, ends[2], story)]
        # It leaves the story just before its end, and must not be seen from there. It is not itself compared.
        decoy = story[:-16] + ends[3]
        measure = partial(self._gradient if gradients else self._logits, candidates=candidates)
        right = measure(self.own, prompts)
        try:
            found = measure(lambda *_: tuned([decoy, *prompts], candidates)[1:], prompts)
        except Exception as error:  # an architecture may refuse a mask or a cache in any way
            if is_out_of_memory(error):
                raise
            return f"it fails with {type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        difference = _difference(found, right)
        if difference <= NEGLIGIBLE[self.dtype]:
            return None
        with self._embeddings_changed(self._rounded_otherwise):
            rounding = _difference(measure(self.own, prompts), right)
        if difference <= ROUNDING_MARGIN * rounding:
            return None
        return f"its {'gradients' if gradients else 'logits'} are off by {difference:.1%}"

    @torch.no_grad()
    def _logits(self, read: LogitsOf, prompts: Sequence[Tokens], candidates: Tokens) -> Tensor:
        logits = read(prompts, candidates).cpu()
        return logits - logits.mean(1, keepdim=True)

    @torch.enable_grad()
    def _gradient(self, read: LogitsOf, prompts: Sequence[Tokens], candidates: Tokens) -> Tensor:
        """[1, width] by a shift of all embeddings. It comes back through every layer, and takes no room."""
        shift = torch.zeros(self.network.get_input_embeddings().weight.shape[1], requires_grad=True)
        with self._embeddings_changed(lambda embedded: embedded + shift.to(embedded)):
            [gradient] = torch.autograd.grad(read(prompts, candidates).log_softmax(1)[:, 0].sum(), shift)
        return gradient[None]

    def _rounded_otherwise(self, embedded: Tensor) -> Tensor:
        """Moved by about the last bit, so that every later step rounds differently too."""
        noise = torch.as_tensor(generator(0, "rounding").uniform(-1, 1, embedded.shape))
        return (embedded * (1 + torch.finfo(self.dtype).eps * noise).float().to(embedded.device)).to(embedded)

    @contextmanager
    def _embeddings_changed(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self.network.get_input_embeddings().register_forward_hook(lambda _, __, rows: change(rows)):
            yield


class Check:
    """The prompts for which one tuned pass can be used."""

    def __init__(self, probe: Probe, tuned: LogitsOf, description: str, *, gradients: bool = False) -> None:
        self._probe, self._tuned, self._description, self._gradients = probe, tuned, description, gradients
        self._right_up_to, self._has_failed = 0, False

    def holds(self, tokens: int = 1) -> bool:
        if tokens > self._right_up_to and not self._has_failed:
            length = self._probe.length_for(tokens)
            if fault := self._probe.fault(self._tuned, length, gradients=self._gradients):
                self._has_failed = True
                log.warning(
                    "%s does not match the model on a probe of %s tokens: %s. %s read by transformers' own "
                    "pass, which is right but slower.",
                    *(self._description, f"{length:,}", fault),
                    f"Prompts over {self._right_up_to:,} tokens are" if self._right_up_to else "Prompts are",
                )
            else:
                self._right_up_to = length if self._probe.grows else sys.maxsize
        return tokens <= self._right_up_to


def _difference(found: Tensor, right: Tensor) -> float:
    """In the worst row. NaN if either holds one, which then passes no comparison."""
    return float(((found - right).norm(dim=1) / right.norm(dim=1).clamp(min=1e-12)).max())

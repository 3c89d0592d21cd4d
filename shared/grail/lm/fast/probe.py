"""Checking a tuned pass against the logits of the model's own, on made-up prompts.

What breaks a tuned pass often starts at some length: a sliding window, chunked attention, a change of rotary
scaling. So a pass is trusted only as far as it has been probed, and a longer prompt brings a longer probe.
"""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from grail.core.randomness import generator
from grail.lm.devices import is_out_of_memory
from grail.lm.fast.tree import Tokens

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
        """Embeddings moved by about the last bit, so that every later step rounds differently too."""
        noise = torch.as_tensor(generator(0, "rounding").uniform(-1, 1, embedded.shape))
        return (embedded * (1 + torch.finfo(self.dtype).eps * noise).float().to(embedded.device)).to(embedded)

    @contextmanager
    def _embeddings_changed(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self.network.get_input_embeddings().register_forward_hook(lambda _, __, rows: change(rows)):
            yield


class Check:
    """Up to which length of prompt one tuned pass has been found right."""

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
    """The relative error of the worst row. NaN if either holds one, which then passes no comparison."""
    return float(((found - right).norm(dim=1) / right.norm(dim=1).clamp(min=1e-12)).max())

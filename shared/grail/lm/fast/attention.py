"""Attention over a tree of tokens, in pieces that each get the fastest kernel for the device.

Axes: N new nodes, R rows of keys and values (one for each node read so far), V those that a piece can see,
H heads, K heads of keys, G heads that share one of those, D a head's width.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import embedding, scaled_dot_product_attention

from grail.lm.fast.tree import TokenTree

SHORT_RUN = 24  # tokens. On a GPU, shorter runs share a mask, since a copy of the keys for each costs more.
MASKED_NODES = 256  # under one mask, whose closed cells are computed too
PLAIN_NODES = 128  # the same, where all their scores are in memory at once
COPY_COST = 32  # of a piece's keys, as much as that many more nodes
CALL_COST = {"cpu": 2**13, "gpu": 2**30}  # of a piece, as much as that many more cells
KEPT_SCORES = 512  # keys. With more, a pass that keeps every score for its way back outgrows the memory.
ALIGNMENT = 32  # keys. Whole rows of these fill a processor's vectors, and a GPU need not copy the mask.
SPLIT_FROM = 128  # keys that a whole piece sees. Fewer do not earn a call of their own.
LARGE_SCORE = 256  # up to which bfloat16 is right to within 1
LOG2_E = 1 / math.log(2)
# Not cuDNN's. It gives wrong gradients for keys that heads share, and plans anew for each length.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TreeAttention:
    """Attention in which a token sees its ancestors alone. It is planned once, and called in every layer."""

    def __init__(self, tree: TokenTree, nodes: range, device: torch.device, dtype: torch.dtype) -> None:
        has_flash = device.type == "cuda" and dtype == torch.bfloat16 and _has_flash(device)
        kind: type[_Masked] = _Masked
        if device.type == "cpu":
            kind = _Split if _fuses_well(dtype) and not torch.is_grad_enabled() else _Plain
        call_cost = CALL_COST["cpu" if device.type == "cpu" else "gpu"]
        self._parts: list[_Masked | _Causal] = []
        for is_causal, runs in groupby(tree.runs(nodes), lambda run: has_flash and len(run) >= SHORT_RUN):
            if is_causal:
                self._parts.append(_Causal(tree, list(runs), device))
            else:
                pieces = _pieces(tree, list(runs), kind.most_nodes, call_cost)
                self._parts += [kind(*tree.ancestry(piece), device, dtype) for piece in pieces]

    def __call__(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        """[N, H × D] from [N, H, D] queries, and [R, 2 × K × D] keys and values."""
        if len(self._parts) == 1:
            return self._parts[0].attend(queries, memory, scale).flatten(1)
        pieces = zip(self._parts, queries.split([part.size for part in self._parts]), strict=True)
        return torch.cat([part.attend(own, memory, scale) for part, own in pieces]).flatten(1)


def _pieces(tree: TokenTree, runs: Sequence[range], most: int, call_cost: int) -> Iterator[range]:
    """Cuts long runs, and joins neighbours that see so much of the same text that one mask costs less."""

    def cost(nodes: int, seen: dict[int, int]) -> int:
        return (nodes + COPY_COST) * sum(seen.values()) + call_cost

    piece, seen = runs[0][:0], dict[int, int]()
    for part in (part for run in runs for part in _cut(run, most)):
        own = {span.start: len(span) for span in tree.spans(part[-1])}
        both = seen | {start: max(length, seen.get(start, 0)) for start, length in own.items()}
        joined = range(piece.start, part.stop)
        if len(joined) <= most and cost(len(joined), both) <= cost(len(piece), seen) + cost(len(part), own):
            piece, seen = joined, both
        else:
            yield piece
            piece, seen = part, own
    yield piece


class _Masked:
    """Attention under an explicit mask, which suits any nodes on any device."""

    most_nodes = MASKED_NODES

    def __init__(
        self, visible: np.ndarray, mask: np.ndarray, device: torch.device, dtype: torch.dtype
    ) -> None:
        shared = min(int(mask.all(axis=0).sum()), len(visible) - len(mask))
        self.size, self._shared = len(mask), shared - shared % ALIGNMENT  # the first keys, which all see
        padding = (0, -len(visible) % ALIGNMENT)
        self._visible = torch.as_tensor(np.pad(visible, padding), device=device)
        seen = torch.as_tensor(np.pad(mask, ((0, 0), padding)), device=device)
        self._bias = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)

    def attend(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        keys, values = _gather(memory, self._visible, queries.shape[-1])
        # Heads that share keys go in as a batch, so that the keys are not copied for each.
        grouped = queries.unflatten(1, (keys.shape[1], -1)).permute(2, 1, 0, 3)
        keys, values = (each.transpose(0, 1).expand(len(grouped), -1, -1, -1) for each in (keys, values))
        with sdpa_kernel(KERNELS):
            attended = scaled_dot_product_attention(grouped, keys, values, self._bias, scale=scale)
        return attended.permute(2, 1, 0, 3).flatten(1, 2)


class _Split(_Masked):
    """A processor's fused kernel, with no mask over the text that all the nodes see. It has no gradient."""

    def attend(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        if (cut := self._shared) < SPLIT_FROM:
            return super().attend(queries, memory, scale)
        # The public function hides the logarithm of the softmax's sum, by which the two parts are weighed.
        fused = partial(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, scale=scale)
        both = [each.transpose(0, 1)[:, None] for each in _gather(memory, self._visible, queries.shape[-1])]
        grouped = queries.unflatten(1, (len(both[0]), -1)).permute(1, 2, 0, 3)  # [K, G, N, D]
        shared, shared_sum = fused(grouped.flatten(1, 2)[:, None], *(each[:, :, :cut] for each in both))
        rest = (each[:, :, cut:].expand(-1, grouped.shape[1], -1, -1) for each in both)
        own, own_sum = fused(grouped, *rest, attn_mask=self._bias[:, cut:])
        weight = (shared_sum.reshape_as(own_sum) - own_sum).sigmoid()[..., None]
        return own.lerp_(shared.reshape_as(own), weight.to(own.dtype)).permute(2, 0, 1, 3).flatten(1, 2)


class _Plain(_Masked):
    """Attention by plain products, which beat a processor's fused kernel in training, or without AMX."""

    most_nodes = PLAIN_NODES

    def attend(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        if torch.is_grad_enabled() and len(self._visible) > KEPT_SCORES:
            return super().attend(queries, memory, scale)
        keys, values = _gather(memory, self._visible, queries.shape[-1])
        grouped = queries.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3)
        keys = keys.transpose(0, 1).contiguous().mT  # or each product copies them, across rows and slowly
        attended = self._weigh(grouped.flatten(1, 2), keys, values.transpose(0, 1), scale)
        return attended.view(grouped.shape).permute(2, 0, 1, 3).flatten(1, 2)

    def _weigh(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """[K, G × N, D] the values, weighed by the softmax of the scores.

        A product is summed in float32 and rounded last. With the row's peak taken off before that, the scores
        that matter are near zero, where bfloat16 is fine. Qwen's run into the thousands, and need float32.
        """
        scores = self._less_peaks(queries, keys, scale) if queries.dtype == torch.bfloat16 else None
        if scores is None:
            scores = self._hide(queries.new_zeros((*queries.shape[:2], keys.shape[-1]), dtype=torch.float32))
            queries, keys = queries.float(), keys.float()
        elif not torch.is_grad_enabled():  # with the peak gone, this does softmax's work in half its time
            weights = scores.baddbmm_(queries, keys, beta=scale * LOG2_E, alpha=scale * LOG2_E).exp2_()
            return (weights @ values).div_(weights.sum(-1, keepdim=True))
        return scores.baddbmm_(queries, keys, beta=scale, alpha=scale).softmax(-1).to(values.dtype) @ values

    @torch.no_grad()
    def _less_peaks(self, queries: Tensor, keys: Tensor, scale: float) -> Tensor | None:
        """[K, G × N, V] the mask, less each row's largest product. None where that is too large to round."""
        rough = self._hide(queries @ keys)
        peaks = _peaks(rough)
        return self._hide(rough.copy_(-peaks)) if float(peaks.abs().max()) * scale < LARGE_SCORE else None

    def _hide(self, scores: Tensor) -> Tensor:
        """Masks them in place."""
        scores.unflatten(1, (-1, self.size))[..., self._shared :] += self._bias[:, self._shared :]
        return scores


class _Causal:
    """Attention for long runs in one call of FlashAttention, which aligns each with its path's end."""

    def __init__(self, tree: TokenTree, runs: Sequence[range], device: torch.device) -> None:
        paths = [tree.path(run[-1]) for run in runs]
        lengths = [[len(run) for run in runs], [len(path) for path in paths]]
        self.size, self._longest = sum(lengths[0]), [max(each) for each in lengths]
        self._bounds = [
            torch.tensor(np.cumsum([0, *each]), dtype=torch.int32, device=device) for each in lengths
        ]
        self._visible = torch.as_tensor(np.concatenate(paths), device=device)

    def attend(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        keys, values = _gather(memory, self._visible, queries.shape[-1])
        # The public varlen_attn changes its arguments between releases, and this operator does not.
        attended, *_ = torch.ops.aten._flash_attention_forward(
            queries, keys, values, *self._bounds, *self._longest, 0.0, True, False, scale=scale
        )
        return attended


def _gather(memory: Tensor, rows: Tensor, width: int) -> tuple[Tensor, ...]:
    """Keys and values. On a GPU, `embedding` sums a shared row's gradients in float32, in a fixed order."""
    return embedding(rows, memory).unflatten(1, (2, -1, width)).unbind(1)


def _peaks(scores: Tensor) -> Tensor:
    """The largest of each row of bfloat16, which a processor finds sooner by comparing bits as integers.

    Those keep the order of positive numbers, and reverse that of negative ones.
    """
    bits = scores.view(torch.int16)
    largest = bits.amax(-1, keepdim=True)
    return largest.where(largest >= 0, bits.amin(-1, keepdim=True)).view(scores.dtype)


def _cut(nodes: range, most: int) -> Iterator[range]:
    return (nodes[start : start + most] for start in range(0, len(nodes), most))


def _has_flash(device: torch.device) -> bool:
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(
        device
    ) >= (8, 0)


def _fuses_well(dtype: torch.dtype) -> bool:
    """Whether the processor's fused kernel is fast. Without AMX, its products in bfloat16 are not."""
    return dtype == torch.float32 or bool(torch.cpu.get_capabilities().get("amx_bf16"))

"""The layers of Llama, Mistral and Qwen, run over a tree of tokens with the network's own weights.

transformers' own pass takes rectangles of tokens. This one has no padding, keeps attention apart so that
the rest of a layer compiles whole, and runs the last layer's second half only where an answer is read.
Axes: N new nodes, R rows of keys and values (one for each node read so far), H heads, D a head's width.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import embedding, linear, scaled_dot_product_attention, silu
from torch.utils.checkpoint import checkpoint

ROOT = -1
SHORT_RUN = 24  # tokens. Shorter runs share a mask, since a copy of the keys for each would cost more.
MASKED_NODES = {"cpu": 128, "gpu": 256}  # under one mask, whose closed cells are computed too
KEPT_SCORES = 512  # keys. With more, a pass that keeps every score for its way back outgrows the memory.
# Not cuDNN's. It gives wrong gradients for keys that heads share, and plans anew for each length.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
KINDS = ("llama", "mistral", "qwen2", "qwen3")
COMPILED_FROM = 2048  # tokens in a pass. Less work than that never earns back the minute of compiling.

Tokens = Sequence[int]
Remember = Callable[[int, Tensor], Tensor]  # from a layer's number and its new rows to all of its rows
log = logging.getLogger(__name__)


class TokenTree:
    """Prompts as a tree of tokens, in which text that they share appears once.

    Parents are numbered before children. The new tokens of one `add` form a run, each the parent of the next.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._runs: list[range] = []  # of each node
        self._forks: dict[tuple[int, int], int] = {}  # from a parent and a token to the start of a run

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Tokens, node: int = ROOT) -> int:
        """The node that the tokens lead to from `node`."""
        node, known = self._follow(tokens, node)
        if known == len(tokens):
            return node
        run = range(len(self), len(self) + len(tokens) - known)
        depth = 0 if node == ROOT else self.depths[node] + 1
        self._forks[node, tokens[known]] = run.start
        self._runs += [run] * len(run)
        self.parents += [node, *run[:-1]]
        self.depths += range(depth, depth + len(run))
        self.tokens += tokens[known:]
        return run[-1]

    def path(self, node: int) -> np.ndarray:
        """The nodes from the root down to `node`."""
        pieces = [np.arange(0)]
        while node != ROOT:
            start = self._runs[node].start
            pieces.append(np.arange(start, node + 1))
            node = self.parents[start]
        return np.concatenate(pieces[::-1])

    def runs(self, nodes: range) -> list[range]:
        """`nodes`, cut wherever a run ends."""
        runs, start = [], nodes.start
        while start < nodes.stop:
            runs.append(range(start, min(self._runs[start].stop, nodes.stop)))
            start = runs[-1].stop
        return runs

    def ancestry(self, nodes: range) -> tuple[np.ndarray, np.ndarray]:
        """[V] `nodes` with their ancestors, and [N, V] which of those lie on each node's path."""
        first, parents = nodes.start, self.parents[nodes.start : nodes.stop]
        paths = {parent: self.path(parent) for parent in set(parents) if parent < first}
        visible = np.concatenate([np.unique(np.concatenate(list(paths.values()))), nodes])
        seen = {parent: np.isin(visible, path, kind="table") for parent, path in paths.items()}
        mask, own = np.empty((len(nodes), len(visible)), dtype=bool), len(visible) - len(nodes)
        for row, parent in enumerate(parents):
            mask[row] = seen[parent] if parent < first else mask[parent - first]
            mask[row, own + row] = True
        return visible, mask

    def along(self, prompts: Iterable[Tokens]) -> tuple["TokenTree", list[int]]:
        """The part of this tree that the prompts start with, and each of its nodes' number here."""
        kept, numbers = TokenTree(), []
        for prompt in prompts:
            node, known = self._follow(prompt, ROOT)
            before = len(kept)
            kept.add(prompt[:known])
            numbers += self.path(node)[known - (len(kept) - before) :].tolist()
        return kept, numbers

    def _follow(self, tokens: Tokens, node: int) -> tuple[int, int]:
        """The last node that the tokens reach, and how many of them lead there."""
        count, held, parents = len(self.tokens), self.tokens, self.parents
        for known, token in enumerate(tokens):
            if node + 1 < count and held[node + 1] == token and parents[node + 1] == node:
                node += 1
            elif (node, token) in self._forks:
                node = self._forks[node, token]
            else:
                return node, known
        return node, len(tokens)


class TreeAttention:
    """Attention in which a token sees its ancestors alone. It is planned once, and called in every layer."""

    def __init__(self, tree: TokenTree, nodes: range, device: torch.device, dtype: torch.dtype) -> None:
        most = MASKED_NODES["cpu" if device.type == "cpu" else "gpu"]
        has_flash = device.type == "cuda" and dtype == torch.bfloat16 and _has_flash(device)
        self._parts: list[_Masked | _Causal] = []
        for is_long, group in groupby(tree.runs(nodes), lambda run: len(run) >= SHORT_RUN):
            runs = list(group)
            if is_long and has_flash:
                self._parts.append(_Causal(tree, runs, device))
                continue
            for span in runs if is_long else [range(runs[0].start, runs[-1].stop)]:
                self._parts += [_Masked(tree, piece, device, dtype) for piece in _cut(span, most)]

    def __call__(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        """[N, H × D] from [N, H, D] queries, and [R, 2 × key heads × D] keys and values."""
        if len(self._parts) == 1:
            return self._parts[0].attend(queries, memory, scale).flatten(1)
        pieces = zip(self._parts, queries.split([part.size for part in self._parts]), strict=True)
        return torch.cat([part.attend(own, memory, scale) for part, own in pieces]).flatten(1)


class _Masked:
    """Attention under an explicit mask, which suits any nodes on any device."""

    def __init__(self, tree: TokenTree, nodes: range, device: torch.device, dtype: torch.dtype) -> None:
        visible, mask = tree.ancestry(nodes)
        self.size, self._visible = len(nodes), torch.as_tensor(visible, device=device)
        seen = torch.as_tensor(mask, device=device)
        # With rows that start at multiples of 16, PyTorch need not copy it in every layer.
        rows = torch.zeros(len(nodes), len(visible) + -len(visible) % 16, dtype=dtype, device=device)
        self._bias = rows[:, : len(visible)].masked_fill_(~seen, -torch.inf)

    def attend(self, queries: Tensor, memory: Tensor, scale: float) -> Tensor:
        keys, values = _gather(memory, self._visible, queries.shape[-1])
        if queries.is_cpu and (len(keys) <= KEPT_SCORES or not torch.is_grad_enabled()):
            return _plainly(queries, keys, values, self._bias, scale)
        # Heads that share keys go in as a batch, so that the keys are not copied for each.
        grouped = queries.unflatten(1, (keys.shape[1], -1)).permute(2, 1, 0, 3)
        keys, values = (each.transpose(0, 1).expand(len(grouped), -1, -1, -1) for each in (keys, values))
        with sdpa_kernel(KERNELS):
            attended = scaled_dot_product_attention(grouped, keys, values, self._bias, scale=scale)
        return attended.permute(2, 1, 0, 3).flatten(1, 2)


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


def _plainly(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Attention by plain products, which on a processor beats the fused kernel."""
    grouped = queries.unflatten(1, (keys.shape[1], -1)).permute(1, 2, 0, 3)
    scores = _product(grouped.flatten(1, 2), keys.permute(1, 2, 0)).unflatten(1, (-1, len(queries)))
    chances = torch.add(bias.float(), scores, alpha=scale).softmax(-1)
    attended = chances.to(values.dtype).flatten(1, 2) @ values.transpose(0, 1)
    return attended.view(grouped.shape).permute(2, 0, 1, 3).flatten(1, 2)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A product in float32, since Qwen's scores run into the thousands.

    A bfloat16 product, and another for what it lost to rounding, are faster than one in float32.
    """
    rough = left @ right
    if rough.dtype == torch.float32:
        return rough
    return rough.float().add_(torch.baddbmm(rough.detach(), left.detach(), right.detach(), beta=-1).float())


def _gather(memory: Tensor, rows: Tensor, width: int) -> tuple[Tensor, ...]:
    """Keys and values. On a GPU, `embedding` sums a shared row's gradients in float32, in a fixed order."""
    return embedding(rows, memory).unflatten(1, (2, -1, width)).unbind(1)


def _cut(nodes: range, most: int) -> Iterator[range]:
    size = -(-len(nodes) // -(-len(nodes) // most))
    return (nodes[start : start + size] for start in range(0, len(nodes), size))


def _has_flash(device: torch.device) -> bool:
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(
        device
    ) >= (8, 0)


class Decoder:
    def __init__(self, network: Any, dtype: torch.dtype, *, compiled: bool) -> None:
        self._body, self._dtype, self.compiled = network.get_decoder(), dtype, compiled

    @staticmethod
    def suits(network: Any) -> bool:
        config = network.config.get_text_config()
        if config.model_type not in KINDS or getattr(network.config, "quantization_config", None):
            return False
        # The other kinds of rotation change with a pass's length, which here is that of many prompts.
        steady = config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
        return steady and config.hidden_act == "silu" and not getattr(config, "sliding_window", None)

    def read(self, tree: TokenTree, nodes: range, remember: Remember = lambda _, rows: rows) -> Tensor:
        """[N, …] what `finish` needs of each node."""
        body, device, rows = self._body, self._body.device, slice(nodes.start, nodes.stop)
        attention = TreeAttention(tree, nodes, device, self._dtype)
        hidden = body.embed_tokens(torch.tensor(tree.tokens[rows], device=device))
        cos, sin = body.rotary_emb(hidden, torch.tensor([tree.depths[rows]], device=device))
        cos, sin = cos[0, :, None], sin[0, :, None]
        sin[..., : sin.shape[-1] // 2] *= -1
        before, after = _compiled() if self.compiled and len(nodes) >= COMPILED_FROM else (_before, _after)
        for number, layer in enumerate(body.layers):
            queries, memory = before(layer, hidden, cos, sin, self._dtype)
            attended = attention(queries, remember(number, memory), layer.self_attn.scaling)
            if number < len(body.layers) - 1:
                hidden = after(layer, hidden, attended)
        return torch.cat([hidden, attended], dim=1)

    def finish(self, read: Tensor) -> Tensor:
        """[N, width] the last layer's output."""
        hidden, attended = read.tensor_split([self._body.config.hidden_size], dim=1)
        return self._body.norm(_after(self._body.layers[-1], hidden, attended.to(self._dtype)))


def _before(
    layer: Any, hidden: Tensor, cos: Tensor, sin: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    block, normed = layer.self_attn, layer.input_layernorm(hidden).to(dtype)
    queries, keys, values = (
        _project(each, normed).unflatten(1, (-1, block.head_dim))
        for each in (block.q_proj, block.k_proj, block.v_proj)
    )
    if hasattr(block, "q_norm"):
        queries, keys = block.q_norm(queries), block.k_norm(keys)
    queries, keys = (_rotate(each, cos, sin).to(dtype) for each in (queries, keys))
    return queries, torch.cat([keys, values], dim=1).flatten(1)


def _after(layer: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    hidden = hidden + _project(layer.self_attn.o_proj, attended)
    block, normed = layer.mlp, layer.post_attention_layernorm(hidden).to(attended.dtype)
    gate, up = _project(block.gate_proj, normed), _project(block.up_proj, normed)
    if torch.compiler.is_compiling() and gate.requires_grad:
        # Their product is a fifth of all activations, and nearly free to make again in a fused kernel.
        return hidden + checkpoint(_down, block.down_proj, gate, up, use_reentrant=False)
    return hidden + _down(block.down_proj, gate, up)


def _down(layer: Any, gate: Tensor, up: Tensor) -> Tensor:
    return _project(layer, silu(gate) * up if gate.requires_grad else silu(gate, inplace=True).mul_(up))


def _rotate(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return (heads * cos).addcmul_(torch.cat([second, first], dim=-1), signed_sin)


def _project(layer: Any, inputs: Tensor) -> Tensor:
    """A linear layer with its adapters, in the inputs' precision. PEFT would go to float32 and back."""
    bias = None if layer.bias is None else layer.bias.to(inputs.dtype)
    outputs = linear(inputs, layer.weight.to(inputs.dtype), bias)
    for name in getattr(layer, "lora_A", ()):
        down, up = layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name]
        outputs = outputs.addmm_(linear(inputs, down.to(inputs.dtype)), up.to(inputs.dtype).T)
    return outputs


@cache
def _compiled() -> tuple[Any, Any]:
    log.info("Compiling the model's layers, which takes up to a minute the first time.")
    return torch.compile(_before, dynamic=True), torch.compile(_after, dynamic=True)

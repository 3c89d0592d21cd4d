"""The layers of Llama, Mistral and Qwen, run over a tree of tokens with the network's own weights.

transformers' own pass takes rectangles of tokens. This one has no padding, keeps attention apart so that
the rest of a layer compiles whole, and runs the last layer's second half only where an answer is read.
N is the number of nodes.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, silu
from torch.utils.checkpoint import checkpoint

from grail.lm.fast.attention import TreeAttention
from grail.lm.fast.tree import TokenTree

KINDS = ("llama", "mistral", "qwen2", "qwen3")
COMPILED_FROM = 2048  # tokens in a pass. Less work than that never earns back the minute of compiling.

Remember = Callable[[int, Tensor], Tensor]  # from a layer's number and its new rows to all of its rows
log = logging.getLogger(__name__)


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

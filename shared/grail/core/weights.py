"""A network's weights as arrays, and its scores as probabilities."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

CLOSED = -1e9  # as a logit. Unlike minus infinity, it gives 0 and not NaN when multiplied by 0.
_drawing = threading.RLock()  # threads share PyTorch's generator


def log_probabilities(logits: torch.Tensor, allowed: np.ndarray) -> torch.Tensor:
    return logits.masked_fill(~torch.as_tensor(allowed, device=logits.device), CLOSED).log_softmax(dim=1)


def probabilities(logits: torch.Tensor, allowed: np.ndarray) -> np.ndarray:
    """[B, K] the softmax of the logits over the `allowed` choices."""
    scores = np.where(allowed, logits.detach().cpu().double().numpy(), CLOSED)
    # Transposed, since a softmax over a short last axis is several times slower.
    return torch.from_numpy(scores.T.copy()).softmax(dim=0).numpy().T.copy()


def trainable(network: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def get_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: each.detach().to("cpu", copy=True).numpy() for name, each in trainable(network).items()}


@torch.no_grad()
def set_weights(network: torch.nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    for name, weight in trainable(network).items():
        if (shape := weights[name].shape) != weight.shape:  # a copy would stretch them to fit
            raise ValueError(f"{name} has the shape {shape}, and not {tuple(weight.shape)}")
        weight.copy_(torch.tensor(weights[name]))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For drawing first weights, without disturbing the caller's own random numbers."""
    with _drawing, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

"""The default backbone: a small network over attributes, history and title embeddings."""

from typing import Any, Self

import numpy as np
import torch

from grail.core import weights
from grail.core.records import Choices, Slates, States
from grail.core.store import Store
from grail.core.untrusted import check_finite
from grail.features.encoder import Encoder, shared_encoder
from grail.features.scorer import Scorer, Widths
from grail.policies.registry import BACKBONES, Family


@BACKBONES.register("compact")
class CompactPolicy(Family):
    """The softmax of Algorithm 1, over the logits of a `Scorer`."""

    def __init__(self, encoder: Encoder, widths: Widths, can_decline: bool, seed: int = 0) -> None:
        self.encoder, self.widths, self.can_decline = encoder, widths, can_decline
        with weights.seeded(seed):
            self._scorer = Scorer(widths)
        self.network: torch.nn.Module = self._scorer

    @classmethod
    def untrained(cls, encoder: Encoder, choices: Choices, seed: int) -> Self:
        widths = Widths.of(encoder.encoding, encoder(choices.states[:1], choices.slates[:1]))
        return cls(encoder, widths, choices.can_decline, seed)

    def logits(self, states: States, slates: Slates) -> torch.Tensor:
        """[B, M + 1] z of Algorithm 1: a score for each option, and last for declining."""
        features = self.encoder(states, slates)
        return self._scorer.forward(features, torch.from_numpy(features.context))

    @torch.no_grad()
    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        return weights.probabilities(self.logits(states, slates), slates.allowed(self.can_decline))

    def penalty(self) -> torch.Tensor:
        return self._scorer.penalty()

    def save(self, store: Store) -> None:
        store.write_arrays("weights.safetensors", weights.get_weights(self.network))
        shape = {"encoding": self.encoder.encoding.model_dump(), "widths": self.widths.model_dump()}
        store.write_json("compact.json", {**shape, "can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored = store.read_json("compact.json")
        encoder = shared_encoder(stored["encoding"], store.location)
        policy = cls(encoder, Widths.parse(stored["widths"], store.location), stored["can_decline"])
        weights.set_weights(policy.network, store.read_arrays("weights.safetensors"))
        check_finite(store, "weights.safetensors")
        return policy

"""The default discriminator: the compact network, and a GRU over the person's latest actions."""

import torch
from torch import nn

from grail.core import weights
from grail.core.records import Choices, Slates, States
from grail.features.encoder import Encoder
from grail.features.scorer import Scorer, Widths

MEMORY_UNITS = 16


class CompactDiscriminator:
    def __init__(self, encoder: Encoder, choices: Choices, seed: int) -> None:
        self.encoder = encoder
        example = encoder(choices.states[:1], choices.slates[:1])
        with weights.seeded(seed):
            # Without biases, padding leaves the memory at zero.
            self._memory = nn.GRU(example.sequence.shape[2], MEMORY_UNITS, bias=False, batch_first=True)
            self._scorer = Scorer(Widths.of(encoder.encoding, example, more_context=MEMORY_UNITS))
        self.network: nn.Module = nn.ModuleDict({"memory": self._memory, "scorer": self._scorer})
        self._can_decline = choices.can_decline

    def human_logits(self, states: States, slates: Slates) -> torch.Tensor:
        features = self.encoder(states, slates)
        _, memory = self._memory(features.sequence)
        scores = self._scorer.forward(features, torch.cat([features.context, memory[0]], dim=1))
        # People and the policy meet the same slates, so only differences within one can tell them apart.
        allowed = torch.from_numpy(slates.allowed(self._can_decline))
        return scores - (scores * allowed).sum(dim=1, keepdim=True) / allowed.sum(dim=1, keepdim=True)

    def penalty(self) -> torch.Tensor:
        return sum((weight.square().sum() for weight in self._memory.parameters()), self._scorer.penalty())

"""The small network that the compact policy and the compact discriminator are both built on."""

from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn.functional import embedding, embedding_bag

from grail.core.settings import Settings
from grail.features.encoder import Encoding, Features

HIDDEN_UNITS = 32
MATCH_RANK = 8
ROUNDING = 0.05  # of the penalty's corner at zero
PLACE_PENALTY = 0.03  # just enough to keep a position that nobody chose from minus infinity


class Widths(Settings):
    options: int
    context: int
    places: int
    known_items: int
    option_tail: int = 0
    context_tail: int = 0

    @classmethod
    def of(cls, encoding: Encoding, features: Features, more_context: int = 0) -> Self:
        option_kinds, context_kinds = encoding.tail_kinds
        return cls(
            options=features.options.shape[2],
            context=features.context.shape[1] + more_context,
            places=encoding.places,
            known_items=len(encoding.items.known),
            option_tail=sum(option_kinds),
            context_tail=sum(context_kinds),
        )


class Scorer(nn.Module):
    """Biases for position and item, a linear term, a match of person with option, and one hidden layer."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.place = nn.Parameter(torch.zeros(widths.places + 1))
        self.item = nn.Parameter(torch.zeros(widths.known_items + 1))
        self.linear = nn.Parameter(torch.zeros(widths.options))
        self.from_option = nn.Linear(widths.options, MATCH_RANK + HIDDEN_UNITS, bias=False)
        self.from_context = nn.Linear(widths.context, MATCH_RANK + HIDDEN_UNITS)
        self.output = nn.Parameter(torch.zeros(HIDDEN_UNITS))
        self.decline = nn.Linear(widths.context, 1)
        self.option_tail, self.context_tail = _table(widths.option_tail), _table(widths.context_tail)
        # Starts as the uniform policy.
        with torch.no_grad():
            for weights in (self.from_option.weight[:MATCH_RANK], *self.decline.parameters()):
                weights.zero_()

    def forward(self, features: Features, context: torch.Tensor) -> torch.Tensor:
        """[B, M + 1]"""
        options, tails = torch.from_numpy(features.options), features.tails
        from_option, from_context = self.from_option(options), self.from_context(context)
        linear, decline = options @ self.linear, self.decline(context)
        if self.option_tail is not None:
            rows = embedding(torch.from_numpy(tails.options), self.option_tail, padding_idx=0).sum(dim=2)
            from_option, linear = from_option + rows[..., 1:], linear + rows[..., 0]
        if self.context_tail is not None:
            codes, weights = torch.from_numpy(tails.context), torch.from_numpy(tails.weights)
            rows = embedding_bag(
                codes, self.context_tail, mode="sum", per_sample_weights=weights, padding_idx=0
            )
            from_context, decline = from_context + rows[:, 1:], decline + rows[:, :1]
        sizes = [MATCH_RANK, HIDDEN_UNITS]
        option_match, option_hidden = from_option.split(sizes, dim=2)
        context_match, context_hidden = from_context[:, None].split(sizes, dim=2)
        scores = (
            _look_up(self.place, features.place)
            + _look_up(self.item, features.slot)
            + linear
            + (option_match * context_match).sum(dim=2)
            + (option_hidden + context_hidden).relu() @ self.output
        )
        return torch.cat([scores, decline], dim=1)

    def penalty(self) -> torch.Tensor:
        """Grows with the length of each input's weights, not its square, and so drops useless inputs."""
        single = torch.cat([self.item, self.linear, self.decline.weight[0]]).square()
        fanned = torch.cat([self.from_option.weight, self.from_context.weight], dim=1).square().sum(dim=0)
        tables = [table.square() for table in (self.option_tail, self.context_tail) if table is not None]
        tails = [part for table in tables for part in (table[:, 0], table[:, 1:].sum(dim=1))]
        lengths = (torch.cat([single, fanned, *tails]) + ROUNDING**2).sqrt()
        others = torch.cat([self.output, self.from_context.bias])
        return (lengths.sum() + others.square().sum()) / 2 + PLACE_PENALTY * self.place.square().sum()


def _table(categories: int) -> nn.Parameter | None:
    """A row for none, and for each category the weights that a flag would have: the direct one first."""
    return nn.Parameter(torch.zeros(categories + 1, 1 + MATCH_RANK + HIDDEN_UNITS)) if categories else None


def _look_up(biases: torch.Tensor, index: np.ndarray) -> torch.Tensor:
    """Plain indexing sums its gradient in an order that varies between runs on several threads."""
    return biases.gather(0, torch.from_numpy(index.ravel())).view(index.shape)

"""A conditional logit on position, attributes and the person's earlier choices."""

from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import one_hot, pad

from grail.core import weights
from grail.core.progress import track
from grail.core.records import Choices, Slates, States, batches
from grail.core.store import Store
from grail.features.encoder import Encoder, Encoding

ITEM_CONSTANTS = 100
MOST_ROUNDS, SETTLED = 40, 1e-5
OPTIONS_AT_ONCE = 20_000


class LogitPolicy:
    """Each kind of term gets its own ridge penalty, chosen by marginal likelihood.

    With one penalty for all, many useless attributes would shrink the few useful ones, and a weak
    baseline flatters whatever is compared with it.
    """

    kind = "logit"

    def __init__(self, encoding: Encoding, coefficients: list[float], can_decline: bool) -> None:
        self.encoder = Encoder(encoding)
        self.coefficients = torch.tensor(coefficients, dtype=torch.float64)
        self.can_decline = can_decline

    @classmethod
    def fit(cls, choices: Choices, embedding_model: str) -> Self:
        policy = cls(Encoding.fit(choices.states, choices.slates, embedding_model), [], choices.can_decline)
        _, kinds = policy._terms(choices.states[:1], choices.slates[:1])
        best, penalties = torch.zeros(len(kinds)).double(), torch.ones(len(kinds)).double()
        policy.coefficients, lowest = best, np.inf
        for _ in track(range(MOST_ROUNDS), "Fitting the logit"):
            loss, gradient, curvature = policy._derivatives(choices)
            current = policy.coefficients
            gain = lowest + penalties @ (best**2 - current**2) / 2 - loss
            if gain < -SETTLED * len(choices):  # Newton's step went too far
                policy.coefficients = (best + current) / 2
                continue
            best, lowest = current, loss
            if gain < SETTLED * len(choices) / 10:
                break
            if best.any():
                penalties = _likeliest_penalties(best, penalties, curvature, kinds)
            step = torch.linalg.solve(curvature + penalties.diag(), gradient + penalties * best)
            policy.coefficients = best - step
        policy.coefficients = best
        return policy

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        terms, _ = self._terms(states, slates)
        return weights.probabilities(terms @ self.coefficients, slates.allowed(self.can_decline))

    def save(self, store: Store) -> None:
        stored = {"coefficients": self.coefficients.tolist(), "can_decline": self.can_decline}
        store.write_json("logit.json", {"encoding": self.encoder.encoding.model_dump(), **stored})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored = store.read_json("logit.json")
        return cls(Encoding.parse(stored.pop("encoding"), store.location), **stored)

    def _terms(self, states: States, slates: Slates) -> tuple[torch.Tensor, torch.Tensor]:
        """[B, M + 1, T], and the kind of each term."""
        features, encoding = self.encoder(states, slates), self.encoder.encoding
        constants = min(len(encoding.items.known), ITEM_CONSTANTS)
        place = one_hot(features.place, encoding.places + 1)[..., 1:]
        item = one_hot(features.slot.clamp(max=constants + 1), constants + 2)[..., 1:-1]
        terms = pad(torch.cat([features.options, place, item], dim=2).double(), (0, 0, 0, 1))
        widths = [*features.option_kinds, encoding.places, constants]
        if self.can_decline:
            declining = pad(pad(features.context, (1, 0), value=1)[:, None], (0, 0, place.shape[1], 0))
            terms = torch.cat([terms, declining], dim=2)
            widths += [1, features.context.shape[1]]
        return terms, torch.arange(len(widths)).repeat_interleave(torch.tensor(widths))

    def _derivatives(self, choices: Choices) -> tuple[float, torch.Tensor, torch.Tensor]:
        """Of the summed log-loss."""
        loss, gradient = 0.0, torch.zeros_like(self.coefficients)
        curvature = gradient.diag()
        for rows in batches(len(choices), max(OPTIONS_AT_ONCE // choices.slates.item.shape[1], 1)):
            batch = choices[rows]
            terms, _ = self._terms(batch.states, batch.slates)
            logs = weights.log_probabilities(terms @ self.coefficients, batch.allowed)
            chances, chosen = logs.exp()[..., None], torch.from_numpy(batch.one_hot)
            centred = terms - (chances * terms).sum(dim=1, keepdim=True)
            spread = (chances.sqrt() * centred).flatten(0, 1)
            loss -= float(logs[chosen].sum())
            gradient -= centred[chosen].sum(dim=0)
            curvature += spread.T @ spread
        return loss, gradient, curvature


def _likeliest_penalties(
    coefficients: torch.Tensor, penalties: torch.Tensor, curvature: torch.Tensor, kinds: torch.Tensor
) -> torch.Tensor:
    """MacKay's update: the number of terms that the data determine, over their squared size."""
    determined = 1 - penalties * torch.linalg.inv(curvature + penalties.diag()).diag()
    updated = (kinds.bincount(determined) + 1e-3) / (kinds.bincount(coefficients**2) + 1e-6)
    return updated.clamp(1e-2, 1e4)[kinds]

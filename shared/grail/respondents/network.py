"""A network that predicts any answer from any subset of the others, with traits, conditions and history."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pydantic
import torch

from grail.core.randomness import derive_seed, generator
from grail.core.settings import Settings
from grail.core.store import Store
from grail.core.weights import get_weights, seeded, set_weights
from grail.respondents.examples import Batch, Examples, Supervised
from grail.respondents.family import RESPONDENTS
from grail.respondents.inputs import Inputs
from grail.respondents.likelihood import Likelihood

STEPS_PER_CHECK, PATIENCE = 100, 3
AVERAGING = 0.01  # the share of the averaged weights that each step replaces


class NetworkSettings(Settings):
    width: int = pydantic.Field(128, ge=1, le=4096)
    dropout: float = pydantic.Field(0.3, ge=0, lt=1)
    learning_rate: float = pydantic.Field(0.004, gt=0)
    memory: float = pydantic.Field(
        40, gt=0
    )  # the passes over the data in which weight decay shrinks a weight to 1/e
    most_passes: int = pydantic.Field(200, ge=1)


class AnswerNetwork(torch.nn.Module):
    """From [E, D] inputs to [E, T] logits, by a hidden layer, and in a survey by a direct path too.

    Evidence from answers is divided by how much of it there is, as a Bayesian mean is by its precision. So an
    answer counts for more when those like it are unknown, and drawn answers stay as correlated as real ones.
    """

    def __init__(self, inputs: Inputs, columns: int, width: int) -> None:
        super().__init__()
        self.inputs, self.likelihood = inputs, Likelihood(inputs)
        questions, scores = len(inputs.sizes), len(inputs.score_question)
        self.hidden = torch.nn.Linear(inputs.answers.start + 1 if inputs.survey else columns, width)
        self.output = torch.nn.Linear(width, scores)
        torch.nn.init.zeros_(self.output.weight)
        torch.nn.init.zeros_(self.output.bias)
        if inputs.survey:
            self.evidence = torch.nn.Parameter(torch.randn(scores, width) / scores**0.5)
            self.precision = torch.nn.Parameter(torch.full((questions, width), 1 / questions**0.5))
            self.link = torch.nn.Parameter(torch.full((questions, questions), 0.2))
            self.direct = torch.nn.Parameter(torch.zeros(scores, scores))
        else:
            self.second = torch.nn.Linear(width, width)

    def forward(self, encoded: torch.Tensor, kept: torch.Tensor | float = 1.0) -> torch.Tensor:
        """`kept` is dropout's [E, width] mask."""
        if not self.inputs.survey:
            hidden = torch.nn.functional.silu(self.hidden(encoded))
            return self.likelihood(
                self.output((hidden + torch.nn.functional.silu(self.second(hidden))) * kept)
            )
        answers, known = encoded[:, self.inputs.answers], encoded[:, self.inputs.flags]
        given = torch.cat([encoded[:, : self.inputs.answers.start], known.mean(dim=1, keepdim=True)], dim=1)
        evidence = (self.hidden(given) + answers @ self.evidence) * torch.rsqrt(
            0.25 + known @ self.precision.square()
        )
        question = torch.from_numpy(self.inputs.score_question)
        link = self.link.index_select(0, question).index_select(1, question)
        direct = (
            answers
            @ (self.direct * link)
            * torch.rsqrt(1 + known @ self.link.square()).index_select(1, question)
        )
        return self.likelihood(self.output(torch.nn.functional.silu(evidence) * kept) + direct)


@RESPONDENTS.register("network")
@dataclass(frozen=True, eq=False)
class Network(Supervised):
    """Its weights are a running average over training, which stops when held-out people gain no more."""

    settings_type = NetworkSettings

    inputs: Inputs
    network: AnswerNetwork
    passes: float = 0.0  # over the examples, in training

    @classmethod
    def tune(cls, examples: Examples, held_out: Batch, settings: NetworkSettings, seed: int) -> Self:
        best, least, waited = None, np.inf, 0
        for network, passes in _training(examples, settings, seed):
            with torch.no_grad():
                loss = (
                    network.likelihood.losses(network(torch.from_numpy(held_out.inputs)), held_out)
                    .mean()
                    .item()
                )
            waited = 0 if loss < least - 3e-4 else waited + 1
            if best is None or loss < least:
                best, least = cls(examples.inputs, copy.deepcopy(network), passes), loss
            if waited == PATIENCE or passes >= settings.most_passes:
                break
        assert best
        return best

    @classmethod
    def refit(cls, examples: Examples, tuned: list[Self], settings: Any, seed: int) -> Self:
        wanted = np.median([one.passes for one in tuned])
        network, passes = next(check for check in _training(examples, settings, seed) if check[1] >= wanted)
        return cls(examples.inputs, network, passes)

    @torch.no_grad()
    def logits(self, encoded: np.ndarray, example: np.ndarray, question: np.ndarray) -> np.ndarray:
        return self.inputs.padded(self.network(torch.from_numpy(encoded)).numpy(), example, question)

    def write(self, store: Store) -> None:
        store.write_arrays("network.safetensors", get_weights(self.network))

    @classmethod
    def read(cls, store: Store, inputs: Inputs) -> Self:
        with store.decoding("network.safetensors"), seeded(0):
            weights = store.read_arrays("network.safetensors")
            width, columns = weights["hidden.weight"].shape
            set_weights(network := AnswerNetwork(inputs, columns, width), weights)
        return cls(inputs, network)


def _training(
    examples: Examples, settings: NetworkSettings, seed: int
) -> Iterator[tuple[AnswerNetwork, float]]:
    """The averaged network at each check, and the passes so far. It goes on for as long as it is asked."""
    with seeded(derive_seed(seed, "network")):
        network = AnswerNetwork(examples.inputs, examples.encoded.shape[1], settings.width)
    averaged, random = copy.deepcopy(network), generator(seed, "network")
    size = int(np.clip(len(examples) // 8, 16, 512))
    steps_per_pass = max(len(examples) // size, 1)
    decay = 1 / (settings.learning_rate * settings.memory * steps_per_pass)
    free = [weight for name, weight in network.named_parameters() if name in ["precision"]]
    decayed = [weight for weight in network.parameters() if all(weight is not other for other in free)]
    groups = [{"params": decayed, "weight_decay": decay}, {"params": free, "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
    batches = (
        part
        for _ in itertools.count()
        for part in np.array_split(random.permutation(examples.chosen), steps_per_pass)
    )
    for step, part in enumerate(batches, 1):
        batch = examples.batch(part, random)
        kept = (
            random.random((len(part), settings.width), dtype=np.float32) >= settings.dropout
        ) / np.float32(1 - settings.dropout)
        losses = network.likelihood.losses(
            network(torch.from_numpy(batch.inputs), torch.from_numpy(kept)), batch
        )
        optimiser.zero_grad()
        (losses.sum() / len(part)).backward()
        optimiser.step()
        with torch.no_grad():
            for mean, weight in zip(averaged.parameters(), network.parameters(), strict=True):
                mean.lerp_(weight, max(AVERAGING, 2 / (step + 1)))
        if step % STEPS_PER_CHECK == 0:
            yield averaged, step / steps_per_pass

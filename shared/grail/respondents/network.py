"""A network that predicts any answer from any subset of the others, with traits, conditions and history."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pydantic
import torch
from torch.nn.functional import silu

from grail.core.randomness import derive_seed, generator
from grail.core.settings import Settings
from grail.core.store import Store
from grail.core.weights import seeded
from grail.respondents.examples import Batch, Examples, Supervised
from grail.respondents.family import RESPONDENTS
from grail.respondents.inputs import Inputs
from grail.respondents.likelihood import Likelihood
from grail.respondents.links import Links

STEPS_PER_CHECK, PATIENCE = 100, 2
AVERAGING = 0.01  # the share of the averaged weights that each step replaces
MOST_DECAY = 6.0
TRAITS = 0.4  # their scale in a survey, where they are many and each says less than an answer
LINK_GAIN, LINK_POWER = 50.0, 1.3  # from a correlation to the scale of a direct weight
EFFECT_GAIN = 30.0  # likewise from a condition's slope
REDUNDANCY = 5.0  # how fast known answers that bear on a question divide each other's weight


class NetworkSettings(Settings):
    width: int = pydantic.Field(default=96, ge=1, le=4096)
    dropout: float | None = pydantic.Field(default=None, ge=0, lt=1)  # 0.5 in a survey, and otherwise 0.2
    learning_rate: float = pydantic.Field(default=0.004, gt=0)
    shrinkage: float = pydantic.Field(default=1.0, ge=0)  # scales the weight decay, which falls with data
    most_passes: int = pydantic.Field(default=200, ge=1)


class AnswerNetwork(torch.nn.Module):
    """From [E, D] inputs to [E, T] logits. A sequence goes through two hidden layers.

    A survey has one, for what many answers have in common, and a direct path between questions that are
    correlated. On both, evidence is divided by how much of it there is, as a Bayesian mean is by its
    precision. So an answer counts for more when those like it are unknown, as they are early in a draw.
    """

    links: torch.Tensor  # [S, S] the scale of each direct weight
    bearing: torch.Tensor  # [Q, Q] how much one question says of another
    effects: torch.Tensor  # [C, S] the scale of each weight from a condition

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
            self.direct = torch.nn.Parameter(torch.zeros(scores, scores))
            conditions = inputs.conditions.stop - inputs.conditions.start
            self.treated = torch.nn.Parameter(torch.zeros(conditions, scores))
            self.register_buffer("effects", torch.zeros(conditions, scores))
            self.register_buffer("links", torch.zeros(scores, scores))
            self.register_buffer("bearing", torch.zeros(questions, questions))
        else:
            self.second = torch.nn.Linear(width, width)

    def forward(self, encoded: torch.Tensor, kept: torch.Tensor | float = 1.0) -> torch.Tensor:
        """`kept` is dropout's [E, width] mask."""
        inputs = self.inputs
        if not inputs.survey:
            hidden = silu(self.hidden(encoded))
            return self.likelihood(self.output((hidden + silu(self.second(hidden))) * kept))
        answers, known = encoded[:, inputs.answers], encoded[:, inputs.flags]
        given = [
            TRAITS * encoded[:, inputs.traits],
            encoded[:, inputs.conditions],
            known.mean(1, keepdim=True),
        ]
        evidence = self.hidden(torch.cat(given, dim=1)) + answers @ self.evidence
        hidden = silu(evidence * torch.rsqrt(0.25 + known @ self.precision.square()))
        rivals = (1 + REDUNDANCY * known @ self.bearing)[:, inputs.score_question]
        direct = answers @ (self.direct * self.links) / rivals
        direct = direct + encoded[:, inputs.conditions] @ (self.treated * self.effects)
        return self.likelihood(self.output(hidden * kept) + direct)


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
                logits = network(torch.from_numpy(held_out.inputs))
                loss = network.likelihood.losses(logits, held_out).mean().item()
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
        weights = {name: weight.numpy() for name, weight in self.network.state_dict().items()}
        store.write_arrays("network.safetensors", weights)

    @classmethod
    def read(cls, store: Store, inputs: Inputs) -> Self:
        with store.decoding("network.safetensors"), seeded(0):
            weights = {
                name: torch.tensor(one) for name, one in store.read_arrays("network.safetensors").items()
            }
            width, columns = weights["hidden.weight"].shape
            network = AnswerNetwork(inputs, columns, width)
            for name, weight in network.state_dict().items():
                weight.numpy()[:] = weights[name].numpy().reshape(weight.shape)
        return cls(inputs, network)


def _training(
    examples: Examples, settings: NetworkSettings, seed: int
) -> Iterator[tuple[AnswerNetwork, float]]:
    """The averaged network at each check, and the passes so far. It goes on for as long as it is asked."""
    survey, random = examples.inputs.survey, generator(seed, "network")
    with seeded(derive_seed(seed, "network")):
        network = AnswerNetwork(examples.inputs, examples.encoded.shape[1], settings.width)
    if survey:
        links = Links.of(examples)
        network.links = torch.tensor(LINK_GAIN * links.correlation**LINK_POWER / links.spread**0.75).float()
        network.effects = torch.tensor(EFFECT_GAIN * links.effects).float()
        network.bearing = torch.tensor(links.bearing).float()
    averaged = copy.deepcopy(network)
    steps = max(len(examples) // int(np.clip(len(examples) // 8, 16, 128 if survey else 512)), 1)  # in a pass
    dropout = (0.5 if survey else 0.2) if settings.dropout is None else settings.dropout
    decay = settings.shrinkage * min((1700 if survey else 8000) / len(examples), MOST_DECAY)
    groups = [
        {"params": [weight], "weight_decay": 0 if name == "precision" else decay}
        for name, weight in network.named_parameters()
    ]
    optimiser = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
    passes = (np.array_split(random.permutation(examples.chosen), steps) for _ in itertools.count())
    for step, part in enumerate(itertools.chain.from_iterable(passes), 1):
        batch = examples.batch(part, random)
        kept = (random.random((len(part), settings.width), dtype=np.float32) >= dropout) / np.float32(
            1 - dropout
        )
        logits = network(torch.from_numpy(batch.inputs), torch.from_numpy(kept))
        optimiser.zero_grad()
        (network.likelihood.losses(logits, batch).sum() / len(part)).backward()
        optimiser.step()
        with torch.no_grad():
            for mean, weight in zip(averaged.parameters(), network.parameters(), strict=True):
                mean.lerp_(weight, max(AVERAGING, 2 / (step + 1)))
        if step % STEPS_PER_CHECK == 0:
            yield averaged, step / steps

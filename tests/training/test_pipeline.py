"""The learner's side of training across processes, with the others played by a queue in memory."""

import copy

import numpy as np
import pytest

from grail.core import weights
from grail.core.metrics import predict, score_in_pieces
from grail.features.encoder import Encoder
from grail.logs.reading import load
from grail.training.gail import DiscriminatorTrainer, PolicyOutputs
from grail.training.networks import untrained_discriminator
from grail.training.recipes import Recipe, fit_policy
from tests.worlds import shop

CHOICES = load(shop()).choices()
RECIPE = Recipe(training={"steps": 12, "batch_size": 100, "kl": 0.1, "trials": 0})


class InMemory:
    def __init__(self, policy, encoding, settings, max_staleness):
        self.max_staleness, self.metrics, self.lags = max_staleness, [], []
        self._policy, self._versions, self._answers, self._states = copy.deepcopy(policy), {}, {}, {}
        self._trainer = DiscriminatorTrainer(
            untrained_discriminator(settings, Encoder(encoding), CHOICES, 0), settings
        )

    def publish(self, version, weights):
        self._versions[version] = weights

    def request(self, batch, version, *, with_reference):
        outputs = PolicyOutputs(
            self._score(batch, version), self._score(batch, 0) if with_reference else None
        )
        self._answers[batch.step] = outputs, self._trainer.step(batch, outputs)
        self._states[batch.step + 1] = copy.deepcopy(self._trainer.optimiser.state())
        self.lags.append(batch.step - version)

    def receive(self, step):
        return self._answers.pop(step)

    def report(self, step, metrics):
        self.metrics.append(metrics)

    def discriminator_state(self, step):
        return self._states[step]

    def _score(self, batch, version):
        weights.set_weights(self._policy.network, self._versions[version])
        return score_in_pieces(self._policy, batch.choices, 1000)


def pipelined(max_staleness):
    transports = []

    def open_transport(*arguments):
        transports.append(InMemory(*arguments, max_staleness))
        return transports[-1]

    return fit_policy(RECIPE, CHOICES, open_transport=open_transport), transports[0]


def test_staleness_0_gives_the_policy_and_discriminator_of_one_process():
    (ours, transport), theirs = pipelined(0), fit_policy(RECIPE, CHOICES)
    np.testing.assert_allclose(predict(ours.policy, CHOICES), predict(theirs.policy, CHOICES), atol=1e-6)
    logits = (
        one.discriminator.human_logits(CHOICES.states, CHOICES.slates).detach() for one in (ours, theirs)
    )
    np.testing.assert_allclose(*logits, atol=1e-5)
    first, last = transport.metrics[0], transport.metrics[-1]
    assert (
        first["kl"] == 0
        and first["entropy"] == pytest.approx(np.log(3))
        and first["confidence"] == pytest.approx(1 / 3)
    )
    assert last["kl"] == pytest.approx(np.log(3) - last["entropy"]) and last["kl"] > 0
    assert last["discriminator_accuracy"] > 0.5


def test_no_batch_is_staler_than_the_bound():
    stale, transport = pipelined(3)
    assert transport.lags == [metrics["staleness"] for metrics in transport.metrics] == [0, 1, 2, *[3] * 9]
    assert np.abs(predict(stale.policy, CHOICES) - predict(pipelined(0)[0].policy, CHOICES)).max() > 1e-5

import numpy as np
import pytest

from grail import api
from grail.core.errors import InputError
from grail.core.metrics import log_losses, predict
from grail.examples.world import TruePolicy
from grail.features.encoder import Encoder, Encoding
from grail.logs.reading import load
from grail.policies.compact import CompactPolicy
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import SlateEnvironment
from grail.simulation.scenario import Scenario
from grail.training.gail import Earned, gae
from grail.training.networks import train
from grail.training.rollouts import RolloutTrainer, ValueBaseline
from grail.training.settings import Training
from tests.worlds import QUICK, shop, world


def late_reward(choices):
    """Paid at the fourth step, whatever is chosen there, to those who began with the first brand."""
    history = choices.states.history
    paid = (history.taken.sum(axis=1) == 3) & (history.item[:, -3:][:, 0] == 0)
    return paid[:, None] * np.ones(choices.allowed.shape)


@pytest.mark.parametrize(("gamma", "least", "most"), [(0.9, 0.85, 1), (0, 0.32, 0.35)])
def test_a_late_reward_teaches_the_early_action_unless_gamma_is_zero(gamma, least, most):
    dataset = load(shop(people=40).drop(columns="price"))
    choices = dataset.choices()
    encoder = Encoder(Encoding.fit(choices.states, choices.slates, "unused"))
    policy = CompactPolicy.untrained(encoder, choices, seed=0)
    sessions = SlateEnvironment(
        Recommender(Scenario(retriever="random", size=3, horizon=4, repeats=True), dataset), False, 0
    )
    settings = Training(steps=60, gamma=gamma, first_penalty=0, last_penalty=0, averaging=0)
    value = ValueBaseline(encoder, choices, seed=0)
    trainer = RolloutTrainer(
        policy, None, choices, settings, 0, environment=sessions, value=value, reward=late_reward
    )
    train(trainer, [], None, "Training")
    first = choices[np.flatnonzero(dataset.actions["step"] == 1)]
    assert least < predict(policy, first)[:, :3][first.slates.item == 0].mean() < most


def test_advantages_match_a_worked_example_in_which_one_session_ends_early():
    earned = [([0, 1], [0, 0], [0, 0]), ([1], [1], [2]), ([1], [2], [4])]
    steps = [Earned(*map(np.array, step)) for step in earned]
    futures = [np.array([1.0, 1.0]), np.array([3.0]), np.array([0.0])]
    sampled, bootstrapped = (gae(steps, futures, 0.5, decay) for decay in (1, 0))
    assert sampled[0].tolist() == [0 - 1, 2 + 0.5 * 4 - 1]
    assert bootstrapped[0].tolist() == [0 - 1, 1 + 0.5 * 3 - 1]


def test_training_among_retrieved_slates_still_learns_how_people_choose(tmp_path):
    settings = QUICK | {"training": {"steps": 100, "trials": 0, "last_penalty": 6}, "refits": 0}
    model = api.train(world(people=400).data, tmp_path, rollouts="stance-3-1", **settings)
    unseen = load(world(1, people=400).data).choices()
    position, ours, truth = (
        log_losses(predict(policy, unseen), unseen.chosen).mean()
        for policy in (model.baseline("position"), model.policy, TruePolicy())
    )
    assert (position - ours) / (position - truth) > 0.7
    assert model.manifest["training"]["checks"][-1]["value_loss"] > 0


def test_rollouts_need_a_discriminator(tmp_path):
    with pytest.raises(InputError, match="only a discriminator can reward a rollout"):
        api.train(shop(), tmp_path, policy="grpo", rollouts="replay")

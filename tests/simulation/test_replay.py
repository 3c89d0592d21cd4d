import numpy as np

from grail.examples.world import TruePolicy
from grail.logs.reading import load
from grail.policies.baselines import PositionPolicy
from grail.simulation.checks import replay_check
from grail.simulation.exposure import item_attributes
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population, Rollouts, SlateEnvironment
from grail.simulation.scenario import Scenario
from tests.worlds import world

WORLD = load(world(people=400).data)


def check(policy):
    real = Population(WORLD, 0).real(WORLD.members, 6)
    sessions = SlateEnvironment(Recommender(Scenario(retriever="replay", horizon=6), WORLD), False, 0)
    replicates = [Rollouts.of(sessions, policy, real.start, np.full(400, n)).trajectories for n in range(3)]
    found = replay_check(real, replicates, item_attributes(WORLD.tables), 0)
    return found["auc"], {row["by"]: row["distance"] / row["by_chance"] for row in found["occupancy"]}


def test_the_true_policy_passes():
    auc, over_chance = check(TruePolicy())
    assert auc["low"] < 0.5 < auc["high"]
    assert np.mean(list(over_chance.values())) < 1.5


def test_a_policy_that_forgets_history_is_caught_by_channel():
    auc, over_chance = check(TruePolicy(uses_history=False))
    assert auc["low"] > 0.6
    assert over_chance["channel"] > 4


def test_position_alone_is_caught():
    assert check(PositionPolicy.of(WORLD.choices()))[0]["low"] > 0.7

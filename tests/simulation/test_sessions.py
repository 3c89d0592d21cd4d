import numpy as np
import pandas as pd
import pytest

from grail.core.records import ABSENT
from grail.examples.world import TruePolicy
from grail.logs.reading import load
from grail.outcomes.inputs import final_states
from grail.policies.baselines import PositionPolicy
from grail.simulation import recommender
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population, Rollouts, SlateEnvironment
from grail.simulation.scenario import Scenario
from tests.worlds import shop, world

WORLD = load(world().data)


def roll(policy, dataset=WORLD, people=4000, **settings):
    population = Population(dataset, 0)
    person, replicate = population.take(np.arange(people))
    scenario = Scenario(**{"retriever": "random", "repeats": True} | settings)
    sessions = SlateEnvironment(Recommender(scenario, dataset), dataset.can_decline, 0)
    return Rollouts.of(sessions, policy, population.starts(person), replicate)


def test_choices_follow_the_policy():
    shares = [0.5, 0.3, 0.15, 0.05]
    positions = roll(PositionPolicy([0, *np.log(shares)], False), people=20_000).trajectories.actions.position
    np.testing.assert_allclose(np.bincount(positions.ravel())[1:] / positions.size, shares, atol=0.006)


def test_scenarios_share_their_draws():
    boost = {"attribute": "stance", "value": "for", "factor": 1.1}
    plain, tilted = (
        roll(TruePolicy(), **rules).trajectories.actions.item for rules in ({}, {"boost": boost})
    )
    assert 0.8 < np.mean(plain == tilted) < 1


@pytest.mark.parametrize(("ends", "slates"), [(True, 1 + 0.5 + 0.25 + 0.125), (False, 4)])
def test_a_decline_can_end_a_session(ends, slates):
    half_decline = PositionPolicy([np.log(3), 0, 0, 0], True)
    rollouts = roll(half_decline, load(shop(decline=-2)), size=3, horizon=4, decline_ends_session=ends)
    assert rollouts.trajectories.actions.taken.sum(axis=1).mean() == pytest.approx(slates, abs=0.05)
    assert rollouts.trajectories.final().history.taken[:, -1].all()


def test_real_trajectories_end_in_the_logs_own_final_states():
    real = Population(WORLD, 0).real(WORLD.members, 6).final()
    np.testing.assert_array_equal(real.history.item[:, -6:], final_states(WORLD).history.item)


def test_people_start_from_the_item_that_opened_their_session():
    rows = [
        ("a", 0, None, "x", 1),
        ("a", 1, 1, "y", 1),
        ("a", 1, 2, "z", 0),
        ("b", 1, 1, "y", 0),
        ("b", 1, 2, "z", 1),
    ]
    rows += [("c", 1, None, "z", 1), ("c", 2, None, "x", 1)]
    events = pd.DataFrame(rows, columns=["person_id", "step", "position", "item_id", "chosen"])
    dataset = load({"events": events, "people": pd.DataFrame({"person_id": list("abcd")})})
    assert Population(dataset, 0).starts(np.arange(4)).history.current_item.tolist() == [0, ABSENT, 2, ABSENT]


@pytest.mark.parametrize("room", [0, 20_000, 10**8])
def test_remembered_candidates_change_no_slate(monkeypatch, room):
    def slates():
        """Of two batches, so that the second meets histories of the first."""
        quota, population = {"attribute": "stance", "same": 3}, Population(WORLD, 0)
        scenario = Scenario(retriever="transitions", repeats=False, temperature=1, quota=quota)
        sessions, starts = (
            SlateEnvironment(Recommender(scenario, WORLD), False, 0),
            population.starts(WORLD.members),
        )
        return [Rollouts.of(sessions, TruePolicy(), starts, np.full(len(starts), n)).slates for n in (0, 1)]

    monkeypatch.setattr(recommender, "CACHE_BYTES", room)
    remembered = slates()
    monkeypatch.setattr(recommender.CandidateCache, "pool", lambda _, states, anchor, rank: rank(states))
    np.testing.assert_array_equal(remembered, slates())

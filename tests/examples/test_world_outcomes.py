import itertools

import numpy as np
import pandas as pd
import pytest

from grail.core.records import History, Scale, Slates, States, Tables
from grail.examples.world import ARM_FACTORS, NOISE, TiltedRecommender, example_world, share_for, true_outcome
from grail.logs.reading import load
from grail.outcomes.inputs import final_states


def test_slates_are_drawn_as_often_as_their_propensities_say():
    items = pd.DataFrame({"stance": ["for", "for", "against", "against", "against"]})
    tables = Tables(pd.DataFrame(index=["p"]), items, pd.DataFrame(), Scale())
    states = States(tables, np.zeros(100_000, dtype=int), History.empty(100_000))
    every = np.array(list(itertools.permutations(range(5), 4)))
    recommender = TiltedRecommender(3.0)
    chances = recommender.probabilities(states[: len(every)], Slates(every, every, every))
    drawn, counts = np.unique(
        recommender.draw(states, np.random.default_rng(0)).item, axis=0, return_counts=True
    )
    assert chances.sum() == pytest.approx(1)
    assert (drawn == every).all()
    assert counts / len(states) == pytest.approx(chances, abs=0.002)


def test_the_log_holds_the_propensities_of_each_persons_arm():
    dataset = load(example_world(1, people=90).data)
    choices = dataset.choices()
    factors = dataset.people["arm"].map(ARM_FACTORS).to_numpy()[choices.states.person]
    expected = TiltedRecommender(factors).probabilities(choices.states, choices.slates)
    assert dataset.actions["propensity"].to_numpy() / expected == pytest.approx(1)
    assert dataset.description.design.randomised_within == ()


def test_outcomes_scatter_around_the_true_outcome():
    dataset = load(example_world(2, people=1500).data)
    states = final_states(dataset)
    errors = dataset.people["outcome_post"] - true_outcome(states)
    assert errors.mean() == pytest.approx(0, abs=0.005)
    assert errors.std() == pytest.approx(NOISE, rel=0.06)
    assert abs(np.corrcoef(errors, share_for(states))[0, 1]) < 0.08


def test_a_world_that_is_not_randomised_has_no_arms_and_does_not_log_its_hidden_cause():
    world = example_world(3, people=500, randomised=False, confounded=True)
    assert list(world.people) == ["person_id", "age", "interest", "outcome_pre", "outcome_post"]
    assert "design" not in world.description
    assert 0.15 < world.confounding.watching < 0.4
    assert 0.15 < world.confounding.outcome < 0.4

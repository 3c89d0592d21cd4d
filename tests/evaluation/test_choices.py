import numpy as np
import pytest

from grail.evaluation.choices import compare_choices, score
from grail.evaluation.measures import Bootstrap, slate_measures
from grail.examples.world import TruePolicy
from grail.logs.reading import load
from grail.policies.baselines import PositionPolicy, UniformPolicy
from tests.worlds import world


def test_measures_of_a_worked_example():
    measures = slate_measures(np.array([[0.5, 0.3, 0.2, 0], [0.25, 0.25, 0.25, 0.25]]), np.array([1, -1]))
    np.testing.assert_allclose(measures["log_loss"], -np.log([0.3, 0.25]))
    assert measures["top_1"].tolist() == [0, 0.25]
    assert measures["top_2"].tolist() == [1, 0.5]
    np.testing.assert_allclose(measures["consistency_4"], [0.0722, 1 / 64])


def test_intervals_cover_when_a_persons_slates_are_alike():
    draws, person = np.random.default_rng(0), np.arange(60).repeat(10)
    bootstrap = Bootstrap(person, seed=0)
    estimates = [bootstrap.mean(draws.normal(size=60)[person] + draws.normal(size=600)) for _ in range(300)]
    assert 0.9 < np.mean([found["low"] < 0 < found["high"] for found in estimates]) < 0.98


@pytest.fixture(scope="module")
def compare():
    dataset = load(world(people=400).data)
    choices = dataset.choices()
    position = PositionPolicy.of(choices)

    def against(policy):
        policies = {"uniform": UniformPolicy(False), "position": position, "ours": policy or position}
        scores = {name: score(policy, choices, 0) for name, policy in policies.items()}
        return compare_choices(choices, dataset.people, scores, "ours", 0)

    return against


def test_the_truth_wins_is_calibrated_and_matches_the_shares(compare):
    results = compare(TruePolicy())
    policies, by_position = results["policies"], results["shares"][0]
    assert results["verdict"]["headline"] == "ours beats the best simple baseline, position."
    assert policies["ours"]["calibration"]["error"]["value"] < 0.015
    assert by_position["distance"]["ours"]["value"] < 0.03 < by_position["distance"]["uniform"]["low"]
    assert (
        policies["uniform"]["order_sensitivity"]["value"] == 0 < policies["ours"]["order_sensitivity"]["low"]
    )
    assert [sorting["by"] for sorting in results["shares"]] == ["position", "topic", "stance", "channel"]
    assert {"slate size", "interest", "arm"} <= {breakdown["by"] for breakdown in results["breakdowns"]}


def test_a_copy_of_position_is_told_so_and_its_paired_difference_is_nothing(compare):
    results = compare(None)
    assert "no better than position alone" in results["verdict"]["headline"]
    assert results["policies"]["ours"]["minus"]["position"]["log_loss"] == {"value": 0, "low": 0, "high": 0}


def test_a_worse_policy_is_told_so(compare):
    assert (
        "is worse than position alone"
        in compare(PositionPolicy([0, 0, 0, 0, 2], False))["verdict"]["headline"]
    )

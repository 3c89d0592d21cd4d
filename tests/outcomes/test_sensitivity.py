import numpy as np
import pytest

from grail.causal.effects import arm_effects
from grail.examples.world import example_world, share_for
from grail.logs.reading import load
from grail.outcomes.fitting import fit_predictor
from grail.outcomes.inputs import final_states
from grail.outcomes.predictor import robustness_value, sensitivity_bound
from grail.outcomes.settings import PredictorSettings


def test_the_robustness_value_matches_sensemakr():
    assert robustness_value(t=5, freedom=102) == pytest.approx(0.387467, abs=1e-6)
    assert robustness_value(t=1.5, freedom=102, alpha=0.05) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_hidden_cause_gives_a_bound_below_its_strength_and_arms_with_no_effect(seed):
    world = example_world(seed, confounded=True)
    dataset = load(world.data)
    predictor = fit_predictor(dataset, PredictorSettings(model="linear", refits=0))
    states = final_states(dataset)
    exposure, mostly_for = predictor.design(states), share_for(states) > 0.5
    found = sensitivity_bound(
        predictor, exposure[mostly_for].mean(axis=0) - exposure[~mostly_for].mean(axis=0)
    )
    assert 0.1 < found["bound"] <= world.confounding.strength
    assert found["to_zero"] == pytest.approx(world.confounding.strength, abs=0.12)
    assert all(abs(row["estimate"]) < 3 * row["se"] < 0.025 for row in arm_effects(dataset)["contrasts"])
    assert sensitivity_bound(predictor, np.zeros(exposure.shape[1])) == {"bound": 0, "to_zero": 0}

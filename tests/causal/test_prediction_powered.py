"""The estimator against `ppi_py`, and its coverage where textbook intervals fail."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from grail.causal.prediction_powered import SHARE, Linearised, Scale, worth
from tests.benchmarks.coverage.scoring import coverage
from tests.benchmarks.coverage.validation import DESIGNS


def mean(values, start=0, people=None):
    """Of people who are numbered from `start`."""
    places = start + np.arange(len(values))
    return Linearised.mean(np.asarray(values, float), np.ones(len(values)), places, people or len(values))


def powered(real, among_real, among_rest):
    people = len(real) + len(among_rest)
    alone = mean(real, 0, people)
    return alone, alone.corrected(mean(among_real, 0, people), mean(among_rest, len(real), people))


@pytest.mark.parametrize("slope", [-0.5, 0.1, 0.6, 2])
def test_it_agrees_with_ppi_py(slope):
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    draws = np.random.default_rng(0)
    simulated = draws.normal(1, 1, 6000)
    given = slope * simulated[:600] + draws.normal(size=600), simulated[:600], simulated[600:]
    corrected = powered(*given)[1]
    found, (low, high) = corrected.interval(), np.ravel(ppi_mean_ci(*given, alpha=0.05))
    assert found.value == pytest.approx(ppi_mean_pointestimate(*given, lam=corrected.weight).item())
    assert found.value == pytest.approx(ppi_mean_pointestimate(*given).item(), abs=0.03 * (high - low))
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.04 * (high - low))


def test_without_a_simulation_the_intervals_are_students_and_wilsons():
    values = np.tile([1, 2, 3, 4, 5], 8)
    assert mean(values).interval()[1:3] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    for hits in (0, 3, 150):
        found = mean(np.arange(300) < hits).interval(SHARE)
        assert found[1:3] == pytest.approx(proportion_confint(hits, 300, method="wilson"), abs=5e-4)


def test_equal_answers_are_no_proof_that_everyone_would_give_them():
    assert mean([7] * 100).interval(Scale(0, 10))[:3] == pytest.approx((7, 6.741, 7.111))
    assert np.isnan(mean([7] * 100).interval().low)
    never = (mean([0] * 50, 0, 100) - mean([0] * 50, 50, 100)).interval(SHARE)
    assert never.low < -0.05 and never.high > 0.05


def test_the_worth_is_what_theory_gives_and_is_bounded_by_the_simulated_people():
    draws = np.random.default_rng(0)
    simulated = draws.normal(size=8000)
    real = 0.8 * simulated[:4000] + 0.6 * draws.normal(size=4000)
    found = worth(4000, *powered(real, simulated[:4000], simulated[4000:]))
    assert found == pytest.approx(4000 / (1 - 0.8**2 / 2), rel=0.04)


def test_one_wild_simulated_answer_moves_nothing():
    draws = np.random.default_rng(0)
    simulated = draws.normal(size=1000)
    real = simulated[:100] + draws.normal(size=100)
    simulated[real.argmax()] = 9999
    alone, corrected = powered(real, simulated[:100], simulated[100:])
    assert abs(corrected.value - alone.value) < 0.1


@pytest.mark.parametrize(
    "name",
    [
        "20 real people",
        "100 real people of 125",
        "log-normal",
        "a share of 3%, nearly perfect",
        "15 groups of 8",
        "an effect",
    ],
)
def test_intervals_cover_and_are_no_wider_than_the_real_ones(name):
    found = coverage(DESIGNS[f"estimator: {name}"], range(300))
    assert found["covered"].min() >= 0.9
    assert found.loc["corrected", "width"] < 1.01 * found.loc["real", "width"]

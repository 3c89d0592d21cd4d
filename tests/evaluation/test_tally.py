import numpy as np
import pytest
from scipy import stats

from grail.evaluation.tally import Tally

DRAWS = np.random.default_rng(0)


def test_batches_add_up_to_a_t_interval_and_skip_what_does_not_apply():
    values, tally = DRAWS.normal(size=(50, 1)), Tally()
    for part in (values[:7], np.full((3, 1), np.nan), values[7:]):
        tally.add(part, np.ones((len(part), 1)), {})
    found = tally.estimate(0, 0)
    assert (found["low"], found["high"]) == pytest.approx(
        stats.ttest_1samp(values[:, 0], 0).confidence_interval()
    )


def test_weights_and_empty_groups():
    tally = Tally()
    tally.add(np.array([[1.0], [5.0]]), np.array([[3.0, 0], [1.0, 0]]), {})
    assert (tally.estimate(0, 0)["value"], tally.estimate(1, 0)["value"]) == (2, None)


def test_more_draws_cannot_narrow_what_the_refits_leave_open():
    values, shifts, tally = DRAWS.normal(size=(100_000, 1)), DRAWS.normal(size=10), Tally()
    tally.add(values, np.ones((len(values), 1)), {"policy": values[:100] + shifts[:, None, None]})
    found = tally.estimate(0, 0)
    assert found["high"] - found["value"] == pytest.approx(
        stats.t.ppf(0.975, 9) * shifts.std(ddof=1), rel=0.001
    )

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from grail.evaluation.game_contrasts import average, contrast, difference, regression


@pytest.fixture
def rows():
    """Unbalanced, with people who repeat a cell or miss one, and answers that are missing."""
    random = np.random.default_rng(0)
    person = random.integers(12, size=150)
    table = pd.DataFrame(
        {
            "source_id": person.astype(str),
            "tone": random.choice(["warm", "cold", "other"], 150),
            "late": random.random(150) < 0.3,
            "mean": random.normal(size=150) + person / 4,
        }
    )
    return table.assign(mean=table["mean"].mask(random.random(150) < 0.1))


def assert_as_least_squares(estimate, rows, terms, combination):
    clusters = {"groups": pd.factorize(rows["source_id"])[0]}
    fit = sm.OLS(rows["mean"], terms.astype(float)).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    test = fit.t_test(combination)
    expected = [test.effect.item(), test.sd.item(), *test.conf_int()[0], test.pvalue.item()]
    assert [estimate[key] for key in ("value", "se", "low", "high", "p")] == pytest.approx(expected, rel=1e-9)


def test_a_contrast_is_that_of_a_clustered_regression_on_the_cells(rows):
    estimate = contrast(rows, {"tone": difference("warm", "cold"), "late": average([False, True])})
    rows = rows[rows["tone"] != "other"].dropna()
    cells = pd.get_dummies(rows["tone"] + rows["late"].astype(str))
    assert_as_least_squares(estimate, rows, cells, [-0.5, -0.5, 0.5, 0.5])


def test_a_coefficient_is_tested_as_statsmodels_tests_it(rows):
    _, estimate = regression(rows, {"Late": rows["late"]})
    rows = rows.dropna()
    assert_as_least_squares(estimate, rows, sm.add_constant(rows["late"].astype(float)), [0, 1])

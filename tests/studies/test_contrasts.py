import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import linalg, stats

from grail.studies.contrasts import average, contrast, difference, factorial_effects, regression


@pytest.fixture
def rows():
    """Unbalanced, with people who repeat a cell or miss one, and answers that are missing.

    The scale is so wide that the allowance of one step adds nothing to an error.
    """
    random = np.random.default_rng(0)
    person = random.integers(12, size=150)
    table = pd.DataFrame(
        {
            "source_id": person.astype(str),
            "tone": random.choice(["warm", "cold", "other"], 150),
            "late": random.random(150) < 0.3,
            "mean": 1e6 * (random.normal(size=150) + person / 4),
        }
    )
    return table.assign(mean=table["mean"].mask(random.random(150) < 0.1))


def cr2(rows, terms, combination, weights):
    """From the definition, with whole matrices: the estimate, its error, the interval and p."""
    x, y = terms.to_numpy(float), rows["mean"].to_numpy()
    solver = np.linalg.solve(x.T * weights @ x, x.T * weights)
    residual_maker = np.eye(len(x)) - x @ solver
    pulls = []  # each person's, as a linear function of all the answers
    for inside in rows.groupby("source_id").indices.values():
        own = residual_maker[inside]
        pulls.append((combination @ solver)[inside] @ linalg.inv(linalg.sqrtm(own @ own.T)) @ own)
    pulls = np.array(pulls)
    spectrum = linalg.eigvalsh(pulls @ pulls.T)
    value, se = combination @ solver @ y, np.linalg.norm(pulls @ y)
    t = stats.t(spectrum.sum() ** 2 / (spectrum**2).sum())
    return [value, se, value - t.ppf(0.975) * se, value + t.ppf(0.975) * se, 2 * t.sf(abs(value) / se)]


def figures(estimate):
    return [estimate[key] for key in ("value", "se", "low", "high", "p")]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_contrast_has_the_cr2_error_of_a_regression_on_the_cells(rows, weighted):
    rows = rows.assign(survey_weight=1 + weighted * rows["source_id"].astype(int) % 5)
    estimate = contrast(rows, {"tone": difference("warm", "cold"), "late": average([False, True])})
    means = (
        rows[rows["tone"] != "other"]
        .dropna()
        .groupby(["source_id", "tone", "late"], as_index=False)
        .agg(mean=("mean", "mean"), weight=("survey_weight", "sum"))
    )
    cells = pd.get_dummies(means["tone"] + means["late"].astype(str))
    expected = cr2(means, cells, np.array([-0.5, -0.5, 0.5, 0.5]), means["weight"].to_numpy())
    assert figures(estimate) == pytest.approx(expected, rel=1e-9)


def test_a_coefficient_has_its_cr2_error(rows):
    rows = rows.dropna().drop_duplicates(["source_id", "late"])
    _, estimate = regression(rows, {"Late": rows["late"]})
    expected = cr2(rows, sm.add_constant(rows["late"].astype(float)), np.array([0, 1]), np.ones(len(rows)))
    assert figures(estimate) == pytest.approx(expected, rel=1e-9)


def test_answers_that_are_certain_give_the_paired_t_test_and_a_step_more():
    first, second = np.random.default_rng(0).integers(11, size=(2, 9))
    rows = pd.DataFrame(
        {"source_id": [*range(9)] * 2, "f": np.repeat(["a", "b"], 9), "mean": [*first, *second]}
    )
    test, estimate = stats.ttest_rel(second, first), contrast(rows, {"f": difference("b", "a")})
    se = np.sqrt((estimate["value"] / test.statistic) ** 2 + 2 / 9**2)
    assert figures(estimate)[2:4] == pytest.approx(stats.t.interval(0.95, test.df, estimate["value"], se))


@pytest.mark.parametrize("people", [12, 40])
def test_intervals_cover_where_few_people_change_their_answer(people):
    """Exactly, over every number of them that a pool can hold."""
    rows = pd.DataFrame({"source_id": [*range(people)] * 2, "f": np.repeat(["a", "b"], people)})
    changed, truths = np.arange(people + 1), np.linspace(0.01, 0.5, 50)[:, None]
    found = pd.DataFrame(
        contrast(
            rows.assign(p_Yes=1.0 * (rows["f"] == "b") * (rows["source_id"] < count)),
            {"f": difference("b", "a")},
            "p_Yes",
        )
        for count in changed
    )
    covers = (found["low"].to_numpy() <= truths) & (truths <= found["high"].to_numpy())
    assert (covers * stats.binom.pmf(changed, people, truths)).sum(axis=1).min() > 0.93


def test_an_empty_cell_blanks_only_the_effects_that_need_it():
    factors = {"f": [0, 1], "g": [0, 1], "h": [0, 1]}
    rows = pd.DataFrame(list(itertools.product(*factors.values())) * 3, columns=list(factors))
    rows = rows.assign(source_id=rows.index, mean=rows @ [1, 2, 3] + rows.index // 8)
    effects = factorial_effects(rows.query("f + g + h < 3"), factors)
    assert [effect["value"] for effect in effects[:-1]] == pytest.approx([1, 2, 3, 0, 0, 0])
    assert all(effect["low"] < effect["high"] for effect in effects[:-1])
    assert [effect["left_out"] for effect in effects[:-1]] == [["1 / 1"]] * 3 + [["1"]] * 3
    assert effects[-1]["value"] is None

import numpy as np
from scipy import stats

from grail.core.randomness import id_keys, sample, uniform


def test_a_draw_depends_on_its_keys_alone():
    people = id_keys(["a", "b", "c"])
    together = uniform(1, "choice", people, 0, 2)
    assert together[1] == uniform(1, "choice", id_keys(["b"]), 0, 2)[0]
    for other in (
        uniform(2, "choice", people, 0, 2),
        uniform(1, "slate", people, 0, 2),
        uniform(1, "choice", people, 2, 0),
    ):
        assert not np.isin(other, together).any()


def test_draws_are_uniform_and_unrelated_from_step_to_step():
    first, second = (uniform(0, "choice", np.arange(20_000), step) for step in (0, 1))
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_sampling_follows_the_probabilities_and_never_takes_a_zero():
    chosen = sample(np.tile([0.2, 0, 0.8, 0], (20_000, 1)), uniform(0, "test", np.arange(20_000)))
    assert set(chosen) == {0, 2}
    assert abs(np.mean(chosen == 0) - 0.2) < 0.01

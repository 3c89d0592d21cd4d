import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from grail.core.randomness import assign_folds
from grail.logs.splits import ByPeople
from tests.properties.strategies import SEEDS, events, log_of, seeded

PEOPLE = st.dictionaries(
    st.text("0a-é ", min_size=1, max_size=4), st.sampled_from("xyz"), min_size=1, max_size=40
)


@seeded(60)
@given(PEOPLE, st.integers(2, 7), SEEDS, st.randoms(use_true_random=False))
def test_folds_are_even_in_every_stratum_whatever_the_order_of_the_people(people, count, seed, random):
    table = pd.Series(people).to_frame("study")
    folds = pd.Series(assign_folds(table.index, count, seed, table), table.index)
    for _, own in [(None, folds), *folds.groupby(table["study"])]:
        sizes = np.bincount(own, minlength=count)
        assert len(sizes) == count and np.ptp(sizes) <= 1
    shuffled = table.loc[random.sample(list(people), len(people))]
    assert assign_folds(shuffled.index, count, seed, shuffled).tolist() == folds[shuffled.index].tolist()


@seeded(15)
@given(events(), SEEDS)
def test_a_fold_trains_on_exactly_the_people_whom_it_does_not_test(table, seed):
    log, split = log_of(table), ByPeople(2, seed)
    person, tested_in = log.actions["person"].to_numpy(), split.of_actions(log)
    assert set(tested_in) == {0, 1}
    for fold in range(2):
        training = split.training(log, fold)
        assert training.actions["person"].tolist() == person[tested_in != fold].tolist()
        assert not set(training.members) & set(person[tested_in == fold])

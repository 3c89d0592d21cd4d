import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from grail.logs.splits import ByTime
from tests.properties.strategies import events, log_of, seeded

KEYS = ["person_id", "session", "step"]


def spelt_out(log, rows):
    """Each action's slate, choice and history, by ids and values in place of row numbers."""
    ids, price = (
        np.append(log.tables.items.index, ""),
        np.append(log.tables.offers["price"].astype(float).fillna(0), 0),
    )
    slates, history = log.slates(rows), log.states(rows).history
    parts = [
        ids[slates.item],
        price[slates.offer],
        ids[history.item],
        price[history.offer],
        log.actions["chosen"].iloc[rows],
    ]
    return [part.tolist() for part in (log.keys(rows).to_numpy(), *parts)]


@seeded(30)
@given(events(), st.integers(3, 15))
def test_nothing_from_the_cut_on_trains_and_no_tested_step_is_told_of_a_later_one(table, cut):
    log, split = log_of(table), ByTime(cut)
    keys = log.keys(np.arange(len(log.actions)))
    times = table.astype({"session": str}).groupby(KEYS)["time"].max().astype(float)
    time, person = times.loc[list(keys.itertuples(index=False))].to_numpy(), keys["person_id"].to_numpy()
    so_far = [time[: row + 1][person[: row + 1] == person[row]] for row in range(len(time))]

    tested = [time[row] >= cut and not (own > time[row]).any() for row, own in enumerate(so_far)]
    assert (split.of_actions(log) == 0).tolist() == tested

    past = split.training(log)
    rows = np.flatnonzero(
        keys.apply(tuple, axis=1).isin(set(past.keys(np.arange(len(past.actions))).itertuples(index=False)))
    )
    assert not any((so_far[row] >= cut).any() for row in rows)
    assert set(rows) >= {row for row, own in enumerate(so_far) if (own < cut).all()}
    assert spelt_out(past, np.arange(len(rows))) == spelt_out(log, rows)
    then = table.astype({"session": str}).merge(keys.iloc[rows].drop_duplicates())
    assert (set(past.tables.items.index), len(past.tables.offers)) == (set(then["item_id"]), len(then))

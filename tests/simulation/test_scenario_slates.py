import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from grail.core.errors import InputError
from grail.core.records import ABSENT, Slates
from grail.logs.reading import load
from grail.retrieval.custom import CallableRetriever
from grail.retrieval.fitting import fit_retriever
from grail.simulation.keys import Keys
from grail.simulation.recommender import Recommender
from grail.simulation.scenario import Scenario
from tests.retrieval.logs import QUICK, everyone, named, ring, sequences, travel

ITEMS = pd.DataFrame(
    {
        "item_id": list("abcdefg"),
        "side": [*"LLLRRR", None],
        "length": [5, 3, None, 3, 9, 1, 7],
        "topic": [*"xyxyxyx"],
    }
)
LOG = sequences(["ab", "gb"], ITEMS)
OPENING, AFTER_A, AFTER_G = 0, 1, 3
ALPHABETICAL = CallableRetriever(lambda *_: list("abcdefg"))
BOOST = {"attribute": "topic", "value": "x", "factor": 3}
SAME = {"attribute": "side", "same": 2}
COUNTS = {"attribute": "side", "counts": {"R": 2}}


def recommender(log=LOG, fitted=None, **settings):
    scenario = Scenario.parse({"retriever": "custom", "size": 3, "horizon": 1} | settings, "test")
    return Recommender(scenario, log, fitted, ALPHABETICAL)


def repeated(row, count):
    return LOG.states(np.full(count, row))


def as_slates(items):
    return Slates(items, np.full_like(items, ABSENT), (items != ABSENT).cumsum(axis=1))


def draws(one, row, count):
    states = repeated(row, count)
    return one.slates(states, Keys.of(states, 0, np.arange(count), 1)).item


@pytest.mark.parametrize(
    ("settings", "row", "expected"),
    [
        ({}, AFTER_A, "abc"),
        ({"repeats": False}, AFTER_A, "bcd"),
        ({"quota": SAME}, AFTER_A, "abd"),
        ({"quota": SAME}, OPENING, "abc"),
        ({"quota": SAME}, AFTER_G, "abc"),
        ({"quota": SAME | {"same": 0}}, AFTER_A, "def"),
        ({"quota": COUNTS}, OPENING, "ade"),
        ({"quota": COUNTS, "filter": {"attribute": "side", "drop": "L"}}, OPENING, "deg"),
        ({"filter": {"attribute": "length", "min": 4}}, OPENING, "aeg"),
        ({"filter": {"attribute": "length", "keep": [3, 1.0]}}, OPENING, "bdf"),
        (
            {"filter": [{"attribute": "item_id", "drop": "a"}, {"attribute": "length", "max": 5}]},
            OPENING,
            "bdf",
        ),
        ({"order": "ascending", "sort_by": "length", "size": 4}, OPENING, "bdac"),
        ({"order": "descending", "sort_by": "length", "size": 4}, OPENING, "abdc"),
    ],
)
def test_rules_give_the_slate_worked_out_by_hand(settings, row, expected):
    assert "".join(named(LOG, draws(recommender(**settings), row, 1))[0]) == expected


def test_states_where_a_relative_quota_cannot_act_are_marked():
    states = LOG.states(np.array([OPENING, AFTER_A, AFTER_G]))
    assert recommender(quota=SAME).unanchored(states.history.current_item).tolist() == [True, False, True]
    assert not recommender(quota=COUNTS).unanchored(states.history.current_item).any()


@pytest.mark.parametrize("order", [{}, {"order": "shuffled"}, {"order": "descending", "sort_by": "length"}])
@pytest.mark.parametrize("quota", [None, SAME, COUNTS])
@pytest.mark.parametrize(
    "source",
    [
        {},
        {"retriever": "random", "boost": BOOST, "repeats": False},
        {"temperature": 1.5, "candidates": 4, "boost": BOOST},
    ],
)
def test_probabilities_sum_to_one_and_match_the_draws(source, quota, order):
    one = recommender(**source, quota=quota, **order)
    every = np.array(list(itertools.product(range(7), repeat=3)))
    chances = one.probabilities(repeated(AFTER_A, len(every)), as_slates(every))
    count = 20_000 if source.get("retriever") else 1_000
    drawn = np.bincount(draws(one, AFTER_A, count) @ [49, 7, 1], minlength=len(every))
    assert chances.sum() == pytest.approx(1)
    assert not drawn[chances == 0].any()
    assert (chances > 0).sum() == 1 or stats.chisquare(
        drawn[chances > 0], count * chances[chances > 0]
    ).pvalue > 1e-4


def test_probabilities_worked_out_by_hand():
    slates = as_slates(np.array([[1, 0, ABSENT], [1, 0, 2], [1, ABSENT, ABSENT]]))
    boosted = recommender(retriever="random", size=2, boost=BOOST)
    assert boosted.probabilities(repeated(OPENING, 3), slates) == pytest.approx([1 / 15 * 3 / 14, 0, 0])
    warm = recommender(size=2, temperature=1, candidates=3)
    assert warm.probabilities(repeated(OPENING, 3), slates) == pytest.approx([3 / 11 * 3 / 4, 0, 0])


@pytest.mark.parametrize("source", [{"retriever": "random"}, {"retriever": "learned", "temperature": 1}])
def test_slates_do_not_depend_on_the_batch(source):
    log = ring(30)
    one, states = (
        recommender(log, fit_retriever(log, QUICK, 0), **source, quota=SAME, order="shuffled"),
        everyone(log),
    )
    keys = Keys.of(states, 0, 0, log.actions["step"].to_numpy())
    whole = one.slates(states, keys).item
    for rows in np.array_split(np.random.default_rng(0).permutation(len(states)), 20):
        assert np.array_equal(one.slates(log.states(rows), keys[rows]).item, whole[rows])
    for other in ((1, 0, keys.step), (0, 1, keys.step), (0, 0, keys.step + 1)):
        assert (one.slates(states, Keys.of(states, *other)).item != whole).mean() > 0.5


def test_scenarios_share_their_draws():
    plain, tilted = (
        draws(recommender(retriever="random", boost=BOOST | {"factor": factor}), OPENING, 1000)
        for factor in (1, 1.2)
    )
    assert 0.7 < (plain == tilted).all(axis=1).mean() < 1


def test_items_come_with_a_typical_offer():
    events = pd.DataFrame(
        {
            "person_id": "p",
            "step": range(6),
            "item_id": [*"aaaaab"],
            "chosen": 1,
            "fare": [None, 90, 3, 3, 2, 7],
            "seat": ["back", "back", "front", "back", "back", None],
        }
    )
    log = load({"events": events, "items": ITEMS})
    states = log.states(np.array([0]))
    assert recommender(log, repeats=True).slates(states, Keys.of(states, 0, 0, 0)).offer.tolist() == [
        [3, 5, ABSENT]
    ]


def test_three_modes_can_be_shown_at_every_step():
    log = travel()
    states = everyone(log)
    slates = recommender(log, retriever="transitions", horizon=9).slates(states, Keys.of(states, 0, 0, 0))
    assert (np.sort(slates.item) == [0, 1, 2]).all()
    assert (log.tables.offers["fare"].to_numpy()[slates.offer] // 10 == slates.item).all()
    with pytest.raises(InputError, match="'fare' is a column of the events"):
        recommender(log, filter={"attribute": "fare", "max": 5})


def test_a_shuffled_replay_keeps_each_item_with_its_offer():
    log = travel()
    choices, one = log.choices(), Recommender(Scenario(retriever="replay", order="shuffled"), log)
    slates = one.slates(choices.states, Keys.of(choices.states, 0, 0, log.actions["step"].to_numpy()))
    assert np.array_equal(np.take_along_axis(choices.slates.offer, slates.item, axis=1), slates.offer)
    assert (slates.position == [1, 2, 3]).all() and (slates.item != choices.slates.item).mean() > 0.5
    with pytest.raises(InputError, match="nothing to reweight"):
        one.probabilities(choices.states, choices.slates)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 8}, "needs 8 of the items, and the catalogue has 7"),
        (
            {"size": 4, "quota": SAME | {"same": 4}},
            "needs 4 of the items that share the side 'L', and .* has 3",
        ),
        ({"size": 4, "quota": COUNTS | {"counts": {"R": 4}}}, "with the side 'R', and the catalogue has 3"),
        (
            {"quota": SAME, "filter": {"attribute": "side", "keep": "L"}},
            "other than the side 'L'.*filters leave 0",
        ),
        ({"quota": SAME | {"same": 3}, "filter": {"attribute": "side", "keep": "R"}}, "share the side 'L'"),
        ({"quota": SAME, "repeats": False, "horizon": 2}, "can use up 2"),
        ({"filter": {"attribute": "length", "min": 8}}, "the filters leave 1"),
        ({"filter": {"attribute": "side", "min": 8}}, "holds text"),
        ({"quota": SAME | {"attribute": "sid"}}, "no attribute 'sid'. Did you mean 'side'"),
        ({"quota": COUNTS | {"counts": {"Rt": 1}}}, "no item has the side 'Rt'. Did you mean 'R'"),
        ({"retriever": "random", "boost": BOOST | {"value": "z"}}, "no item has the topic 'z'. Use: x, y"),
        ({"retriever": "learned"}, "no fitted retriever"),
    ],
)
def test_an_impossible_scenario_is_explained_before_any_slate(settings, message):
    with pytest.raises(InputError, match=message):
        recommender(**settings)


def test_a_function_that_returns_too_little_stops_the_work():
    scenario = Scenario(retriever="custom", size=3, horizon=1)
    with pytest.raises(InputError, match="--recommender"):
        Recommender(scenario, LOG)
    with pytest.raises(InputError, match="found 1 for the person 'p0000'"):
        draws(Recommender(scenario, LOG, custom=CallableRetriever(lambda *_: ["a"])), OPENING, 1)


def test_counts_of_other_items_are_refused():
    with pytest.raises(InputError, match="none of these items was chosen"):
        recommender(LOG, fit_retriever(ring(5), QUICK, 0), retriever="popularity")

import numpy as np
import pytest
from scipy.special import softmax

from grail.core.errors import InputError
from grail.core.metrics import log_losses, predict
from grail.core.randomness import sample
from grail.core.store import Store
from grail.evaluation.measures import Bootstrap
from grail.examples.world import example_world
from grail.logs.reading import load
from grail.logs.splits import split
from grail.policies.baselines import Calibration
from grail.policies.registry import load_policy, save_policy
from grail.training.recipes import Recipe, fit_policy
from tests.policies.small_worlds import drink_choices, drinks

SMALL_GRID = {"learning_rate": [0.3], "depth": [3], "rounds": 30}


def fitted(policy, choices, **settings):
    return fit_policy(Recipe.parse({"policy": policy, **settings}, "test"), choices).policy


def losses(policy, choices):
    return log_losses(predict(policy, choices), choices.chosen)


@pytest.fixture(scope="module")
def world():
    return load(example_world(0, 400).data).choices(), load(example_world(1, 400).data).choices()


@pytest.mark.parametrize("policy", ["knn", "xgboost"])
def test_beats_position_in_the_example_world(world, policy):
    training, new = world
    gap = losses(fitted(policy, training), new) - losses(fitted("position", training), new)
    assert Bootstrap(new.states.person, 0).mean(gap)["high"] < 0


@pytest.mark.parametrize("policy", ["knn", "xgboost"])
def test_no_worse_than_uniform_on_real_slates(real_data, policy):
    training, new = (part.choices() for part in split(load(real_data / "youtube-wage"), 0, 2, seed=0))
    assert losses(fitted(policy, training), new).mean() < losses(fitted("uniform", training), new).mean()


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        ("knn", {"features": "tfidf", "position": False}),
        ("knn", {"features": "word2vec"}),
        ("knn", {"features": "sentence-transformers"}),
        ("xgboost", SMALL_GRID),
        ("xgboost", SMALL_GRID | {"objective": "multi-class", "features": "word2vec"}),
    ],
)
def test_each_form_learns_and_survives_storage(policy, settings, tmp_path):
    training, new = (drink_choices(80, 2, declines=True, seed=seed) for seed in (0, 1))
    ranker = fitted(policy, training, **{policy: settings})
    assert losses(ranker, new).mean() < losses(fitted("position", training), new).mean() - 0.05
    save_policy(ranker, Store(tmp_path))
    again = load_policy(Store(tmp_path))
    np.testing.assert_allclose(predict(again, new), predict(ranker, new), atol=1e-6)
    np.testing.assert_allclose(predict(again, new[:1]), predict(ranker, new)[:1], atol=1e-6)
    assert predict(again, new)[:, -1].mean() == pytest.approx(0.05, abs=0.045)  # the true chance


@pytest.mark.parametrize("policy", ["knn", "xgboost", "most-frequent"])
def test_a_persons_own_choices_do_not_make_it_confident(policy):
    """Everyone repeats one drink, which no attribute gives away. That says nothing of a new person."""

    def loyal(seed):
        log = drinks(60, 6, seed=seed)
        events, draws = log["events"], np.random.default_rng(seed)
        usual = dict(
            zip(log["people"]["person_id"], draws.choice(["tea", "coffee", "milk"], 60), strict=True)
        )
        events["chosen"] = (events["item_id"] == events["person_id"].map(usual)).astype(int)
        events["session"] = events["step"]
        choices = load(log).choices()
        # Without a history, the only way to a person's drink is to recognise the person.
        first = np.unique(choices.states.person, return_index=True)[1]
        return choices[first.repeat(6)]

    ranker = fitted(policy, loyal(0), xgboost=SMALL_GRID)
    assert losses(ranker, loyal(1)).mean() < np.log(3) + 0.2


@pytest.mark.parametrize("policy", ["knn", "xgboost", "most-frequent", "position-by-size"])
def test_unseen_items_and_wider_slates_get_probabilities(policy, world, tmp_path):
    settings = SMALL_GRID | {"objective": "multi-class"}
    save_policy(fitted(policy, drink_choices(), xgboost=settings), Store(tmp_path))
    chances = predict(load_policy(Store(tmp_path)), world[1][:5])
    assert (chances[:, :4] > 0).all() and np.allclose(chances[:, :4].sum(axis=1), 1)


def test_calibration_finds_the_temperature_and_never_reverses_a_ranking():
    draws = np.random.default_rng(0)
    scores, allowed = draws.normal(size=(4000, 4)), np.ones((4000, 4), dtype=bool)
    one_hot = np.eye(4, dtype=bool)[sample(softmax(2 * scores, axis=1), draws.random(4000))]
    assert Calibration.fit(scores, allowed, one_hot).slope == pytest.approx(2, abs=0.15)
    assert Calibration.fit(-scores, allowed, one_hot).slope == 0


def test_most_frequent_favours_the_most_chosen_item():
    log = drinks()
    log["events"]["chosen"] = (log["events"]["item_id"] == "milk").astype(int)
    choices = load(log).choices()
    assert (predict(fitted("most-frequent", choices), choices).argmax(axis=1) == choices.chosen).all()


def test_trees_need_two_people():
    with pytest.raises(InputError, match="only one"):
        fitted("xgboost", drink_choices(1))

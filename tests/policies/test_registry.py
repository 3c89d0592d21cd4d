"""Adding a family, and passing a policy object of one's own."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

from grail import api
from grail.core.errors import InputError
from grail.core.metrics import predict
from grail.core.settings import Settings
from grail.core.store import Store
from grail.jobs.comparison import Comparison
from grail.logs.reading import load
from grail.policies.baselines import UniformPolicy
from grail.policies.registry import POLICIES, Family, load_policy, save_policy
from grail.training.recipes import Recipe, fit_policy
from tests.worlds import shop

LOG = shop(people=30, steps=4)
SMALL = {"folds": 2, "refits": 0, "compare": ["logit"], "retrieval": {"trees": 1}}


def by_price(slope, states, slates):
    price = states.tables.offers["price"].to_numpy()[slates.offer]
    return softmax(np.where(slates.allowed(False), np.pad(-slope * price, ((0, 0), (0, 1))), -np.inf), axis=1)


class Thrifty:
    fits = 0

    def __init__(self, slope=1.0):
        self.slope, self.known = slope, []

    def fit(self, choices):
        Thrifty.fits += 1
        self.known += choices.states.person.tolist()

    def probabilities(self, states, slates):
        assert self.known and not np.isin(states.person, self.known).any()
        return by_price(self.slope, states, slates)


def log_loss(results, name):
    return results["choices"][0]["groups"][0]["methods"][name]["log_loss"]["value"]


def test_a_family_is_one_class_with_its_settings_and_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(POLICIES, "_classes", dict(POLICIES._classes))

    class PriceSettings(Settings):
        slope: float = 2

    @POLICIES.register("price")
    @dataclass
    class PricePolicy(Family):
        slope: float
        Settings = PriceSettings

        @classmethod
        def fit(cls, choices, context):
            return cls(context.settings.slope)

        def probabilities(self, states, slates):
            return by_price(self.slope, states, slates)

    save_policy(fit_policy(Recipe(policy="price"), load(LOG).choices()).policy, Store(tmp_path))
    assert load_policy(Store(tmp_path)) == PricePolicy(2)
    del POLICIES._classes["price"]
    with pytest.raises(InputError, match="unknown kind 'price'"):
        load_policy(Store(tmp_path))


def test_a_family_whose_chances_are_no_distribution_cannot_win_a_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(UniformPolicy, "probabilities", lambda _, states, slates: 0.9 * slates.allowed(False))
    with pytest.raises(InputError, match="policy uniform must give chances that sum to 1"):
        api.compare(LOG, "uniform", tmp_path)


def test_opening_a_small_policy_imports_no_other_family(tmp_path):
    save_policy(UniformPolicy(False), Store(tmp_path))
    program = (
        "import sys; from grail.core.store import Store; from grail.policies.registry import load_policy; "
        "load_policy(Store(sys.argv[1])); assert not {'torch', 'xgboost', 'sklearn'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_an_object_is_fitted_afresh_for_each_fold_and_scored_beside_the_rest(tmp_path):
    mine, choices = Thrifty(), load(LOG).choices()
    results = api.compare(LOG, {"mine": mine, "flat": Thrifty(0)}, tmp_path, folds=2)
    chances = by_price(1, choices.states, choices.slates)[choices.one_hot]
    assert log_loss(results, "mine") == pytest.approx(-np.log(chances).mean())
    assert log_loss(results, "flat") == pytest.approx(np.log(3))
    assert not mine.known and "mine" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("before", "after", "fits"), [(None, None, 2), ("1", "2", 2), ("1", "1", 0)])
def test_resuming_reuses_an_objects_scores_only_under_the_same_revision(
    before, after, fits, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    mine = Thrifty()
    mine.revision = before
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Comparison, "_described", interrupt)
        api.compare(LOG, [mine], tmp_path, folds=2)
    mine.revision, Thrifty.fits = after, 0
    api.compare(LOG, mine, tmp_path, folds=2)
    assert Thrifty.fits == fits


def test_run_judges_an_object_and_saves_the_best_of_its_own_policies(tmp_path):
    results = api.run(LOG, tmp_path, policy=Thrifty(), **SMALL)
    assert set(results["choices"]["policies"]) == {"uniform", "position", "logit", "Thrifty"}
    kept = results["model"]["kept"]
    assert (
        (kept["policy"], kept["in_place_of"])
        == (api.Model(tmp_path).policy.kind, "Thrifty")
        == ("logit", "Thrifty")
    )
    assert "never holds code" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="Thrifty cannot be saved"):
        api.train(LOG, tmp_path / "other", policy=Thrifty())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.5, 0], "gave the shape"),
        ([0.5, 0.5, 0.5, 0], "sum to 1"),
        ([0.5, 0, 0, 0.5], "sum to 1"),
        ([1.5, -0.5, 0, 0], "sum to 1"),
        ([1, np.nan, 0, 0], "sum to 1"),
    ],
)
def test_an_objects_answers_are_checked_and_one_with_no_fit_is_doubted(row, message):
    class Fixed:
        def probabilities(self, states, slates):
            return [row] * len(states)

    fitted = fit_policy(Recipe().with_own(Fixed()), choices := load(LOG).choices())
    assert "Fixed has no fit" in fitted.warnings[0]
    with pytest.raises(InputError, match=message):
        predict(fitted.policy, choices)


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ([Thrifty], "not its class"),
        ([Thrifty(), Thrifty()], "Name them in a dictionary"),
        ({"logit": Thrifty()}, "one of GRAIL's policies"),
    ],
)
def test_objects_that_cannot_be_compared_are_refused(policies, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.compare(LOG, policies, tmp_path)

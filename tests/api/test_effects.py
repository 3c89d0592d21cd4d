import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from grail.api.simulation import effects
from grail.cli.simulation import app
from grail.core.errors import InputError
from grail.examples.world import example_world, true_outcome, true_trajectories
from grail.logs.reading import load
from grail.simulation.scenario import Scenario

TILT = 'retriever = "random"\n[[boost]]\nattribute = "stance"\nvalue = "for"\nfactor = 1.25\n'


def tilted(factor):
    return Scenario(retriever="random", boost=[{"attribute": "stance", "value": "for", "factor": factor}])


def estimates(data, scenario, **options):
    return effects(data, scenario=scenario, **options).set_index("estimator")


@pytest.fixture(scope="module")
def world(worlds):
    return worlds[0]


@pytest.fixture(scope="module")
def worlds():
    return [example_world(seed, people=2000, steps=3) for seed in range(4)]


def true_mean(data, factor):
    return true_outcome(true_trajectories(load(data).tables, factor, steps=3, replicates=10)).mean()


def two_slate_log(**people):
    """The arm "fixed" always shows a then b. The arm "other" always shows b then a."""
    arm = np.resize(["fixed", "other"], 200)
    events = pd.DataFrame({"person_id": np.arange(400) // 2, "step": 1, "position": [1, 2] * 200})
    events = events.assign(item_id=list("abba") * 100, chosen=[1, 0] * 200)
    outcome = (arm == "fixed") + np.random.default_rng(0).normal(0, 0.1, 200)
    people = pd.DataFrame({"person_id": range(200), "arm": arm, "outcome_post": outcome} | people)
    return {"events": events, "people": people, "description": {"design": {"randomised_within": []}}}


ALPHABETICAL = Scenario(retriever="random", size=2, horizon=1, order="ascending", sort_by="item_id")


@pytest.mark.parametrize(("source", "dropped"), [("logged", []), ("estimated", ["propensity"])])
def test_the_doubly_robust_estimate_agrees_with_the_truth(worlds, source, dropped, caplog):
    logs = [world.data | {"events": world.events.drop(columns=dropped)} for world in worlds]
    table = pd.concat(
        estimates(log, tilted(2)).assign(truth=true_mean(log, 2)) for log in logs
    )  # no arm has 2
    robust = table.loc["doubly_robust"]
    assert robust["difference"].mean() == pytest.approx(robust.eval("truth - logged_mean").mean(), rel=0.2)
    assert (robust["difference_low"] > 0).all()
    assert ((table["estimate"] - table["truth"]).abs() < 3 * table["se"]).drop("clipped").all()
    assert table.loc["clipped"].eval("0.3 < low < truth < high < 0.8").all()
    assert set(table["propensities"]) == {source}
    assert f"propensities were {source}" in caplog.text


def test_it_survives_wrong_propensities_where_weighting_alone_does_not(world):
    slanted = world.people[world.people["arm"] == "leans_for"].drop(columns="arm")
    events = world.events[world.events["person_id"].isin(slanted["person_id"])]
    # Propensities that claim that the slates came from the scenario make every weight 1.
    claimed = events.assign(propensity=1 / (48 * 47 * 46 * 45))
    data = world.data | {"people": slanted, "events": claimed}
    even = true_mean(data, 1)
    table = estimates(data, tilted(1))
    assert table["ess"].to_numpy() == pytest.approx(len(slanted))
    assert table.loc["self_normalised", "estimate"] - even > 0.012
    assert table.loc["doubly_robust", "estimate"] == pytest.approx(even, abs=0.008)


def test_a_scenario_that_one_randomised_arm_followed_gets_that_arms_weighted_mean(caplog):
    data = two_slate_log(weight=np.arange(200) // 2 + 1.0)
    fixed = data["people"].query("arm == 'fixed'")
    table = estimates(data, ALPHABETICAL)
    assert table["estimate"].to_numpy()[:3] == pytest.approx(
        np.average(fixed["outcome_post"], weights=fixed["weight"])
    )
    assert table.loc["doubly_robust", "estimate"] == pytest.approx(1, abs=0.03)
    assert "get no weight: other" in caplog.text


def test_an_arm_that_was_not_randomised_cannot_stand_in_for_everyone():
    with pytest.raises(InputError, match=r"the weights average 0\.5 and should average 1"):
        effects(two_slate_log() | {"description": {}}, scenario=ALPHABETICAL)


def test_a_recommender_of_ones_own_is_judged_in_each_group():
    data = two_slate_log(site=np.arange(200) // 100)
    custom = Scenario(retriever="custom", size=2, horizon=1)
    table = estimates(data, custom, recommender=lambda *_: ["b", "a"], by="site").loc["doubly_robust"]
    assert table["group"].tolist() == ["0", "1"]
    assert table["estimate"].to_numpy() == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [(Scenario(retriever="popularity"), "none of the 2,000 people"), (tilted(50), "effective sample size")],
)
def test_without_overlap_there_is_a_reason_and_no_file(world, scenario, reason, tmp_path):
    with pytest.raises(InputError, match=f"does not overlap.*{reason}"):
        effects(world.data, tmp_path / "effects.csv", scenario=scenario)
    assert not list(tmp_path.iterdir())


def test_a_log_without_slates_is_told_to_compare_arms(world):
    with pytest.raises(InputError, match="Leave out --scenario"):
        effects(world.people, scenario=tilted(1))


def test_the_command_writes_contrasts_or_estimates_and_keeps_earlier_results(tmp_path):
    world = example_world(1, people=200, steps=2)
    for name in ("events", "people", "items"):
        getattr(world, name).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "tilt.toml").write_text(TILT)
    out = tmp_path / "effects.csv"

    def run(*options):
        words = ["effects", str(tmp_path), "--out", str(out), *options]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    assert "leans_for" in run("--by", "interest").stdout
    assert out.read_text().startswith("group,treatment,reference,estimate,se,low,high,n,p,p_holm,basis,")
    assert pd.read_csv(out)["group"][0] == "energy"
    with pytest.raises(InputError, match="already exists"):
        run()
    run("--scenario", str(tmp_path / "tilt.toml"), "--overwrite")
    assert pd.read_csv(out)["estimator"].tolist() == ["ips", "clipped", "self_normalised", "doubly_robust"]

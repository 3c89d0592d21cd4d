"""What a game reports, on answers that are known."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from grail.api import sample_size
from grail.core.errors import InputError
from grail.jobs.recruiting import prepare_game
from grail.lm.interface import ModelFacts
from grail.studies.play import GameJob, decisions_for_users
from grail.studies.report import POOLED, game_cautions, game_report, game_results, pooled_balance
from tests.benchmarks.coverage.scoring import coverage
from tests.benchmarks.coverage.studies import DESIGNS
from tests.studies.known import OPTIONS, SCALE, analysed, saved, seated, simulator, study

CERTAIN = np.eye(11)
DIFFUSE = np.full(11, 1 / 11)  # its variance is 10


def number(shown):
    return int(re.search(r"\d+", shown.participant.source_id)[0])


def is_second(shown):
    return shown.condition["f"] == "b"


def pool(count, **columns):
    return pd.DataFrame({"person_id": [f"person{n}@example.org" for n in range(count)], "age": 40, **columns})


@pytest.fixture
def played(tmp_path):
    """From a study's file and a pool's table to stored results."""

    def play(settings, table, answer, personas=None):
        unused = dict.fromkeys(["method", "people", "mapping", "versus", "versus_pool"])
        game = prepare_game(saved(settings, tmp_path), pool=table, personas=personas, seed=0, **unused)
        job = GameJob(simulator(answer), game)
        decisions = job.finish(map(job.run, job.plan()))
        facts = ModelFacts(name="known", parameters=None, backend="none", samples=0, is_tuned=False)
        results = game_results(game, decisions, facts, None, game_cautions(game, facts), 0)
        (tmp_path / "results.json").write_text(json.dumps({"format_version": 1, **results}, allow_nan=False))
        return decisions_for_users(decisions), results

    return play


@pytest.fixture
def words(monkeypatch):
    """A report's text, without the cost of its figures."""
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    return lambda results: " ".join(re.sub("<[^>]*>", " ", game_report(results)).split())


def test_a_tiny_shift_that_every_persona_shares_is_no_finding(played, words):
    def answer(shown):
        return DIFFUSE + is_second(shown) * (CERTAIN[6] - CERTAIN[5]) * (0.05 + number(shown) / 1e4)

    _, results = played(study("within", SCALE), pool(12), answer)
    (effect,) = results["questions"]["q"]["effects"]
    assert effect["value"] == pytest.approx(0.05055)
    assert effect["high"] - effect["value"] == pytest.approx(
        stats.t.ppf(0.975, 11) * (20 / 12) ** 0.5, rel=0.01
    )
    assert effect["p"] > 0.9
    assert (
        "A study of 12 people who answer as this model does would typically find no clear difference"
        in words(results)
    )


def test_copies_of_a_person_add_no_precision():
    def answer(shown):
        return (DIFFUSE + CERTAIN[number(shown) % 7 * is_second(shown)]) / 2

    once, often = (analysed(study("within", SCALE), seated([*range(8)] * k), answer)[1] for k in (1, 5))
    keys = ("value", "low", "high", "people")
    for kind in ("cells", "effects"):
        found, expected = ([each["questions"]["q"][kind][0][key] for key in keys] for each in (often, once))
        assert found == pytest.approx(expected)


def test_people_who_all_agree_leave_room_for_one_who_would_not():
    _, results = analysed(study("within", OPTIONS), seated(range(12)), lambda shown: [0, 1, 0])
    question = results["questions"]["q"]
    yes = question["cells"][0]["shares"][1]
    assert [yes["low"], yes["high"]] == pytest.approx(proportion_confint(12, 12, method="wilson"))
    assert question["effects"][1]["high"] == pytest.approx(stats.t.ppf(0.975, 11) * 2**0.5 / 12)


def test_every_option_is_tested_whatever_their_order(played, words):
    chances = {"Undecided": (0.1, 0.1), "Yes": (0.8, 0.1), "No": (0.1, 0.8)}
    found = []
    for order in (["Undecided", "Yes", "No"], ["No", "Undecided", "Yes"]):
        _, results = played(
            study("between", {"options": order}),
            pool(40),
            lambda shown, order=order: [chances[option][is_second(shown)] for option in order],
        )
        effects = {effect["option"]: effect for effect in results["questions"]["q"]["effects"]}
        assert [effects[option]["value"] for option in chances] == pytest.approx([0, -0.7, 0.7])
        found.append([effects[option]["p_holm"] for option in chances])
        assert "would typically find 2 of 3 tested differences" in words(results)
    assert found[0] == pytest.approx(found[1]) and found[0][1] < 1e-5


def test_methods_are_compared_on_every_option_in_one_family_with_the_effects():
    def answer(shown):
        return (
            [0.1, 0.2, 0.7]
            if shown.variant.method == "bio"
            else [0.1, 0.5 + 0.2 * is_second(shown), 0.4 - 0.2 * is_second(shown)]
        )

    _, results = analysed(study("within", OPTIONS), seated(range(30)), answer, methods=["qa", "bio"])
    changes = results["methods"][1]["changes"]
    assert [change["value"] for change in changes] == pytest.approx([0, -0.4, 0.4])
    assert changes[1]["se"] == pytest.approx(((0.25 + 0.21 + 2 * 0.16) / 4 / 30) ** 0.5)
    family = results["questions"]["q"]["effects"] + changes
    expected = multipletests([one["p"] for one in family], method="holm")[1]
    assert [one["p_holm"] for one in family] == pytest.approx(expected.tolist())


def test_yes_and_no_are_one_test_and_the_wording_follows_holm(played, words):
    def answer(shown):
        return [0.35, 0.65] if is_second(shown) else [0.65, 0.35]

    _, alone = played(study("between", {"options": ["Yes", "No"]}), pool(64), answer)
    assert alone["tests"] == 1 and "would typically find 1 of 1" in words(alone)
    _, among = played(study("between", {"options": ["Yes", "No"]}, factors="fgh"), pool(64), answer)
    effect = among["questions"]["q"]["effects"][0]
    assert effect["p"] < 0.05 < effect["p_holm"]
    assert "no clear difference, of 7 tested" in words(among)


def test_the_pools_weights_are_used_and_blank_ones_are_counted(played):
    def answer(shown):
        return CERTAIN[2 + 5 * (number(shown) < 10 and is_second(shown))]

    weights = ["4"] * 10 + ["0.5"] * 20 + [""] * 6 + ["0"]
    decisions, results = played(study("within", SCALE), pool(37, weight=weights), answer)
    question = results["questions"]["q"]
    assert question["effects"][0]["value"] == pytest.approx(4)
    assert question["cells"][1]["distribution"] == pytest.approx(0.2 * CERTAIN[2] + 0.8 * CERTAIN[7])
    assert question["spread"]["design_effect"] == pytest.approx(30 * 165 / 50**2)
    assert decisions["survey_weight"].sum() == 2 * 50
    assert results["warnings"] == [
        "6 people in pool 1 have a blank weight, and were left out.",
        "Fewer than 5 people in pool 1 have a weight of 0, and were left out.",
    ]


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1], "negative"), ([1, "heavy"], "not a number"), ([0, 0], "above 0")]
)
def test_weights_that_cannot_be_used_are_refused(played, weights, message):
    with pytest.raises(InputError, match=message):
        played(study("within", SCALE), pool(2, weight=weights), lambda shown: DIFFUSE)


def test_a_study_may_have_body_weight_as_a_trait(played):
    settings = study("within", SCALE) | {"traits": {"weight": []}}
    assert not played(settings, pool(2, weight=["70 kg", "90 kg"]), lambda shown: DIFFUSE)[1]["weighted"]


def test_no_id_rare_value_or_small_count_of_the_pool_is_shared(played, words, tmp_path):
    jobs = ["nurse"] * 12 + ["clerk"] * 8 + ["astronaut"] * 4
    lines = [{"persona_id": n, "backstory": "Hello.", "traits": {"job": job}} for n, job in enumerate(jobs)]
    (tmp_path / "bank.jsonl").write_text("\n".join(map(json.dumps, lines)))
    table = pool(25, group=["a"] * 21 + ["b"] * 3 + ["Monarchist"], job=[*jobs, "spy"])
    _, results = played(
        study("within", SCALE, gap=True), table, lambda shown: DIFFUSE, tmp_path / "bank.jsonl"
    )
    assert not re.search("example.org|Monarchist|astronaut|spy", json.dumps(results) + words(results))
    assert [(row["category"], row["pool"]) for row in results["balance"]] == [("nurse", 0.5), (POOLED, 0.5)]
    question = results["questions"]["q"]
    assert [one["people"] for one in question["cells"] + question["gaps"]] == [None] * 6 + [24]
    assert all(gap["low"] < 0 < gap["high"] for gap in question["gaps"])


def test_a_trait_that_few_people_gave_has_no_balance():
    row = {"pool_name": "p", "trait": "job", "category": "nurse", "pool": 1, "matched": 1, "bank": 1}
    assert pooled_balance(pd.DataFrame([row | {"people": 4}])) == []
    assert pooled_balance(pd.DataFrame([row | {"people": 5}])) == [row]


def rejected(plan, effect, correlation):
    """How often real studies of the planned sizes find the effect: between people, and within."""
    random = np.random.default_rng(0)
    groups = random.normal(0, plan["sd"], (2, 3000, plan["per_group"]))
    pairs = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], (3000, plan["within"]))
    between = stats.ttest_ind(groups[0] + effect, groups[1], axis=1)
    within = stats.ttest_1samp(plan["sd"] * (pairs[..., 0] - pairs[..., 1]) + effect, 0, axis=1)
    return [(test.pvalue < 0.05).mean() for test in (between, within)]


def test_personas_who_never_change_their_minds_do_not_shrink_the_real_study(played, tmp_path):
    played(study("within", SCALE), pool(28), lambda shown: CERTAIN[2 + number(shown) % 7])
    guessed, known = (sample_size(tmp_path, effect=0.5, sd=2.5, correlation=r) for r in (None, 0.7))
    assert (guessed["correlation"], guessed["within"], known["within"]) == (0.5, 199, 120)
    assert rejected(guessed, 0.5, 0.5) + rejected(known, 0.5, 0.7) == pytest.approx([0.8] * 4, abs=0.022)
    with pytest.raises(InputError, match="--correlation is 1"):
        sample_size(tmp_path, effect=0.5, correlation=1)


def test_the_total_is_for_every_arm(played, tmp_path):
    played(study("between", SCALE, levels=[f"arm {n}" for n in range(30)]), pool(60), lambda shown: DIFFUSE)
    plan = sample_size(tmp_path, effect=1, sd=2)
    assert (plan["per_group"], plan["between"], plan["as_designed"]) == (64, 30 * 64, 30 * 64)
    assert plan["as_designed_holm"] == sample_size(tmp_path, effect=1, sd=2, alpha=0.05 / 29)["between"]


def test_a_model_that_gives_everyone_one_answer_sizes_no_study(played, tmp_path):
    played(study("within", SCALE), pool(6), lambda shown: 0.99 * CERTAIN[5] + 0.01 * CERTAIN[6])
    with pytest.raises(InputError, match="Give --sd"):
        sample_size(tmp_path, effect=0.5)
    assert sample_size(tmp_path, effect=1, sd=2)["per_group"] == 64


@pytest.mark.parametrize(("chances", "share"), [([0.01, 0.49, 0.5], 0.45), ([0.01, 0.98, 0.01], 0.02)])
def test_a_plan_for_shares_has_its_power_on_the_hardest_option(played, tmp_path, chances, share):
    played(study("between", OPTIONS), pool(4), lambda shown: chances)
    count = sample_size(tmp_path, effect=0.1)["per_group"]
    shares = np.random.default_rng(0).binomial(count, [share, share + 0.1], (20_000, 2)) / count
    errors = np.sqrt((shares * (1 - shares)).sum(axis=1) / count)
    assert 0.78 < (np.diff(shares).ravel() > 1.96 * errors).mean() < 0.87


@pytest.mark.parametrize("name", ["within, 12 people, diffuse answers", "3 sampled replies, 30 people"])
def test_intervals_cover_the_truth(name):
    """A quick part of the benchmark. Of 30 intervals that cover 95%, six miss three times in 1,000."""
    assert coverage(DESIGNS[name], range(1000, 1030))["covered"].min() >= 25 / 30


def test_a_means_interval_stays_on_the_scale():
    _, results = analysed(study("within", SCALE), seated(range(2)), lambda shown: DIFFUSE)
    question = results["questions"]["q"]
    assert [(cell["low"], cell["high"]) for cell in question["cells"]] == [(0, 10)] * 2

import json
import re

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import AuditError, InputError
from tests.lm.doubles import TUNED, tiny_model
from tests.worlds import QUICK, save, shop, world

MARKUP = "<script>alert(1)</script> $5 {{ 7 * 7 }}"
BRIEF = QUICK | {"folds": 2, "compare": ["logit"], "refits": 0}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("run"), world(people=100).data
    data["description"]["name"] = MARKUP
    data["items"]["channel"] = data["items"]["channel"].replace("north", MARKUP)
    return folder, api.run(data, folder, **QUICK | {"folds": 2})


def test_a_run_compares_every_policy_and_fits_every_stage(run):
    folder, results = run
    assert list(results["choices"]["policies"]) == [
        "uniform",
        "position",
        "logit",
        "supervised",
        "grpo",
        "grail",
    ]
    assert {"retrieval", "outcomes", "effects"} <= set(results)
    assert json.loads((folder / "results.json").read_text())["choices"] == results["choices"]
    assert api.Model(folder).manifest["stages"] == ["policy", "retriever", "predictor"]
    assert {path.name for path in folder.iterdir()} == {"model", "report.html", "results.json"}


def test_the_report_stands_alone_opens_with_the_verdict_and_keeps_text_as_text(run):
    folder, results = run
    page = (folder / "report.html").read_text()
    assert page.index(results["choices"]["verdict"]["headline"]) < page.index("Is the log sound?")
    assert "This log is synthetic" in page
    assert "<script" not in page and "&lt;script&gt;alert(1)&lt;/script&gt; $5 {{ 7 * 7 }}" in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))


def test_results_are_not_overwritten_unasked(run):
    with pytest.raises(InputError, match=r"already holds results"):
        api.run(shop(), run[0])


def test_predictions_have_the_promised_columns(run, tmp_path):
    data = world(1, people=5).data
    api.predict(run[0], data, tmp_path / "choices.csv")
    choices = pd.read_csv(tmp_path / "choices.csv")
    assert list(choices) == ["person_id", "session", "step", "position", "item_id", "probability"]
    assert choices["item_id"].tolist() == data["events"]["item_id"].tolist()
    np.testing.assert_allclose(choices.groupby(["person_id", "step"])["probability"].sum(), 1, atol=1e-6)
    slates = api.predict(run[0], data, what="slates", size=3)
    assert (list(slates), len(slates)) == (["person_id", "session", "step", "rank", "item_id"], 5 * 5 * 3)
    outcomes = api.predict(run[0], data, what="outcomes")
    assert list(outcomes)[:7] == ["person_id", "prediction", "low", "high", "p_down", "p_same", "p_up"]


def test_evaluation_needs_other_people(run, tmp_path):
    with pytest.raises(AuditError, match=r"on both sides of the evaluation"):
        api.evaluate(run[0], world(people=100).data, tmp_path / "same")
    results = api.evaluate([run[0], run[0]], world(1, people=100).data, tmp_path / "other")
    assert list(results["choices"]["policies"]) == ["uniform", "position", "logit", "grail 1", "grail 2"]
    assert results["choices"]["verdict"]["beats_position"]


def test_an_audit_error_stops_the_command_unless_overridden_and_the_report_says_so(grail, tmp_path):
    events = shop().assign(paid=lambda events: events["price"].where(events["chosen"] == 1))
    data = save({"events": events}, tmp_path / "data")
    for command in ("run", "train"):
        result = grail(command, data, "--out", tmp_path / "out")
        assert (result.returncode, "'paid' leaks the choice" in result.stderr) == (3, True)
    assert not (tmp_path / "out").exists()
    api.run(data, tmp_path / "out", override_audit=True, **BRIEF)
    assert "The audit failed and was overridden" in (tmp_path / "out/report.html").read_text()


def test_bad_input_exits_2_with_one_line(grail, tmp_path):
    data = save({"events": shop().astype({"chosen": str}).replace({"chosen": {"1": "bought"}})}, tmp_path)
    result = grail("audit", data)
    assert result.returncode == 2
    assert re.fullmatch(r"Error: .*events.csv, row \d+, column 'chosen'.*Write 1 or 0.*\n", result.stderr)


def test_a_misspelt_setting_is_named(tmp_path):
    with pytest.raises(InputError, match=r"'stepz' is not a setting\. Did you mean 'steps'"):
        api.run(shop(), tmp_path, training={"stepz": 1})


def test_the_same_seed_gives_the_same_report(tmp_path):
    for name in "ab":
        api.run(shop(decline=-3), tmp_path / name, **BRIEF)
    assert (tmp_path / "a/report.html").read_text() == (tmp_path / "b/report.html").read_text()


def test_a_language_model_is_compared_with_its_untrained_self(tmp_path):
    settings = BRIEF | {"training": {"steps": 2, "trials": 0}}
    results = api.run(shop(people=6, steps=2), tmp_path, model=tiny_model(tokenizer=TUNED), **settings)
    losses = {name: policy["log_loss"]["value"] for name, policy in results["choices"]["policies"].items()}
    assert losses["untrained"] != losses["grail"]
    assert (tmp_path / "model/policy/weights/adapter_config.json").exists()


def test_a_survey_alone_gives_outcomes_and_effects(tmp_path):
    results = api.run(world(people=80).people, tmp_path, folds=2)
    assert {"outcomes", "effects"} <= set(results) and "choices" not in results


def test_the_example_is_written_with_its_truth(tmp_path):
    api.import_example(tmp_path, people=3)
    truth = pd.read_csv(tmp_path / "truth.csv")
    np.testing.assert_allclose(truth.groupby(["person_id", "step"])["probability"].sum(), 1)
    assert api.audit(tmp_path).slates == 18
    with pytest.raises(InputError, match=r"already holds dataset\.toml"):
        api.import_example(tmp_path)
    (tmp_path / "events.csv").rename(tmp_path / "events.tsv")
    api.import_example(tmp_path, people=2, overwrite=True)
    assert api.audit(tmp_path).slates == 12

import json

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.logs import leaks
from grail.logs.reading import load
from tests.benchmarks.audit_study import HONEST, LEAKY, panel, verdict
from tests.worlds import shop, world


def found(data, severity):
    return {finding.check for finding in api.audit(data).findings if finding.severity == severity}


def chosen_last(events):
    moved = events.sort_values(["person_id", "step", "chosen"])
    return moved.assign(position=moved.groupby(["person_id", "step"]).cumcount() + 1)


@pytest.mark.parametrize("seed", range(10))
def test_an_honest_log_with_one_strong_attribute_passes(seed):
    events = shop(seed, pull=8)
    assert found(events, "error") == found(events, "warning") == set()


def test_tiny_honest_logs_are_never_stopped():
    assert not any(api.audit(shop(seed, people=3, steps=2, size=2, pull=0)).errors for seed in range(30))


def test_a_log_without_a_click_is_audited():
    assert "declines" in found(shop().assign(chosen=0), "note")


def test_position_bias_is_a_note():
    data = world().data
    assert "position_bias" in found(data, "note")
    assert not found(data, "error")


def test_a_choice_that_is_always_last_is_an_error():
    assert found(chosen_last(shop()), "error") == {"position_leak"}


@pytest.mark.parametrize("otherwise", [np.nan, 0])
def test_an_attribute_of_the_chosen_option_alone_is_an_error_until_it_is_declared(otherwise):
    events = shop()
    events["seconds"] = np.where(events["chosen"], np.arange(len(events)) + 1, otherwise)
    [error] = api.audit(events).errors
    assert (error.check, "'seconds'" in error.message) == ("attribute_leak", True)
    assert not api.audit({"events": events, "description": {"roles": {"after": ["seconds"]}}}).errors


def test_a_size_that_tells_clicks_from_declines_is_an_error():
    events = shop(decline=-2.5)
    declined = events.groupby(["person_id", "step"])["chosen"].transform("sum") == 0
    assert found(events[~(declined & (events["position"] == 3))], "error") == {"size_leak"}


def test_little_data_and_missing_titles_are_warnings():
    data = world(people=10).data
    data["items"]["title"] = ["A title"] * 8 + [None] * 40
    assert found(data, "warning") == {"little_data", "missing_titles"}


def test_the_published_gun_log_is_stopped(grail, real_data):
    result = grail("audit", real_data / "youtube-gun-as-published")
    assert result.returncode == 3
    assert "last option in slates of size 2 or 5: all 521" in " ".join(result.stdout.split())


def test_the_wage_log_passes_with_a_warning(grail, real_data):
    result = grail("audit", real_data / "youtube-wage", "--json")
    audit = json.loads(result.stdout)
    [warning] = [finding for finding in audit["findings"] if finding["severity"] == "warning"]
    assert (result.returncode, audit["people"], audit["slates"]) == (0, 195, 810)
    assert warning["message"].startswith("8 slates appear to leak")


UNDECIDABLE = {"a price effect of 8 in a one-item feed"}  # docs/methods/audit.md gives it as a limit


@pytest.mark.parametrize("name", LEAKY)
def test_a_leak_is_an_error(name):
    assert verdict(LEAKY[name], 1000, 400) == "error"


@pytest.mark.parametrize("name", sorted(HONEST.keys() - UNDECIDABLE))
def test_an_honest_log_is_not_stopped(name):
    assert verdict(HONEST[name], 1000, 400) != "error"


@pytest.mark.parametrize(
    ("make", "column"),
    [
        (HONEST["a price effect of 8 in a one-item feed"], "price"),
        (LEAKY["the choice put last in 85% of slates"], "position"),
        (LEAKY["the outcome rescaled"], "extra"),
    ],
)
def test_a_column_that_is_declared_as_known_before_is_kept_and_passes(make, column):
    table = make(np.random.default_rng(0), 400)
    data = {"events" if "chosen" in table else "people": table}
    [error] = api.audit(data).errors
    assert "before" in error.message
    assert error.column == (None if column == "position" else column)
    declared = load({**data, "description": {"roles": {"before": [column]}}})
    assert not api.audit(declared).errors
    assert declared.tables.offers.equals(load(data).tables.offers)
    assert declared.tables.people.equals(load(data).tables.people)


def test_a_large_log_is_sampled_by_person_and_its_leak_is_found(monkeypatch):
    monkeypatch.setattr(leaks, "MOST_OPTIONS", 2000)
    dataset = load(LEAKY["noisy dwell time"](np.random.default_rng(0), 400))
    slates, _, rows = leaks.sample_slates(dataset)
    assert (len(set(rows)), set(slates["person"].value_counts())) == (2000, {5})
    assert found(dataset, "error") == {"attribute_leak"}


def test_a_finding_quotes_no_value_of_a_column():
    events = shop()
    events["note"] = np.where(events["chosen"], "ordered by " + events["person_id"], "shown")
    [error] = api.audit(events).errors
    assert (error.column, "ordered by" in error.message, "s0-" in error.message) == ("note", False, False)


def test_an_outcome_that_nobody_changed_is_pointed_out():
    people = pd.DataFrame({"person_id": range(50), "outcome_pre": np.arange(50) % 7})
    assert found(people.assign(outcome_post=people["outcome_pre"]), "warning") == {"unchanged_outcome"}


@pytest.mark.parametrize(
    "name", ["canada-travel", "electricity", "immigration-conjoint", "wage-panel", "youtube-gun-sessions"]
)
def test_honest_real_logs_show_no_leak(real_data, name):
    assert not [finding for finding in api.audit(real_data / name).findings if "leak" in finding.check]


def test_a_copy_of_the_outcome_on_a_very_steep_curve_is_an_error():
    people = panel(lambda draws, pre, post: np.exp(8 * post), change=0.1)(np.random.default_rng(0), 200)
    assert [error.column for error in api.audit(people).errors] == ["extra"]


def test_a_baseline_under_another_name_is_a_warning_whose_advice_clears_it():
    people = HONEST["the same, correlated at .99 with the outcome"](np.random.default_rng(0), 400)
    [warning] = [finding for finding in api.audit(people).findings if finding.check == "outcome_leak"]
    assert warning.severity == "warning" and 'outcome_pre = "extra"' in warning.message
    mapped = api.audit({"people": people, "description": {"columns": {"outcome_pre": "extra"}}})
    assert "outcome_leak" not in {finding.check for finding in mapped.findings}

import json

import numpy as np
import pytest

from grail import api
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

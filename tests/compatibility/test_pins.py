import pytest

from tests.compatibility.pin import read_pins, unannounced
from tests.compatibility.samples import outputs
from tests.compatibility.surface import breaches, described, interfaces


def test_every_name_argument_flag_setting_and_field_is_still_there():
    pins = read_pins()["interfaces"]
    assert {name.split()[0] for name in pins} >= {"python", "command", "file", "service", "message", "chart"}
    assert unannounced(breaches(pins, interfaces()), read_pins()["breaks"]) == []


def test_every_output_still_has_its_columns_and_keys(tmp_path):
    pins = read_pins()["outputs"]
    assert "probability" in pins["table predict/choices.csv"]
    assert unannounced(breaches(pins, outputs(tmp_path)), read_pins()["breaks"]) == []


def test_a_break_passes_only_with_its_upgrade_step_in_the_changelog():
    broken, changelog = ["f is gone", "g is gone"], "- Call `h` in place\n  of `f`."
    assert unannounced(broken, {"f is gone": "Call `h` in place of `f`."}, changelog) == ["g is gone"]
    assert unannounced(broken, {"f is gone": "Call `k`.", "g is gone": ""}, changelog) == broken


@pytest.mark.parametrize(
    ("later", "breach"),
    [
        (lambda data, out, *, seed=0, more=1: None, None),
        (lambda data, out=None, *, seed=0: None, None),
        (lambda data, out, seed=0: None, None),
        (lambda data, out: None, "lost: seed"),
        (lambda out, data, *, seed=0: None, "lost: data in place 1"),
        (lambda data, out, *, seed=1: None, "lost: seed defaults to 0"),
        (lambda data, out, *, more, seed=0: None, "now requires more"),
    ],
)
def test_an_addition_passes_and_any_other_change_fails(later, breach):
    pins, current = (
        {name: list(facts) for name, facts in described("f", one)}
        for one in (lambda data, out, *, seed=0: None, later)
    )
    assert next(breaches(pins, current), None) == (breach and f"f {breach}")
    assert list(breaches(pins, {"g": current["f"]})) == ["f is gone"]

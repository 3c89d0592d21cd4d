import re
import subprocess
from pathlib import Path

import pytest
import yaml

from grail.studies.report import LOW_MASS
from grail.training.networks import OVERCONFIDENT, SURE
from tests.cluster.monitoring.shipped import ALERTS, FILES, MANUAL, SERIES, selectors

CASES = Path(__file__).with_name("alert_cases.yaml")


def promtool(*words):
    finished = subprocess.run(["promtool", *words], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_the_rules_are_sound():
    promtool("check", "rules", FILES / "alerts.yaml")


def test_each_alert_fires_when_it_should_and_links_to_its_section_of_the_manual(tmp_path):
    cases = yaml.load(CASES.read_text(), yaml.BaseLoader)  # another would take 0x60 for a number
    cases["rule_files"] = [str(FILES / "alerts.yaml")]
    for check in (one for case in cases["tests"] for one in case["alert_rule_test"]):
        section = check["alertname"].lower()
        for alert in check.get("exp_alerts", ()):
            alert["exp_annotations"]["runbook_url"] = f"docs/reference/monitoring.md#{section}"
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(cases))
    promtool("test", "rules", tmp_path / "cases.yaml")


def test_each_alert_has_a_case_that_fires_it_and_one_that_does_not():
    checks = [one for case in yaml.safe_load(CASES.read_text())["tests"] for one in case["alert_rule_test"]]
    assert {one["alertname"] for one in checks if one.get("exp_alerts")} == set(ALERTS)
    assert {one["alertname"] for one in checks if not one.get("exp_alerts")} == set(ALERTS)


def test_each_alert_has_a_section_in_the_manual():
    assert set(re.findall(r"(?m)^### (Grail\w+)\n\n\w", MANUAL)) == set(ALERTS)


def test_each_metric_is_in_the_manual():
    assert {name for name in SERIES if f"`{name.removesuffix('_bucket')}`" not in MANUAL} == set()


@pytest.mark.parametrize("name", ALERTS)
def test_selectors_name_real_metrics_and_a_namespace_that_the_chart_can_narrow(name):
    found = selectors(ALERTS[name]["expr"])
    assert found
    for metric, matchers in found:
        assert metric in SERIES | {"up"} and 'namespace=~".*"' in matchers


def test_the_limits_are_the_librarys():
    assert re.findall(r">= ([\d.]+)", ALERTS["GrailPolicyCollapse"]["expr"]) == [
        f"{SURE}",
        f"{OVERCONFIDENT}",
    ]
    assert ALERTS["GrailInvalidAnswers"]["expr"].split()[-1] == f"{1 - LOW_MASS:g}"

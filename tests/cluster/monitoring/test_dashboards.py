"""Every query on GRAIL's metrics draws something from a real Prometheus, while a real cluster works."""

import json
import math
import re
import time

import pytest

from grail.v1.coordinator_pb2 import GameJob, SimulationJob, TrainingJob
from grail_services.bus.topics import UNITS
from tests.cluster.monitoring.shipped import ALERTS, CHECKOUT, DASHBOARDS, SERIES, queries, selectors
from tests.cluster.processes import until
from tests.cluster.streams import put
from tests.worlds import QUICK

SEED = 7001  # no other test's, so that the coordinator cannot answer from its store
VARIABLES = {"$namespace": "grail", "$job": ".*", "$__rate_interval": "1m"}
# These may rightly stay at 0, since a scrape can fall between two short waits.
MAY_BE_FLAT = {
    "Calls that did not succeed",
    "Longest queue",
    "Model swaps",
    "Time to clear the units",
    "Batches that wait",
}


@pytest.fixture(scope="module")
def drawn(cluster, deployed, respondent):
    """Makes traffic. Gives a function from a query to the series that it draws over that time."""
    start, coordinator, (model, data) = time.time(), cluster.client.coordinator, deployed
    # Training goes on until it is cancelled, so Prometheus sees it however fast the machine is.
    endless = json.dumps(QUICK | {"training": {"steps": 1_000_000}})
    training = coordinator.submit(TrainingJob(data_id=data, config_json=endless), SEED)
    try:
        steps = f'changes(grail_training_step{{job_id="{training.job_id}"}}[1m]) > 1'
        until(lambda: cluster.query(steps), "Prometheus sees training move")
    finally:
        coordinator.cancel(training.job_id)

    cluster.client.respondent("survey").ask("levy")
    put(cluster, UNITS, [b"not a unit"], headers=())
    simulation = SimulationJob(model=model, data_id=data, scenarios=["replay"], people=20)
    coordinator.wait(coordinator.submit(simulation, SEED).job_id)
    # The first game makes the counters of answers, and the second moves them.
    for seed, seen in enumerate(["grail_answers_total", "rate(grail_answers_total[1m]) > 0"], SEED):
        coordinator.wait(coordinator.submit(GameJob(study="dictator-2019", people=2), seed).job_id)
        until(lambda seen=seen: cluster.query(seen), "Prometheus sees the game")
    ended = time.time()
    until(lambda: cluster.query(f"min(timestamp(up)) > {ended}"), "every process is scraped again")

    def draw(expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        found = cluster.query(expression, start=start, end=time.time() + 1, step=1)
        return [one for one in found if any(math.isfinite(float(value)) for _, value in one["values"])]

    return draw


@pytest.mark.parametrize("name", DASHBOARDS)
def test_each_query_draws_series_that_its_legend_tells_apart(name, drawn):
    for panel in DASHBOARDS[name]["panels"]:
        for target in panel["targets"]:
            series = drawn(target["expr"])  # Prometheus refuses a query that does not parse, even on vLLM
            if "vllm:" in target["expr"]:
                continue
            values = [abs(float(value)) for one in series for _, value in one["values"]]
            assert values, f"'{panel['title']}' is empty."
            assert any(value > 0 for value in values) or panel["title"] in MAY_BE_FLAT, panel["title"]
            named = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
            assert all(set(one["metric"]) == named for one in series), panel["title"]


@pytest.mark.parametrize("name", DASHBOARDS)
def test_each_variable_has_values(name, drawn):
    datasource, *variables = DASHBOARDS[name]["templating"]["list"]
    assert datasource["type"] == "datasource" and variables
    for variable in variables:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert any(label in one["metric"] for one in drawn(selector))


def test_the_alerts_select_series_that_the_processes_export(drawn):
    """promtool's series are made up, and would hide a wrong label."""
    for name, rule in ALERTS.items():
        for metric, matchers in selectors(rule["expr"]):
            # That series begins with the first wrong token.
            assert drawn(f"{metric}{{{matchers}}}") or name == "GrailTokensRefused", f"{name}: {metric}"
    assert drawn(ALERTS["GrailDeadLetters"]["expr"])


def test_each_metric_is_drawn_for_the_chosen_namespace():
    found = [one for board in DASHBOARDS.values() for _, query in queries(board) for one in selectors(query)]
    assert {metric for metric, _ in found if not metric.startswith("vllm:")} == SERIES
    assert all('namespace="$namespace"' in matchers for _, matchers in found)


def test_vllm_defines_the_metrics_that_are_drawn():
    [source] = CHECKOUT.glob("build/vllm/lib/*/site-packages/vllm/v1/metrics/loggers.py")
    names = {name for _, query in queries(DASHBOARDS["serving"]) for name in re.findall(r"vllm:\w+", query)}
    assert names and all(f'"{name.removesuffix("_total")}"' in source.read_text() for name in names)


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_use_the_chosen_data_source_and_do_not_overlap(name):
    panels, cells = DASHBOARDS[name]["panels"], []
    for panel in panels:
        assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
    assert len(set(cells)) == len(cells) and max(cells)[0] < 24
    assert len({panel["id"] for panel in panels}) == len(panels)

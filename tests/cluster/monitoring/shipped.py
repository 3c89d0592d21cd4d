"""The chart's alert rules and dashboards, and the metrics that they may name."""

import json
import re
from pathlib import Path

import yaml
from prometheus_client import REGISTRY

from grail_services.monitoring import metrics  # noqa: F401  It fills the registry.

CHECKOUT = Path(__file__).resolve().parents[3]
FILES = CHECKOUT / "charts/grail/files"
MANUAL = (CHECKOUT / "docs/reference/monitoring.md").read_text()
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARDS = {
    name: json.loads((FILES / f"dashboards/{name}.json").read_text())
    for name in ("serving", "rollouts", "training")
}
SUFFIXES = {"counter": "_total", "gauge": "", "histogram": "_bucket"}
SERIES = {one.name + SUFFIXES[one.type] for one in REGISTRY.collect() if one.name.startswith("grail_")}


def selectors(expression):
    """Each metric's name, with what stands in its braces."""
    return re.findall(r"\b(grail_\w+|vllm:\w+|up\b)(?:\{([^}]*)\})?", expression)


def queries(dashboard):
    return [(panel["title"], target["expr"]) for panel in dashboard["panels"] for target in panel["targets"]]

"""The platform engineer's walk-through, and the examples of docs/reference/services.md on its cluster."""

import json
import re
import socket
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
import yaml

from tests.docs.pages import ROOT, blocks
from tests.docs.reader import Reader

PORTS = (9092, 9093, *range(7450, 7469))


def check_free():
    for port in PORTS:
        socket.create_server(("127.0.0.1", port)).close()


def replies(printed):
    """What grpcurl printed."""
    return [json.loads(text) for text in re.findall(r"^\{$.*?^\}$", printed, re.MULTILINE | re.DOTALL)]


def test_the_walk_through_and_the_services_examples_work_as_written(tmp_path):
    check_free()  # or the pages' commands would reach someone else's cluster
    (tmp_path / "build").mkdir()
    for name in ("tools", "examples", "charts", "build/kafka"):
        (tmp_path / name).symlink_to(ROOT / name)
    with Reader(tmp_path) as reader:
        steps = blocks("docs/walk-throughs/engineer.md")
        walked = reader.follow(block for block in steps if block.heading != "With your own data")
        examples = reader.follow(blocks("docs/reference/services.md"))
    assert reader.exit_codes == [0, 0]
    check_free()

    [trained], [uploaded, answered] = replies(walked), replies(examples)
    assert sum(answered["answers"][0]["probabilities"]) == pytest.approx(1)
    assert sum(trained["probabilities"][0]["options"]) == pytest.approx(1)
    assert trained["probabilities"] == uploaded["probabilities"]
    version, chances = re.search(r"^(model-\w+) (\[.*\])$", examples, re.MULTILINE).groups()
    assert version == uploaded["model_version"] and sum(json.loads(chances)) == pytest.approx(1)

    folder = tmp_path / "build/engineer"
    with closing(sqlite3.connect(folder / "rollouts.db")) as database:
        [(streamed,)] = database.execute("select count(*) from steps")
    assert streamed == len(pd.read_parquet(folder / "simulation/rollouts.parquet")) == 200 * 2 * 6
    assert 'grail_jobs_ended_total{kind="simulation",state="succeeded"} 1.0' in walked
    kinds = {one["kind"] for one in yaml.safe_load_all((folder / "grail.yaml").read_text()) if one}
    assert {"Deployment", "StatefulSet", "Secret", "NetworkPolicy"} <= kinds

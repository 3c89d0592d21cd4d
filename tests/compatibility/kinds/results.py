"""An import with its record, and the results of a simulation, a comparison and an evaluation."""

import json
import shutil
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter

from grail import api
from grail.logs.importers.conversion import Summary
from grail.report.results import displayed
from tests.cheap_models import STAGES, priced_world
from tests.compatibility.samples import TRIPS

ROWS = 10  # of each table


def write():
    api.import_wide(TRIPS, "import", person="person", options=["bus", "car"])
    data, others = priced_world(), priced_world(1, people=6)
    api.train(data, "model", policy="position", **STAGES)
    api.simulate("model", others, "simulation", scenario="popular", people=6)
    api.evaluate("model", others, "evaluation")
    api.compare(data, ["position", "uniform"], "comparison", folds=2)
    shutil.rmtree("model")


def answers(folder):
    record = TypeAdapter(Summary).validate_json(Path(folder, "import/import.json").read_text())
    audit = api.audit(folder / "import")
    tables = {
        "import": record.to_frame(),
        "imported": pd.DataFrame([{"people": audit.people, "slates": audit.slates}]),
    }
    for path in folder.glob("*/results.json"):
        results = displayed(json.loads(path.read_text()))
        tables |= {f"{path.parent.name}-{name}": results.to_frame(name).head(ROWS) for name in results.tables}
    return tables

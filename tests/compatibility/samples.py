"""Small made-up inputs, and each command's outputs for them."""

import json
from unittest import mock

import pandas as pd

from grail import api
from grail.core.protocols import Persona
from grail.personas.bank import write_bank
from tests.cheap_models import SETTINGS, STAGES, priced_world
from tests.studies.respondent import partisan, people, respondent

POOL = people(8)
PERSONAS = [
    Persona(
        f"v{number}", f"I am made up, and number {number}.", {"party": {"Democrat": p, "Republican": 1 - p}}
    )
    for number, p in enumerate([0.125, 0.875, 0.25, 0.75, 0.375, 0.625, 0.5, 1.0])
]
TRIPS = pd.DataFrame(
    {
        "person": ["a", "a", "b", "b"],
        "choice": ["bus", "car", None, "bus"],
        "cost_bus": [2, 3, 2, 1],
        "cost_car": [5, 4, 6, 5],
    }
)


def write_run(folder, data, **settings):
    return api.run(data, folder, folds=2, compare=[], **SETTINGS | STAGES | settings)


def write_game(folder):
    """The respondent is scripted, since no column depends on the language model."""
    with mock.patch("grail.jobs.resources.open_model", lambda *_: respondent(partisan)):
        return api.play_game("dictator-2014", model="scripted", pool=POOL, out=folder)


def outputs(folder):
    """The columns of each table, and the keys of each result."""
    data, model = priced_world(), folder / "run"
    others = priced_world(1, people=6)
    write_bank(bank := folder / "personas.jsonl", PERSONAS)
    api.import_example(folder / "import", people=5)
    results = {
        "run": write_run(model, data, policy="logit"),
        "evaluate": api.evaluate(model, others, folder / "evaluate"),
        "compare": api.compare(data, "position", folder / "compare", folds=2),
        "simulate": api.simulate(model, others, folder / "simulate", scenario="popular"),
        "game": write_game(folder / "game"),
        "power": api.sample_size(folder / "game", effect=1),
    }
    for what in ("choices", "slates", "outcomes"):
        api.predict(model, others, folder / f"predict/{what}.csv", what=what)
    api.effects(data, folder / "effects/arms.csv")
    api.match_personas(POOL, bank, out=folder / "match/pairs.csv")

    found = {f"results of {name}": _keys(one) for name, one in results.items()}
    for name, one in results.items():
        found |= {f"results of {name}, table {table}": list(one.to_frame(table)) for table in one.tables}
    for path in [*folder.glob("*/*.csv"), *folder.glob("*/*.parquet")]:
        table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        found[f"table {path.relative_to(folder).as_posix()}"] = list(table)
    for name in ("run", "evaluate", "compare", "simulate", "game"):
        found[f"folder of {name}"] = [path.name for path in (folder / name).iterdir()]
    audit = api.audit(data).to_dict()
    found["results of audit"] = [*audit, *(f"findings.{key}" for key in audit["findings"][0])]
    found["line of a persona bank"] = list(json.loads(bank.read_text().splitlines()[0]))
    return {name: sorted(facts) for name, facts in found.items()}


def _keys(results):
    """Two levels deep. Further down, keys depend on the data."""
    inner = [f"{key}.{name}" for key, value in results.items() if isinstance(value, dict) for name in value]
    return [*results, *(key for key in inner if not key.startswith("versions."))]

"""A run with its model, each policy that needs no language model, a game, a bank, and a validated survey."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from grail import api
from grail.examples.survey import example_survey
from grail.personas.bank import write_bank
from tests.cheap_models import open_cheap_models, priced_world, write_cheap_policies
from tests.compatibility.samples import PERSONAS, POOL, write_game, write_run
from tests.worlds import save

RESPONDENTS = ("logit", "shares")


def write():
    write_run("run", priced_world())
    write_game("game")
    write_cheap_policies(Path("policies"))
    write_bank("personas.jsonl", PERSONAS)
    POOL.to_csv("pool.csv", index=False)
    save(priced_world(1, people=3), Path("log"))
    _write_survey()


def answers(folder):
    models, log = open_cheap_models(folder / "run", folder / "policies"), folder / "log"
    tables = {f"choices-{name}": api.predict(model, log) for name, model in models.items()}
    tables |= {what: api.predict(folder / "run", log, what=what) for what in ("slates", "outcomes")}
    tables["matches"] = api.match_personas(folder / "pool.csv", folder / "personas.jsonl").pairs
    tables["power"] = api.sample_size(folder / "game", effect=1).to_frame()[["between", "within"]]
    return tables | (_about_the_survey(folder) if (folder / "respondents").is_dir() else {})


def _about_the_survey(folder):
    tables = {
        f"answers-{model.name}": api.predict(model, folder / "pilot").query("person_id == person_id.min()")
        for model in (folder / "respondents").iterdir()
    }
    with TemporaryDirectory() as out:
        api.validate(folder / "simulated", folder / "pilot", out)
        estimates = pd.read_csv(Path(out, "estimates.csv")).query("question == 'levy'")
    tables["estimates"] = estimates[["basis", "contrast", "estimate", "low", "high"]]
    plan = api.sample_size(folder / "validation", question="levy", effect=1)
    return tables | {"power-validated": plan.to_frame()[["between"]]}


def _write_survey():
    """Respondents, a replay of a survey by one of them, and its validation against a pilot."""
    for name in RESPONDENTS:
        api.train(example_survey(0, 100).data, f"respondents/{name}", respondent=name)
    data = example_survey(1, 80, prefix="p").data
    api.play_game(data, model="respondents/logit", out="simulated")
    piloted = data["people"]["person_id"][:40]
    pilot = {name: data[name][data[name]["person_id"].isin(piloted)] for name in ("answers", "people")}
    api.validate("simulated", save(data | pilot, Path("pilot")), "validation")

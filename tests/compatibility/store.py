"""Stores a run, models and a persona bank in today's formats, with what they give, in the next free folder.

python -m tests.compatibility.store
"""

import contextlib
from pathlib import Path

from grail import api
from grail.personas.bank import write_bank
from tests.cheap_models import open_cheap_models, priced_world, write_cheap_policies
from tests.compatibility.samples import PERSONAS, POOL, write_game, write_run
from tests.worlds import save

STORED = Path(__file__).with_name("stored")


def answers(folder):
    """Tables, from nothing but what the folder holds."""
    models, log = open_cheap_models(folder / "run", folder / "policies"), folder / "log"
    tables = {f"choices-{name}": api.predict(model, log) for name, model in models.items()}
    tables |= {what: api.predict(folder / "run", log, what=what) for what in ("slates", "outcomes")}
    tables["matches"] = api.match_personas(folder / "pool.csv", folder / "personas.jsonl").pairs
    tables["power"] = api.sample_size(folder / "game", effect=1).to_frame()[["between", "within"]]
    return tables


def main():
    folder = STORED / str(len(list(STORED.glob("*/run"))) + 1)
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):  # so that no path of this machine is stored
        write_run("run", priced_world())
        write_game("game")
        write_cheap_policies(Path("policies"))
        write_bank("personas.jsonl", PERSONAS)
        POOL.to_csv("pool.csv", index=False)
        save(priced_world(1, people=3), Path("log"))
    for report in folder.glob("*/report.html"):
        report.unlink()
    save(answers(folder), folder / "expected")
    print(f"Wrote {folder}")


if __name__ == "__main__":
    main()

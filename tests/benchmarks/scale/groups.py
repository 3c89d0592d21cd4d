"""A repeated game and its report, at the usual size and at ten times the people, or the rounds.

    python -m tests.benchmarks.scale.groups [PEOPLE]

It is a prisoner's dilemma with two temptations. The default model is trained on made-up play, and meets
itself in half of the pairs and tit for tat in the rest. In another game, every seat has a fixed strategy.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.children import apart, measure_command
from tests.benchmarks.scale.growth import report_growth

PEOPLE, ROUNDS = 150, 10
LINE_UPS = {
    "fitted model": ["model,model", "model,tit-for-tat"],
    "strategies": ["tit-for-tat,random", "grim,win-stay-lose-shift"],
}


def train(out):
    from grail import api
    from tests.respondents.repeated_game import repeated_game

    api.train({"answers": repeated_game(0, pairs=300).table()}, out)


def write_study(path, rounds):
    import tomli_w

    from grail.core.settings import read_toml
    from grail.examples.studies import built_in_studies

    study = read_toml(built_in_studies()["prisoners-dilemma"])
    study["instructions"] = "You play {rounds} rounds with one partner. Defecting alone earns ${temptation}."
    study["factors"] = {"temptation": {"assignment": "between", "levels": {"1.4": 1.4, "2.3": 2.3}}}
    del study["groups"]["continuation"]
    study["groups"]["rounds"] = rounds
    study["groups"]["parameters"] |= {"reward": 1, "temptation": "temptation"}
    path.write_text(tomli_w.dumps(study))


def play(folder, players, people, rounds):
    study, out = folder / "study.toml", folder / f"{players} {people} {rounds}"
    apart(write_study, study, rounds)
    options = [word for line_up in LINE_UPS[players] for word in ("--players", line_up)]
    options += ["--model", folder / "model"] * (players == "fitted model")
    found = measure_command("game", study, *options, "--people", people, "--out", out)
    results = json.loads((out / "results.json").read_text())
    assert results["rounds"] == rounds and (out / "report.html").exists()
    return {"moves": 2 * results["groups"] * rounds, **found}


def main(usual=PEOPLE):
    measured = defaultdict(dict)
    with tempfile.TemporaryDirectory() as name:
        apart(train, Path(name) / "model")
        for players in LINE_UPS:
            for people, rounds in ((usual, ROUNDS), (10 * usual, ROUNDS), (usual, 10 * ROUNDS)):
                measured[players][f"{people:,} people, {rounds} rounds"] = play(
                    Path(name), players, people, rounds
                )
    report_growth("groups", measured)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""`grail game` and `grail power`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from grail import api
from grail.cli import models
from grail.cli.options import OutFolder, Overwrite, Seed

app = typer.Typer()

STUDY_HELP = "A study file, or dictator-2014, dictator-2019, trust-2015, trust-2019 or late-delivery."
METHOD_HELP = (
    "qa, bio, portray or deepbind. Repeat it to compare them. Default: deepbind with --personas, else qa."
)
Study = Annotated[str, typer.Argument(metavar="STUDY", help=STUDY_HELP)]
Methods = Annotated[list[str] | None, typer.Option(help=METHOD_HELP)]
Pool = Annotated[Path | None, typer.Option(help="A table of participants. Default: a stand-in.")]
Bank = Annotated[Path | None, typer.Option(metavar="BANK", help="The bank, for deepbind.")]
Grounding = Annotated[bool, typer.Option(help="Tell each person the study's year.")]
Consistency = Annotated[bool, typer.Option(help="Restate identity, and screen free-text replies.")]
Ablation = Annotated[bool, typer.Option("--ablation", help="Also play with those two on and off.")]
Sensitivity = Annotated[
    bool, typer.Option("--sensitivity", help="Also play the paraphrases and the reversed scale.")
]
Versus = Annotated[
    str | None, typer.Option(metavar="STUDY", help="A second study, to cross pool, framing and year with.")
]
VersusPool = Annotated[Path | None, typer.Option(help="The second study's participants.")]


@app.command()
def game(
    study: Study,
    model: models.Model,
    out: OutFolder,
    method: Methods = None,
    pool: Pool = None,
    personas: Bank = None,
    people: Annotated[int | None, typer.Option(help="Use this many people from each pool.")] = None,
    mapping: models.Mapping = None,
    grounding: Grounding = True,
    consistency: Consistency = True,
    ablation: Ablation = False,
    sensitivity: Sensitivity = False,
    versus: Versus = None,
    versus_pool: VersusPool = None,
    critic: models.Critic = None,
    backend: models.Backend = None,
    base_url: models.BaseUrl = None,
    cache: models.Cache = None,
    max_cost: models.MaxCost = None,
    dry_run: models.DryRun = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Play a behavioural study on simulated participants."""
    results = api.play_game(**locals())
    if dry_run:
        models.print_estimate(results)
        return
    found = results["questions"][results["target"]["question"]]
    print(f"{results['title']}: '{results['target']['question']}' on {results['model']['name']}")
    for cell in found["cells"]:
        print(_line(", ".join(f"{name} {level}" for name, level in cell["cell"].items()) or "Everyone", cell))
    for gap in found["gaps"]:
        print(_line(f"Gap, {gap['group']}", gap))
    _print_changes(results, "average gap" if results["target"]["is_gap"] else found["measure"])
    print(f"Report: {out.rstrip('/')}/report.html")


@app.command()
def power(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="A game's folder, or its results.json.")],
    effect: Annotated[float, typer.Option(help="The smallest effect of interest, in the answer's units.")],
    question: Annotated[str | None, typer.Option(help="Default: the study's main question.")] = None,
    power: Annotated[float, typer.Option(help="The chance of detecting the effect.")] = 0.8,
    alpha: Annotated[float, typer.Option(help="The two-sided significance level.")] = 0.05,
    sd: Annotated[float | None, typer.Option(help="The spread of real answers, if you know it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Work out how many people the real study needs."""
    plan = api.sample_size(results, effect=effect, question=question, power=power, alpha=alpha, sd=sd)
    if as_json:
        print(json.dumps(plan, indent=1))
        return
    print(f"To detect {effect:g} in '{plan['question']}' with power {power:g} at alpha {alpha:g}:")
    print(
        f"  one condition each:   {plan['between']} people, {plan['per_group']} a group (SD {plan['sd']:.3g})"
    )
    print(
        f"  both conditions each: {plan['within']} people (SD of the difference {plan['sd_difference']:.3g})"
    )
    print(f"Warning: {plan['warning']}")


def _print_changes(results: dict[str, Any], measure: str) -> None:
    """How much of the finding is method, wording, year or pool."""
    effects = results["factorial"]["effects"] if results["factorial"] else []
    changes = [(f"{effect['effect']}, {effect['change']}", effect) for effect in effects]
    for rows in (results["methods"], results["ablation"], results["sensitivity"]):
        changes += [(f"{rows[0]['name']} → {row['name']}", row["change"]) for row in rows[1:]]
    if changes:
        print(f"Change in the {measure}:")
    for label, change in changes:
        print(_line(label, change))


def _line(label: str, estimate: dict[str, Any]) -> str:
    value = "no answers" if estimate["value"] is None else f"{estimate['value']:z.2f}"
    interval = "" if estimate["low"] is None else f" ({estimate['low']:z.2f} to {estimate['high']:z.2f})"
    human = "" if estimate.get("human") is None else f"; people {estimate['human']:z.2f}"
    return f"  {label}: {value}{interval}{human}"

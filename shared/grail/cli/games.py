"""`grail game` and `grail power`."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from grail import api
from grail.cli import options
from grail.cli.options import OutFolder, Overwrite, Seed
from grail.core.text import first_few

if TYPE_CHECKING:
    from grail.studies.contrasts import Estimate
    from grail.studies.groups.report import GroupRecord
    from grail.studies.report import GameRecord
    from grail.studies.summaries import Summary

app = typer.Typer()

MOST_LINES, MOST_OPTIONS = 60, 12  # that a summary prints. The report has the rest.
BUILT_IN = sorted(path.stem for path in (Path(__file__).parents[1] / "examples" / "studies").glob("*.toml"))
STUDY_HELP = f"A study file, or one of: {', '.join(BUILT_IN)}."
DATA_HELP = "Or a data set of answers, whose design is replayed."
METHOD_HELP = (
    "qa, bio, portray, deepbind or answers. Repeat it to compare them. "
    "Default: deepbind with --personas, else qa."
)
MODEL_HELP = (
    "A language model's name, folder or TOML settings, or the folder of 'grail run' or 'grail train'."
)
Study = Annotated[str, typer.Argument(metavar="STUDY", help=STUDY_HELP)]
Methods = Annotated[list[str] | None, typer.Option(help=METHOD_HELP)]
Pool = Annotated[
    Path | None, typer.Option(help="A table of participants, or a data set. Default: a stand-in.")
]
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
Players = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LINE_UP",
        help="For a game of groups: a model or strategy for each seat, as in model,tit-for-tat. Repeat it "
        "for more line-ups. Default: --model in every seat.",
    ),
]
Strategies = Annotated[Path | None, typer.Option(help="A TOML file of your own strategies, for --players.")]
VersusPool = Annotated[Path | None, typer.Option(help="The second study's participants.")]


@app.command()
def game(
    study: Annotated[str, typer.Argument(metavar="STUDY", help=f"{STUDY_HELP} {DATA_HELP}")],
    out: OutFolder,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"{MODEL_HELP} Repeat it to compare them.")
    ] = None,
    players: Players = None,
    strategies: Strategies = None,
    method: Methods = None,
    pool: Pool = None,
    personas: Bank = None,
    people: Annotated[int | None, typer.Option(help="Use this many people from each pool.")] = None,
    mapping: options.MappingFile = None,
    grounding: Grounding = True,
    consistency: Consistency = True,
    ablation: Ablation = False,
    sensitivity: Sensitivity = False,
    versus: Versus = None,
    versus_pool: VersusPool = None,
    critic: options.Critic = None,
    backend: options.Backend = None,
    base_url: options.BaseUrl = None,
    cache: options.Cache = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Play a behavioural study, or replay a data set's design, on simulated participants."""
    results = api.play_game(**locals())
    if dry_run:
        options.print_estimate(results)
        return
    if results["kind"] == "models":
        print(f"{results['title']}, on {', '.join(one['name'] for one in results['models'])}")
        print(results["headline"])
    elif results["kind"] == "groups":
        _print_groups(cast("GroupRecord", results))
    elif results["kind"] == "replay":
        drawn = f"{results['answers']['decisions']:,} answers by {results['people']:,} people"
        print(f"{results['title']}: {drawn}, drawn from {results['model']['name']}")
    else:
        _print_study(cast("GameRecord", results))
    print(results["checked"])
    print(f"Report: {out.rstrip('/')}/report.html")


@app.command()
def preview(
    study: Study,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="For its chat template. Default: a base model.")
    ] = None,
    person: Annotated[str | None, typer.Option(metavar="ID", help="Default: the pool's first.")] = None,
    method: Methods = None,
    pool: Pool = None,
    personas: Bank = None,
    people: Annotated[int | None, typer.Option(help="Use this many people from the pool.")] = None,
    mapping: options.MappingFile = None,
    grounding: Grounding = True,
    consistency: Consistency = True,
    backend: options.Backend = None,
    base_url: options.BaseUrl = None,
    seed: Seed = 0,
    brief: Annotated[
        bool, typer.Option("--brief", help="Leave out what a prompt repeats of the one before it.")
    ] = False,
) -> None:
    """Check a study, and print the exact prompts for one person. No model is run."""
    found = api.preview(**{name: value for name, value in locals().items() if name != "brief"})
    print(f"Prompts for {found['person_id']}. Earlier answers in them are made up: --seed gives others.")
    last: list[str] = []
    for number, one in enumerate(found["prompts"], start=1):
        conditions = "".join(f", {name} = {level}" for name, level in one["conditions"].items())
        print(f"\n===== {number} of {len(found['prompts'])}: {one['question']} ({one['method']}{conditions})")
        turns = one["prompt"].split("\n\n")
        alike = itertools.takewhile(bool, map(str.__eq__, last if brief else [], turns[:-1]))
        shared, last = len(list(alike)), turns
        print("\n\n".join(["[as before]"] * bool(shared) + turns[shared:]))
        labels = ", ".join(label.strip() for label in one["labels"])
        print(
            f"----- The probabilities of these are read: {labels}"
            if labels
            else "----- A reply is generated."
        )


@app.command()
def power(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="A game's folder, or its results.json.")],
    effect: Annotated[float, typer.Option(help="The smallest effect of interest, in the answer's units.")],
    question: Annotated[
        str | None, typer.Option(help="Default: the study's main question, or the only one.")
    ] = None,
    power: Annotated[float, typer.Option(help="The chance of detecting the effect.")] = 0.8,
    alpha: Annotated[float, typer.Option(help="The two-sided significance level.")] = 0.05,
    sd: Annotated[float | None, typer.Option(help="The spread of real answers, if you know it.")] = None,
    correlation: Annotated[
        float | None, typer.Option(help="Of one real person's answers in two conditions, if you know it.")
    ] = None,
    validation: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="The folder of 'grail validate': the real spread, and people saved."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Work out how many people the real study needs."""
    plan = api.sample_size(
        results,
        effect=effect,
        question=question,
        power=power,
        alpha=alpha,
        sd=sd,
        correlation=correlation,
        validation=validation,
    )
    if as_json:
        print(json.dumps(plan, indent=1))
        return
    which = f"any two of {plan['conditions']:,}" if plan["conditions"] > 2 else "two"
    print(
        f"To detect {effect:g} in '{plan['question']}', between {which} conditions, "
        f"with power {power:g} at alpha {alpha:g}:"
    )
    print(f"  as the study is designed: {plan['as_designed']:,} people")
    if plan["with_simulation"]:
        print(f"    corrected with the simulation: {plan['with_simulation']:,}")
    if plan["conditions"] > 2:
        print(
            f"    with Holm's adjustment for each condition against the first: {plan['as_designed_holm']:,}"
        )
    print(
        f"  one condition each:       {plan['between']:,} people, {plan['per_group']:,} a group "
        f"(SD {plan['sd']:.3g})"
    )
    print(
        f"  every condition each:     {plan['within']:,} people (if one person's answers correlate "
        f"{plan['correlation']:z.2f}; SD of the difference {plan['sd_difference']:.3g})"
    )
    if round(plan["design_effect"], 2) > 1:
        print(
            f"These allow for weights like the pool's, which take {plan['design_effect']:.2f} times as many."
        )
    if round(plan["share_answering"], 2) < 1:
        print(f"These count all who take part, of whom {plan['share_answering']:.0%} answer this question.")
    print(f"Warning: {plan['warning']}")


def _print_study(results: "GameRecord") -> None:
    name = results["target"]["question"]
    found = results["questions"][name]
    print(f"{results['title']}: '{name}' on {results['model']['name']}")
    for line in _cell_lines(found)[:MOST_LINES]:
        print(line)
    _print_questions(results)
    _print_rankings(results)
    _print_comparisons(results)
    print(
        f"Intervals are those of a study of {results['people']:,} people who each give one answer. They "
        "leave out the model's own error."
    )


def _print_groups(results: "GroupRecord") -> None:
    from grail.studies.groups.report import series_name  # here, to keep --help quick

    print(f"{results['title']}: {results['groups']:,} {results['unit']}{'s' * (results['groups'] > 1)}")
    for measure in (one for one in results["measures"] if one["in_game"]):
        print(measure["title"])
        for one in measure["series"]:
            print(_line(series_name(one, measure["series"]), cast("Estimate", one), digits=3))
    print(f"Each interval takes a {results['unit']} as one observation.")


def _print_rankings(results: "GameRecord") -> None:
    for name, ranking in results["stimuli"].items():
        if best := [one for one in ranking["stimuli"] if one["rank"]][:5]:
            print(f"Stimuli with the highest {ranking['measure']} on '{name}', shrunk:")
        for one in best:
            ranks = f", rank {one['rank_low']} to {one['rank_high']}" if one["rank_low"] else ""
            print(_line(" ".join(one["stimulus"].split())[:70], one) + ranks)


def _cell_lines(found: "Summary") -> list[str]:
    """Of a long list of options, the commonest."""
    lines = []
    for cell in itertools.chain(found["cells"], *found["by"].values()):
        label = ", ".join(f"{key} {level}" for key, level in cell["cell"].items()) or "Everyone"
        shares = cell["shares"]
        if len(shares) > MOST_OPTIONS:
            shares = sorted(shares, key=lambda one: -(one["value"] or 0))[:MOST_OPTIONS]
        lines += [_line(label, cell)] * found["is_numeric"]
        lines += [_line(f"{label}, '{one['option']}'", one) for one in shares]
    return lines


def _print_questions(results: "GameRecord") -> None:
    """The themes of free text, and the questions that not everyone reached."""
    reached = {}
    for one in results["questions"].values():
        reached[one["of"]] = one["reached"]
        if one["typical"]:
            print(f"Themes of '{one['of']}': {'; '.join(one['typical'])}")
    some = [
        f"{name} ({'a few' if count is None else format(count, ',')})"
        for name, count in reached.items()
        if count != results["people"]
    ]
    if some:
        print(f"Reached by fewer than all {results['people']:,} people: {first_few(some, MOST_OPTIONS)}")


def _print_comparisons(results: "GameRecord") -> None:
    """The main question's gaps, clear effects, AMCEs, and how much is method, wording, year or pool."""
    from grail.studies.analysis import comparisons, is_clear  # here, to keep --help quick

    main, tested = results["target"]["question"], list(comparisons(results))
    shown, amces = [], []
    for one in (one for one in tested if not one.of_variants):
        is_gap = one.question == main and "group" in one.estimate
        if is_gap or is_clear(one.estimate) or one.estimate.get("unseen"):
            shown.append(one)
        elif "attribute" in one.estimate:
            amces.append(one)
    lines = [
        _line(one.name if one.question == main else f"{one.question}: {one.name}", one.estimate)
        for one in [*shown, *amces]
    ]
    for line in lines[:MOST_LINES] + [f"  and {len(lines) - MOST_LINES:,} more"] * (len(lines) > MOST_LINES):
        print(line)
    if changes := [one for one in tested if one.of_variants]:
        print(f"Change in the {'average gap' if results['target']['is_gap'] else 'mean answer or share'}:")
        for one in changes:
            print(_line(one.name, one.estimate))
    if tested:
        clear = sum(is_clear(one.estimate) for one in tested)
        print(
            f"Differences that are clear after Holm's adjustment: {clear:,} of {results['tests']:,} tested."
        )


def _line(label: str, estimate: "Estimate", digits: int = 2) -> str:
    if estimate.get("unseen"):
        return f"  {label}: not estimated, as the model knows nothing of it"
    value = "no answers" if estimate["value"] is None else f"{estimate['value']:z.{digits}f}"
    interval = (
        ""
        if estimate["low"] is None
        else f" ({estimate['low']:z.{digits}f} to {estimate['high']:z.{digits}f})"
    )
    p = "" if estimate.get("p_holm") is None else f", Holm's p {estimate['p_holm']:.2g}"
    human = "" if estimate.get("human") is None else f"; people {estimate['human']:z.2f}"
    partial = "; some conditions left out" if estimate.get("left_out") else ""
    selected = "; among a selected group" if estimate.get("selected") else ""
    return f"  {label}: {value}{interval}{p}{human}{partial}{selected}"

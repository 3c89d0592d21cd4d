"""`grail personas`."""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from grail import api
from grail.cli import options
from grail.cli.options import OutFile, Overwrite, Seed

app = typer.Typer(
    name="personas", help="Make personas, and match participants to them.", no_args_is_help=True
)

Bank = Annotated[Path, typer.Argument(metavar="BANK", help="A JSON Lines file of personas.")]
Interview = Annotated[
    Path | None, typer.Option(metavar="FILE", help="TOML with your own questions or traits.")
]
Pool = Annotated[Path | None, typer.Option(help="A table of people, whose traits the personas are to have.")]
Shares = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="TOML with the shares of traits that they are to have, or college-town."
    ),
]


@app.command()
def generate(
    model: options.LanguageModelName,
    count: Annotated[int, typer.Option(help="How many personas the bank should hold.")],
    out: OutFile,
    pool: Pool = None,
    shares: Shares = None,
    mapping: options.MappingFile = None,
    critic: options.Critic = None,
    interview: Interview = None,
    answer_tokens: Annotated[int, typer.Option(help="The longest answer in the interview.")] = 200,
    attempts: Annotated[int, typer.Option(help="Draws allowed for each answer.")] = 8,
    backend: options.Backend = None,
    base_url: options.BaseUrl = None,
    cache: options.Cache = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Interview a base model for backstories, and survey their traits. An existing bank is extended."""
    _print(api.generate_personas(**locals()), out)


@app.command()
def traits(
    bank: Bank,
    model: options.LanguageModelName,
    out: OutFile,
    critic: options.Critic = None,
    interview: Interview = None,
    backend: options.Backend = None,
    base_url: options.BaseUrl = None,
    cache: options.Cache = None,
    max_cost: options.MaxCost = None,
    dry_run: options.DryRun = False,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Add the traits that a bank's personas lack."""
    _print(api.survey_personas(**locals()), out)


@app.command()
def match(
    pool: Annotated[Path, typer.Argument(metavar="POOL", help="A table with person_id and traits.")],
    bank: Bank,
    out: OutFile,
    mapping: options.MappingFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Give each participant a persona of their own, and show how well the two groups agree."""
    matching = api.match_personas(pool, bank, out=out, mapping=mapping, overwrite=overwrite)
    counts = {"people": "{:,.0f}".format}
    print(
        matching.balance.to_string(index=False, formatters=counts, float_format="{:.3f}".format, na_rep="–")
    )
    weights = matching.pairs["weight"]
    if traits := ", ".join(matching.matched_on):
        print(f"Matched {len(weights):,} people, with mean weight {weights.mean():.3g}, on {traits}: {out}")
    else:
        print(
            f"Gave {len(weights):,} people a persona each, which fits them little better than chance: {out}"
        )


def _print(result: dict[str, Any], out: Path) -> None:
    if "dry_run" in result:
        options.print_estimate(result)
        return
    print(f"{out} holds {result['personas']:,} personas. This run wrote {result['added']:,} of them.")
    for trait, rows in itertools.groupby(result["population"], lambda row: row["trait"]):
        shares = (f"{row['category']} {row['bank']:.0%} (target {row['target']:.0%})" for row in rows)
        print(f"  {trait}: {', '.join(shares)}")
    if result["rejections"]:
        print(
            "Rejected answers:", ", ".join(f"{why} {count:,}" for why, count in result["rejections"].items())
        )
    if result["spent"]:
        print(f"Spent {result['spent']:.4g}.")

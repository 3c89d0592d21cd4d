"""`grail simulate`, `grail explain`, `grail validate` and `grail effects`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grail import api
from grail.cli.options import (
    Data,
    ModelFolder,
    OutFile,
    OutFolder,
    OverrideAudit,
    Overwrite,
    Recommender,
    Seed,
    Server,
    Trusted,
)

app = typer.Typer()
Scenarios = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Recommenders or what-ifs in TOML, or an example's name."),
]
ONLY_IN_THE_FILE = ["se", "p", "logged_mean", "difference_low", "difference_high", "mean_weight", "adjusted"]
ONLY_IN_THE_FILE += ["df", "n_treatment", "n_reference", "blank_propensity", "caveat", "audit_overridden"]
Simulated = Annotated[
    Path, typer.Argument(metavar="SIMULATED", help="A game's folder, or a long table of answers.")
]
Real = Annotated[Path, typer.Argument(metavar="REAL", help="A data set of real people's answers.")]
Correct = Annotated[
    bool, typer.Option(help="Correct estimates, where the real people are a random part of the simulated.")
]
EXPLAINED = ["attribute", "level", "reference", "item", "estimate", "low", "high", "causal"]
PAIR = ["group", "treatment", "reference"]


if TYPE_CHECKING:
    import pandas as pd

    from grail.simulation.verdict import SimulationVerdict


@app.command()
def simulate(
    model: ModelFolder,
    data: Data,
    out: OutFolder,
    scenario: Scenarios = None,
    people: Annotated[
        int | None, typer.Option(metavar="N", help="How many to simulate. Past the log's size, people recur.")
    ] = None,
    recommender: Recommender = None,
    batch_size: Annotated[int | None, typer.Option(help="People at once. It changes no draw.")] = None,
    server: Server = None,
    trusted: Trusted = False,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a log's people under other prices, options or recommenders. Run it again to resume."""
    results = api.simulate(
        api.Model(model, server=server, trusted=trusted),
        data,
        out,
        scenario=scenario,
        people=people,
        recommender=recommender,
        batch_size=batch_size,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
    )
    if results["model"]["audit"]["overridden"]:
        print("\nThe audit of the model's log failed and was overridden. These results cannot be trusted.")
    if results["audit"]["overridden"]:
        print("\nThe audit of this log failed and was overridden. These results cannot be trusted.")
    _show_verdict(results["verdict"])
    table = f"Figures:  {out}/what_ifs.csv" if "what_ifs" in results else f"Rollouts: {out}/rollouts.parquet"
    print(f"\nReport:   {out}/report.html\n{table}")


@app.command()
def explain(
    model: ModelFolder,
    data: Data,
    out: OutFile,
    price: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What people pay, if its name does not say so.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with plots.")] = None,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Say what drives the choices: AMCEs, coefficients, willingness to pay and elasticities."""
    table = api.explain(
        model,
        data,
        out,
        price=price,
        report=report,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
    )
    for measure, rows in table.groupby("measure", sort=False):
        print(f"\n{measure}")
        # Only its whole name says which group an interaction is for.
        rows = rows.assign(attribute=rows["term"].where(rows["term"].str.contains(" × "), rows["attribute"]))
        _show(rows[[name for name in EXPLAINED if (rows[name] != "").any()]])
        for note, blank in rows[rows["estimate"].isna()].groupby("note", sort=False):
            print(f"Blank for {', '.join(blank['attribute'].unique())}: {note}")
    print(f"\nWrote {out}" + (f" and {report}" if report else ""))


@app.command()
def validate(
    simulated: Simulated,
    real: Real,
    out: OutFolder,
    correct: Correct = True,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Check simulated answers against real ones, and correct them."""
    results = api.validate(
        simulated, real, out, correct=correct, override_audit=override_audit, overwrite=overwrite
    )
    if results["audit"]["overridden"]:
        print("\nThe audit of the real answers failed and was overridden. These results cannot be trusted.")
    _show_verdict(results["verdict"])
    print(f"\nReport:    {out}/report.html\nEstimates: {out}/estimates.csv")


@app.command()
def effects(
    data: Data,
    out: OutFile,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Estimate for each value of this attribute of people."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm to subtract, in the pairs that have it.")
    ] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Estimate the outcome under this recommender instead.")
    ] = None,
    recommender: Recommender = None,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Compare the outcomes of arms, or judge a scenario from the log."""
    table = api.effects(
        data,
        out,
        by=by,
        reference=reference,
        scenario=scenario,
        recommender=recommender,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
    )
    dropout = table.filter(regex="^(attrition|bound)_")
    _show(table.drop(columns=[*ONLY_IN_THE_FILE, *dropout], errors="ignore"))
    if "bound_low" in table and (bounded := table["bound_low"].notna()).any():
        print("\nWhat dropout leaves possible (Lee bounds, and a 95% interval around them):")
        _show(table.loc[bounded, [*PAIR, *dropout.filter(like="bound")]])
    print(f"Wrote {out}")


def _show_verdict(verdict: "SimulationVerdict") -> None:
    print(f"\n{verdict['headline']}")
    for sentence in (*verdict["reasons"], *(f"Caution: {caution}" for caution in verdict["cautions"])):
        print(textwrap.fill(sentence, 100))


def _show(table: "pd.DataFrame") -> None:
    print(table.to_string(index=False, float_format="{:.4f}".format, na_rep="", max_rows=60))

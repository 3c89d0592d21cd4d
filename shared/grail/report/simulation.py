"""The report of `simulate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tomli_w
from matplotlib.figure import Figure

from grail.evaluation.exposure import SAME
from grail.report.figures import COLOURS, INK, embedded, short
from grail.report.page import render
from grail.simulation.scenario import Scenario

Results = Mapping[str, Any]
MOST_PANELS = 3


def simulation_report(results: Results) -> str:
    scenarios = [Scenario(**scenario["settings"]) for scenario in results["scenarios"]]
    written = [scenario.model_dump(mode="json", exclude_defaults=True) for scenario in scenarios]
    return render(
        "simulation.html",
        results=results,
        exposure=_exposure,
        subgroups=_subgroups,
        scenario_file=tomli_w.dumps({"scenario": written}),
    )


@embedded
def _exposure(scenarios: Sequence[Results], attribute: str) -> Figure:
    """The levels that are chosen most, and keeping to the current item's."""
    shares = scenarios[0]["exposure"][attribute]
    chosen = {
        level: sum(one["exposure"][attribute][level]["chosen"]["value"] or 0 for one in scenarios)
        for level in shares
    }
    common = sorted((level for level in shares if level != SAME), key=lambda level: -chosen[level])
    panels = [*common[:MOST_PANELS], SAME]
    figure = Figure((9, 2.7))
    for axes, level in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        for scenario, colour in zip(scenarios, np.resize(COLOURS, len(scenarios)), strict=True):
            shown, picked = (
                np.array(
                    [[found[key] for found in steps.values()] for key in ("value", "low", "high")],
                    dtype=float,
                )
                for steps in (scenario["by_step"][attribute][level][kind] for kind in ("shown", "chosen"))
            )
            steps = np.arange(1, picked.shape[1] + 1)
            label = short(scenario["name"]) if level == SAME else None
            axes.plot(steps, picked[0], "o-", color=colour, markersize=3, label=label)
            axes.fill_between(steps, picked[1], picked[2], color=colour, alpha=0.15, linewidth=0)
            axes.plot(steps, shown[0], ":", color=colour)
        axes.set(title=short(level), xlabel="Step")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.0f}%")
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.02))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


@embedded
def _subgroups(difference: Results) -> Figure:
    rows = {"Everyone": difference["outcome"]}
    rows |= {
        f"{short(group['by'], 22)}: {short(group['level'], 22)}": group for group in difference["subgroups"]
    }
    figure = Figure((9, 0.8 + 0.22 * len(rows)))
    axes = figure.subplots()
    for row, found in enumerate(rows.values()):
        colour = COLOURS[6] if row else COLOURS[0]
        axes.plot(found["value"], row, "o", color=colour, markersize=4)
        if found["low"] is not None:
            axes.plot([found["low"], found["high"]], [row, row], color=colour, linewidth=1.6)
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.set_yticks(range(len(rows)), list(rows))
    label = f"{short(difference['scenario'])} minus {short(difference['reference'])}"
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=label)
    return figure

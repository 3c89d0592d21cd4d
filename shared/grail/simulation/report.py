"""The report of `simulate`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import tomli_w
from matplotlib.figure import Figure

from grail.evaluation.verdict import baseline_name
from grail.report.page import (
    COLOURS,
    GREY,
    WIDE,
    Mark,
    Picture,
    embedded_wide,
    intervals,
    render,
    short,
    wrapped,
)
from grail.simulation.comparison import Difference, ScenarioResult
from grail.simulation.exposure import SAME
from grail.simulation.scenario import Scenario
from grail.simulation.verdict import Findings

MOST_PANELS = 3


def simulation_report(results: Findings) -> str:
    scenarios = [Scenario(**scenario["settings"]) for scenario in results["scenarios"]]
    written = [scenario.model_dump(mode="json", exclude_defaults=True) for scenario in scenarios]
    return render(
        "simulation.html",
        results=results,
        baseline=baseline_name(results["model"]["has_positions"]),
        rules=[" ".join(_rules(scenario)) for scenario in scenarios],
        exposure=_exposure,
        subgroups=_subgroups,
        scenario_file=tomli_w.dumps({"scenario": written}),
    )


def _rules(scenario: Scenario) -> Iterator[str]:
    """What a recommender shows, in sentences."""
    if scenario.retriever == "replay":
        yield f"Up to {scenario.horizon} of the person’s logged slates."
    else:
        source = f"the retriever “{scenario.retriever}”"
        yield f"Up to {scenario.horizon} slates of {scenario.size}, from {source}."
    if scenario.temperature:
        yield f"Its temperature is {scenario.temperature:g}."
    for rule in scenario.filter:
        yield f"It shows only items whose {rule.attribute} is {rule}."
    if quota := scenario.quota:
        counts = " and ".join(
            f"{count} whose {quota.attribute} is {one}" for one, count in quota.counts.items()
        )
        yield f"Each slate has {counts or f'{quota.same} with the current item’s {quota.attribute}'}."
    for boost in scenario.boost:
        yield f"Items whose {boost.attribute} is {boost.value} have {boost.factor:g} times the weight."
    if scenario.order != "ranked":
        yield f"The order is {scenario.order}" + (f" by {scenario.sort_by}." if scenario.sort_by else ".")


@embedded_wide
def _exposure(scenarios: Sequence[ScenarioResult], attribute: str, *, width: float) -> Figure:
    """Shares by step: of the levels that are chosen most, and of keeping to the current item's."""
    shares = scenarios[0]["exposure"][attribute]
    chosen = {
        level: sum(one["exposure"][attribute][level]["chosen"]["value"] or 0 for one in scenarios)
        for level in shares
    }
    common = sorted((level for level in shares if level != SAME), key=lambda level: -chosen[level])
    panels = [*common[:MOST_PANELS], SAME]
    columns, across = (len(panels), 3) if width == WIDE else (1, 1)
    rows, legend_rows = len(panels) // columns, math.ceil(len(scenarios) / across)
    figure = Figure((width, 0.7 + 1.7 * rows + 0.22 * legend_rows))
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes, level in zip(grid.flat, panels, strict=True):
        lines = []
        for scenario, colour in zip(scenarios, np.resize(COLOURS, len(scenarios)), strict=True):
            by_step = scenario["by_step"][attribute][level]
            shown, picked = (
                pd.DataFrame(by_step[kind], ["value", "low", "high"], dtype=float).to_numpy()
                for kind in ("shown", "chosen")
            )
            steps = np.arange(1, picked.shape[1] + 1)
            lines += axes.plot(steps, picked[0], "o-", color=colour, markersize=3)
            axes.fill_between(steps, picked[1], picked[2], color=colour, alpha=0.15, linewidth=0)
            axes.plot(steps, shown[0], ":", color=colour)
        axes.set(title=wrapped(level, 26), xlabel="Step")
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.0f}%")
    axes.set_ylim(0, min(axes.get_ylim()[1], 1.02))
    names = [short(scenario["name"], 36) for scenario in scenarios]
    figure.legend(lines, names, loc="outside lower center", ncols=across)
    return figure


def _subgroups(difference: Difference) -> Picture:
    assert difference["outcome"]
    groups = [Mark(f"{group['by']}: {group['level']}", group, GREY) for group in difference["subgroups"]]
    axis = f"{short(difference['scenario'])} minus {short(difference['reference'])}"
    return intervals([Mark("Everyone", difference["outcome"]), *groups], axis)

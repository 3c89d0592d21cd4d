"""What the what-ifs found, and how far to trust them, in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from grail.evaluation.measures import Estimate
from grail.evaluation.verdict import standing
from grail.simulation.verdict import SimulationVerdict
from grail.simulation.what_if.measures import DECLINING, NOTHING_LEFT
from grail.simulation.what_if.options import ITEM
from grail.simulation.what_if.outcome import Row, WhatIfResult

NOTICEABLE = 0.01  # of an edit's options or slates, beyond the log
MOST_TOLD = 2  # shares, and again totals, in a scenario's sentences
MISFIT = 0.03  # between a share in the log and the model's


class WhatIfFindings(TypedDict):
    """The part of the results that the verdict rests on."""

    model: dict[str, Any]  # from its manifest, as stored
    unseen: Mapping[str, Any]  # `Unseen`, of the layer above
    members: dict[str, float]  # that answered, with their weights
    left_out: list[str]
    signs: dict[str, int]
    can_decline: bool
    decisions: int  # in the log
    what_ifs: list[WhatIfResult]


def what_if_verdict(results: WhatIfFindings) -> SimulationVerdict:
    scenarios = sorted(results["what_ifs"], key=lambda one: not one["edits"])
    (headline, *rest), *others = (list(_findings(one)) for one in scenarios)
    reasons = [" ".join(sentences) for sentences in (rest, *others) if sentences]
    cautions = [caution for one in scenarios for caution in _cautions(one)]
    return {
        "headline": headline,
        "reasons": [*reasons, _basis(results)],
        "cautions": [*cautions, *_shared_cautions(results)],
    }


def overall(scenario: WhatIfResult, kind: str) -> list[Row]:
    """Everyone's totals, or their shares of the items."""
    rows = (row for row in scenario["rows"] if row["segment"] is None and row["by"] in (None, ITEM))
    return [row for row in rows if row["kind"] == kind]


def amount(value: float) -> str:
    """A total, to three figures or to the unit."""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:z#.3g}").replace("-", "−")


def _findings(scenario: WhatIfResult) -> Iterator[str]:
    shares, name = overall(scenario, "share"), f"“{scenario['name']}”"
    if not scenario["edits"]:
        yield f"{name} is the log as it is."
        return
    # The items that it names come first, and then those that move most. A dropped item's share is no news.
    shares = [row for row in shares if row["after"]["value"]]
    shares.sort(key=lambda row: (row["name"] not in scenario["named"], -abs(row["change"]["value"])))
    for number, row in enumerate(shares[:MOST_TOLD]):
        whose = {DECLINING: "who decline", NOTHING_LEFT: "with no option left"}.get(
            row["name"], f"of {row['name']}"
        )
        opening = "The" if number else f"Under {name}, the"
        yield (
            f"{opening} share {whose} goes from {row['before']['value']:.1%} to {row['after']['value']:.1%}, "
            f"by {_percent(row['change'], ' points')}."
        )
    for row in overall(scenario, "total")[:MOST_TOLD]:
        before, after = amount(row["before"]["value"]), amount(row["after"]["value"])
        told = f"For each decision, “{row['name']}” goes from {before} to {after}"
        if (relative := row["relative_change"]) is None or row["before"]["value"] < 0:
            yield f"{told}."
        else:
            unclear = ", which is no clear change" * (standing(relative) == "tied")
            yield f"{told}, by {_percent(relative, '%')}{unclear}."


def _percent(estimate: Estimate, unit: str) -> str:
    value, low, high = (
        f"{100 * (end or 0):+z.1f}" for end in (estimate["value"], estimate["low"], estimate["high"])
    )
    return f"{value}{unit} (95% interval {low} to {high})".replace("-", "−")


def _basis(results: WhatIfFindings) -> str:
    members = results["members"]
    used = ", ".join(
        f"{name} ({weight:.0%})" if len(members) > 1 else name for name, weight in members.items()
    )
    told = f"These figures come from {used}."
    if results["left_out"]:
        told += f" Left out, as they need not substitute sensibly: {', '.join(results['left_out'])}."
    for sign, effect in ((-1, "raises"), (1, "lowers")):
        if names := [name for name, own in results["signs"].items() if own == sign]:
            told += f" A rise in {' or '.join(names)} never {effect} an option's own share."
    return told


def _cautions(scenario: WhatIfResult) -> Iterator[str]:
    name = f"“{scenario['name']}”"
    for reach in scenario["reach"]:
        if reach["beyond_item"] >= NOTICEABLE:
            is_own = reach["beyond_item"] - reach["beyond_log"] >= NOTICEABLE
            share, whose = (
                (reach["beyond_item"], "the same item") if is_own else (reach["beyond_log"], "the log")
            )
            yield (
                f"{name} leaves the range of the data: {share:.0%} of its new values of {reach['attribute']} "
                f"lie beyond any that {whose} had. No interval covers what happens there."
            )
    if scenario["odd_sizes"] >= NOTICEABLE:
        yield (
            f"{name} leaves the range of the data: {scenario['odd_sizes']:.0%} of the slates that it edits "
            "now have a number of options that no slate in the log had."
        )
    for level, share in scenario["odd_pairs"].items():
        if share >= NOTICEABLE:
            yield (
                f"{name} leaves the range of the data: {share:.0%} of the options with {level} now have "
                "another attribute that it never went with."
            )
    for new, like in scenario["copies"].items():
        yield (
            f"Nobody has seen {new}. It is taken to be a distinct option with the appeal of {like}, apart "
            "from its attributes. If people take the two for much the same, it will win less in all, and "
            f"more of that from {like}."
        )
    if scenario["bent"]:
        yield (
            f"Under {name}, trust the intervals more than the estimates. Choices in the log do not follow "
            f"{' and '.join(scenario['bent'])} in the shape that the model has, so the intervals are "
            "widened to take in a model that bends."
        )
    yield from (f"{name}: {doubt}" for doubt in scenario["doubts"])


def _shared_cautions(results: WhatIfFindings) -> Iterator[str]:
    scenarios = results["what_ifs"]
    if names := list(dict.fromkeys(name for one in scenarios for name in one["not_random"])):
        yield (
            f"The data set does not declare {' or '.join(names)} random, so these are associations. "
            "If something that the log does not record, such as quality, moved with it, the real effect may "
            "lie well outside the intervals."
        )
    if not results["can_decline"] and any(overall(one, "total") and one["edits"] for one in scenarios):
        yield (
            "Nobody declines in the model's log, so everyone goes on choosing something, whatever it costs. "
            "Totals leave out the people who would go without."
        )
    worst = max(overall(scenarios[0], "share"), key=lambda row: abs(row["observed"] - row["before"]["value"]))
    before = worst["before"]
    if max((before["low"] or 0) - worst["observed"], worst["observed"] - (before["high"] or 0)) > MISFIT:
        yield (
            f"The model gives {worst['name']} {before['value']:.1%} of this log's decisions, and it really "
            f"had {worst['observed']:.1%}. Train on these people, if they differ from the model's."
        )
    yield from results["model"]["warnings"]
    yield from results["unseen"]["notes"]

"""What a simulation found, and how far to trust it, in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from grail.evaluation.verdict import baseline_name, in_words, standing
from grail.outcomes.predictor import PredictorSummary
from grail.simulation.checks import ArmCheck, CheckedDifference, Replayed
from grail.simulation.comparison import ScenarioResult
from grail.simulation.exposure import AMOUNT, SAME
from grail.simulation.scenario import Scenario

FAR_BEYOND = 0.1  # more of a kind of case than new real people would bring
ASSOCIATION = "an association, not an effect"
GROUNDS = {
    "no arms": (
        f"{ASSOCIATION}: no randomised contrast checks it, and people who choose differently may already "
        "differ in ways that the log does not record."
    ),
    "other arms": f"{ASSOCIATION}: the log's randomised arms do not differ in the way that the scenarios do.",
    "beyond arms": f"{ASSOCIATION}: the scenarios lie too far beyond the randomised arms to be checked.",
    "imprecise": (
        f"{ASSOCIATION}: the trial is too imprecise to confirm it. Scaled to these scenarios, its arms "
        "differ by {trial}. To confirm the simulated difference, that whole interval would have to lie "
        "within a third of it."
    ),
    "contradicted": (
        "an association, and the log's randomised arms contradict the simulator: it gives them a difference "
        "that the trial did not find. Believe the trial."
    ),
    "passed": (
        "checked against randomised arms that differ in the same way. Scaled to these scenarios, they differ "
        "by {trial}. That whole interval lies within a third of the simulated difference."
    ),
}


class Findings(TypedDict):
    """The part of a simulation's results that the verdict rests on."""

    model: dict[str, Any]  # from its manifest, as stored
    unseen: Mapping[str, Any]  # `Unseen`, of the layer above
    outcome: dict[str, Any] | None  # the `Scale`, as JSON
    predictor: PredictorSummary | None
    scenarios: list[ScenarioResult]
    differences: list[CheckedDifference]
    expected_beyond_support: dict[str, float] | None
    replay: Replayed | None
    randomised: list[ArmCheck]
    unknown_arms: list[str]


class SimulationVerdict(TypedDict):
    headline: str
    reasons: list[str]
    cautions: list[str]


def scenario_verdict(results: Findings) -> SimulationVerdict:
    findings = [_finding(results, difference) for difference in results["differences"]]
    alone = "One scenario was simulated. Add another to see what difference it makes."
    return {
        "headline": findings[0][0] if findings else alone,
        "reasons": [sentence for finding in findings for sentence in finding][1:] + list(_grounds(results)),
        "cautions": [*_policy_cautions(results), *_scenario_cautions(results), *_predictor_cautions(results)],
    }


def _finding(results: Findings, difference: CheckedDifference) -> list[str]:
    names = difference["scenario"], difference["reference"]
    ours, theirs = (f"“{name}”" for name in names)
    choices, outcome = _largest_shift(difference, ours, theirs), difference["outcome"]
    counted = list(_counted(results, difference, ours, theirs))
    if outcome is None or results["outcome"] is None:
        return [*counted, choices]
    name = results["outcome"]["name"]
    if standing(outcome) == "tied" and set(names) & set(_odd_amounts(results)):
        found = f"The log cannot tell whether {name} differs between {ours} and {theirs}."
    elif standing(outcome) == "tied":
        found = f"The simulation shows no clear difference in {name} between {ours} and {theirs}."
    else:
        side = "higher" if outcome["value"] > 0 else "lower"
        verb = "is associated with" if difference["basis"] == "association" else "would lead to"
        found = f"Against {theirs}, {ours} {verb} {side} {name}."
    size = f"{ours} minus {theirs} is {in_words(outcome)}."
    if trial := difference["randomised"]:
        between = in_words({"value": trial["estimate"], "low": trial["low"], "high": trial["high"]})
        size += f" Between the matching randomised arms it is {between}."
    return [found, size, *counted, choices]


def _counted(results: Findings, difference: CheckedDifference, ours: str, theirs: str) -> Iterator[str]:
    """Of the totals and, where people can decline, of how many items they choose."""
    counts = {f"the total “{name}”": shift for name, shift in difference.get("totals", {}).items()}
    if _declines(results):
        counts["the number of items chosen"] = difference["session"]["chosen"]
    for name, shift in counts.items():
        how = {"tied": "not clearly different", "better": "lower", "worse": "higher"}[standing(shift)]
        yield f"Against {theirs}, {name} in a session is {how} under {ours}: {in_words(shift)}."


def _declines(results: Findings) -> bool:
    return any(one["session"]["declined"]["value"] for one in results["scenarios"])


def _largest_shift(difference: CheckedDifference, ours: str, theirs: str) -> str:
    if "exposure" not in difference:
        return f"The items have no attributes by which to compare the choices under {ours} and {theirs}."
    shifts = [
        (name, level, kinds["chosen"])
        for name, shares in difference["exposure"].items()
        for level, kinds in shares.items()
        if standing(kinds["chosen"]) != "tied"
    ]
    if not shifts:
        return f"By the items' attributes, people choose much alike under {ours} and {theirs}."
    name, level, shift = max(shifts, key=lambda found: round(abs(found[2]["value"]), 6))
    kind = f"keep to the current item's {name}" if level == SAME else f"go to items whose {name} is “{level}”"
    if name == "item":
        kind = "keep to the current item" if level == SAME else f"go to the item “{level}”"
    change = f"{abs(shift['value']) * 100:.1f} points {'higher' if shift['value'] > 0 else 'lower'}"
    return f"The share of choices that {kind} is {change} under {ours} than under {theirs}."


def _grounds(results: Findings) -> Iterator[str]:
    differences = [difference for difference in results["differences"] if difference["outcome"]]
    contradicted = any(contrast["contradicts"] for contrast in results["randomised"])
    grounds: dict[str, list[str]] = {}
    for difference in differences:
        check = difference["check"]
        trial = in_words(check["trial"]) if "trial" in check else None
        ground = GROUNDS["contradicted" if contradicted else check["result"]].format(trial=trial)
        grounds.setdefault(ground, []).append(f"“{difference['scenario']}”")
    for ground, names in grounds.items():
        yield f"This is {ground}" if len(grounds) == 1 else f"For {' and '.join(names)}, this is {ground}"
    associated = differences and differences[0]["basis"] == "association"
    if associated and (sensitivity := differences[0]["sensitivity"]) and (bound := sensitivity["bound"]):
        whose = f" for “{differences[0]['scenario']}”" if len(differences) > 1 else ""
        yield (
            f"A hidden cause that explained {bound:.0%} of the unexplained variation, both in what people "
            f"chose and in the outcome, could leave no clear difference{whose}."
        )


def _odd_amounts(results: Findings) -> list[str]:
    """The scenarios under which people choose more or fewer items than the predictor has seen."""
    return [one["name"] for one in results["scenarios"] if _excess(results, one).get(AMOUNT, 0) > FAR_BEYOND]


def _excess(results: Findings, scenario: ScenarioResult) -> dict[str, float]:
    """For each kind of case beyond the log, its share less the share that new real people would bring."""
    expected = results["expected_beyond_support"] or {}
    return {kind: (one["value"] or 0) - expected[kind] for kind, one in scenario.get("support", {}).items()}


def _predictor_cautions(results: Findings) -> Iterator[str]:
    predictor = results["predictor"]
    if predictor is None:
        if not _declines(results) and "totals" not in results["scenarios"][0]:
            yield "No outcome is simulated: the model has no predictor that depends on what people choose."
        return
    if predictor["refits"] < 2:
        yield "The model holds no refits of its predictor, so the intervals leave out its uncertainty."
    if predictor["choices_per_person"] is None:
        yield (
            "The predictor is from an earlier release. It ignores how much people choose, curves, survey "
            "weights and differences between groups. Train the model again before you rely on its outcomes."
        )
        return
    if odd := _odd_amounts(results):
        amounts = " to ".join(f"{end:,}" for end in dict.fromkeys(predictor["choices_per_person"]))
        yield (
            f"Real people chose {amounts} items in all, and under {' and '.join(f'“{one}”' for one in odd)} "
            "many choose more or fewer. The log cannot tell what that does to the outcome, so the intervals "
            "are wide. A horizon like the log's narrows them."
        )
    acted_on = {name for one in results["scenarios"] for name in Scenario(**one["settings"]).attributes}
    if rigid := sorted(acted_on & set(predictor["exposures"]) - set(predictor["flexible_exposures"])):
        yield f"The pull of {', '.join(rigid)} is taken to be linear and the same for all."


def _policy_cautions(results: Findings) -> Iterator[str]:
    model, replay = results["model"], results["replay"]
    baseline = f"{baseline_name(model['has_positions'])} alone"
    if model["kept"]:
        yield model["kept"]["reason"]
    reordered = any(one["settings"]["order"] != "ranked" for one in results["scenarios"])
    if reordered and not model["has_positions"]:
        yield "The model's log has no positions, so a change of order can make no difference here."
    if model["minus_position"] is None:
        yield f"Whether the policy beats {baseline} was not measured. Fit it with grail run to find out."
    elif standing(model["minus_position"]) != "better":
        yield f"The policy is no better than {baseline}, so the scenarios' slates decide these results."
    if not model["refits"]:
        yield "The model holds no refits of its policy, so the intervals leave out the policy's uncertainty."
    yield from model["warnings"]
    yield from results["unseen"]["notes"]
    if replay is None:
        yield "This log has no slates, so neither its support nor a replay could be checked."
    elif (auc := replay["policy"]["auc"]) and (auc["low"] or 0) > 0.5:
        yield f"A classifier can tell simulated sessions from real ones, with an AUC of {auc['value']:.2f}."


def _scenario_cautions(results: Findings) -> Iterator[str]:
    for scenario in results["scenarios"]:
        name, beyond = scenario["name"], scenario.get("support", {})
        excess = {kind: share for kind, share in _excess(results, scenario).items() if kind != AMOUNT}
        if excess and excess[worst := max(excess, key=excess.__getitem__)] > FAR_BEYOND:
            yield f"“{name}” leaves what the log supports. {worst}: {beyond[worst]['value']:.0%}."
        if free := scenario["session"]["without_quota"]["value"]:
            yield f"The quota of “{name}” was idle on {free:.1%} of slates: no current item had a value."
    if arms := results["unknown_arms"]:
        yield f"The scenarios name arms that this log lacks: {', '.join(arms)}."

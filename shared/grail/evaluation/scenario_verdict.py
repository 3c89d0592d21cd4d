"""What a simulation found, and how far to trust it, in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

from grail.evaluation.exposure import SAME
from grail.evaluation.verdict import in_words, standing

Results = Mapping[str, Any]
FAR_BEYOND = 0.1  # more of a kind of case than new real people would bring


def basis(arms: list[dict[str, Any]]) -> str:
    """`checked` takes randomised arms that the simulator was tried on, and that do not contradict it."""
    tried = [contrast for contrast in arms if contrast["simulated"] is not None]
    return "checked" if tried and not any(contrast["contradicts"] for contrast in tried) else "association"


def scenario_verdict(results: Results) -> dict[str, Any]:
    findings = [_finding(results, difference) for difference in results["differences"]]
    alone = "One scenario was simulated. Add another to see what difference it makes."
    return {
        "headline": findings[0][0] if findings else alone,
        "reasons": [sentence for finding in findings for sentence in finding][1:] + list(_grounds(results)),
        "cautions": [*_about_the_policy(results), *_about_the_scenarios(results)],
    }


def _finding(results: Results, difference: Results) -> list[str]:
    ours, theirs, outcome = (
        f"“{difference['scenario']}”",
        f"“{difference['reference']}”",
        difference["outcome"],
    )
    choices = _largest_shift(difference, ours, theirs)
    if outcome is None:
        return [choices]
    name, numbers = results["outcome"]["name"], in_words(outcome)
    if standing(outcome) == "tied":
        found = f"The simulation shows no clear difference in {name} between {ours} and {theirs}."
    else:
        side = "higher" if outcome["value"] > 0 else "lower"
        verb = "is associated with" if difference["basis"] == "association" else "would lead to"
        found = f"Against {theirs}, {ours} {verb} {side} {name}."
    size = f"{ours} minus {theirs} is {numbers}."
    if trial := difference["randomised"]:
        size += (
            f" Between the matching randomised arms it is {in_words({**trial, 'value': trial['estimate']})}."
        )
    return [found, size, choices]


def _largest_shift(difference: Results, ours: str, theirs: str) -> str:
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
    change = f"{abs(shift['value']) * 100:.1f} points {'higher' if shift['value'] > 0 else 'lower'}"
    return f"The share of choices that {kind} is {change} under {ours} than under {theirs}."


def _grounds(results: Results) -> Iterator[str]:
    differences = [difference for difference in results["differences"] if difference["outcome"]]
    if not differences:
        return
    if any(contrast["contradicts"] for contrast in results["randomised"]):
        yield (
            "This is an association, and the log's randomised arms contradict it: on their own slates, the "
            "simulator gives them a difference that the trial did not find. Believe the trial."
        )
    elif differences[0]["basis"] == "association":
        yield (
            "This is an association, not an effect: no randomised contrast checks it, and people who choose "
            "differently may already differ in ways that the log does not record."
        )
    else:
        yield "The simulator reproduces the contrasts between the log's randomised arms, to within chance."
    if differences[0]["basis"] == "association" and (bound := differences[0]["sensitivity"]["bound"]):
        yield (
            f"A hidden cause that explained {bound:.0%} of the unexplained variation, both in what people "
            "chose and in the outcome, could leave no clear difference."
        )


def _about_the_policy(results: Results) -> Iterator[str]:
    model, replay = results["model"], results["replay"]
    if model["minus_position"] is None:
        yield "Whether the policy beats position alone was not measured. Fit it with grail run to find out."
    elif standing(model["minus_position"]) != "better":
        yield "The policy is no better than position alone, so the scenarios' slates decide these results."
    if not model["refits"]:
        yield "The model holds no refits of its policy, so the intervals leave out the policy's uncertainty."
    yield from model["warnings"]
    yield from results["unseen"]["notes"]
    if replay is None:
        yield "This log has no slates, so neither its support nor a replay could be checked."
    elif (auc := replay["policy"]["auc"]) and auc["low"] > 0.5:
        yield f"A classifier can tell simulated sessions from real ones, with an AUC of {auc['value']:.2f}."


def _about_the_scenarios(results: Results) -> Iterator[str]:
    for scenario in results["scenarios"]:
        name, beyond = scenario["name"], scenario.get("support", {})
        excess = {
            kind: (found["value"] or 0) - results["expected_beyond_support"][kind]
            for kind, found in beyond.items()
        }
        if excess and excess[worst := max(excess, key=excess.__getitem__)] > FAR_BEYOND:
            yield f"“{name}” leaves what the log supports. {worst}: {beyond[worst]['value']:.0%}."
        if free := scenario["session"]["without_quota"]["value"]:
            yield f"The quota of “{name}” was idle on {free:.1%} of slates: no current item had a value."
    if arms := results["unknown_arms"]:
        yield f"The scenarios name arms that this log lacks: {', '.join(arms)}."
    if results["outcome"] is None:
        yield "No outcome is simulated: the model has no predictor that depends on what people choose."

"""The comparison in plain words."""

from collections.abc import Mapping
from typing import Any

from grail.evaluation.measures import Estimate

# MERGED: The simplest baseline: position alone, or each item's share where the log has no positions.
# MERGED: Results and model folders hold either under the key `position`, so that one program reads both kinds of log.  # noqa: E501
POSITION, ITEM_SHARES = "position", "item shares"


def baseline_name(has_positions: bool) -> str:
    return POSITION if has_positions else ITEM_SHARES


def renamed(results: Any, baseline: str) -> Any:
    """For display: results that are keyed by policy, with the baseline under its real name."""
    if isinstance(results, list):
        return [renamed(each, baseline) for each in results]
    if not isinstance(results, Mapping):
        return results
    return {
        baseline if key == POSITION else key: value if key == "settings" else renamed(value, baseline)
        for key, value in results.items()
    }


def as_shown(choices: Mapping[str, Any]) -> dict[str, Any]:
    """The `choices` of `run` or `evaluate`, for display."""
    baseline = choices.get("baseline", POSITION)
    shown: dict[str, Any] = renamed(choices, baseline)
    main, best = (
        baseline if one == POSITION else one for one in (shown["main"], shown["verdict"]["best_baseline"])
    )
    return shown | {"baseline": baseline, "main": main, "verdict": shown["verdict"] | {"best_baseline": best}}


SIMPLE = ("uniform", "position", "logit")


def standing(difference: Estimate) -> str:
    """Of a policy's log-loss minus another's: better, worse, or tied when the interval holds zero."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return "tied"
    return "better" if high < 0 else "worse"


def in_words(difference: Mapping[str, Any]) -> str:
    interval = "" if difference["low"] is None else " (95% interval {low:+z.3f} to {high:+z.3f})"
    return ("{value:+z.3f}" + interval).format(**difference).replace("-", "−")


def verdict(
    main: str, policies: Mapping[str, Mapping[str, Any]], tested_on: str, simplest: str = POSITION
) -> dict[str, Any]:
    """`simplest` is the name of the baseline that `policies` holds under `position`."""
    policies = renamed(policies, simplest)
    main, *simple = (simplest if name == POSITION else name for name in (main, *SIMPLE))
    losses = {name: results["log_loss"]["value"] for name, results in policies.items()}
    rivals = [name for name in simple if name in policies and name != main]
    best = min(rivals, key=losses.__getitem__)
    differences = policies[main]["minus"]
    against = {name: standing(differences[name]["log_loss"]) for name in rivals}
    reasons = [
        f"On {tested_on}, {main} has a log-loss of {losses[main]:.3f}. Lower is better.",
        *(
            _sentence(_subject(name, best, simplest), losses[name], differences[name]["log_loss"])
            for name in dict.fromkeys([simplest, best])
            if name in rivals
        ),
    ]
    leader = min(losses, key=losses.__getitem__)
    if leader not in (main, best) and standing(differences[leader]["log_loss"]) == "worse":
        reasons.append(f"{leader} does better than {main}, with {losses[leader]:.3f}.")
    return {
        "headline": _headline(main, best, simplest, against),
        "reasons": reasons,
        "best_baseline": POSITION if best == simplest else best,
        "beats_position": against.get(simplest) == "better",
        "beats_best_baseline": against[best] == "better",
    }


def with_baseline(choices: Mapping[str, Any], simplest: str, tested_on: str) -> dict[str, Any]:
    """A comparison of policies that names its simplest baseline."""
    words = verdict(choices["main"], choices["policies"], tested_on, simplest)
    return {**choices, "baseline": simplest, "verdict": words}


def _headline(main: str, best: str, simplest: str, against: Mapping[str, str]) -> str:
    baseline = f"the best simple baseline, {best}"
    if against[best] == "better" and against.get(simplest, "better") == "better":
        return f"{main} beats {baseline}."
    short = f"is worse than {baseline}" if against[best] == "worse" else f"does not beat {baseline}"
    if simplest not in against:
        return f"{main} {short}."
    if against[simplest] == "better":
        return f"{main} beats {simplest} alone, but {short}."
    if best == simplest:
        rank = "worse" if against[best] == "worse" else "no better"
        return f"{main} is {rank} than {simplest} alone, which is the best simple baseline."
    return f"{main} is no better than {simplest} alone, and {short}."


def _subject(name: str, best: str, simplest: str) -> str:
    if name == best:
        return f"The best simple baseline, {name}{' alone' if name == simplest else ''},"
    return "Position alone" if name == POSITION else f"The baseline of {name} alone"


def _sentence(subject: str, loss: float, difference: Estimate) -> str:
    if difference["low"] is None:
        return f"{subject} has {loss:.3f}. One person is too few to say whether that differs."
    meaning = {"better": "a real gain", "worse": "a real loss", "tied": "which could be chance"}
    gap = f"{in_words(difference)}, {meaning[standing(difference)]}"
    return f"{subject} has {loss:.3f}. The difference is {gap}."

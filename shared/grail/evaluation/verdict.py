"""The verdict: how a method's log-loss compares with the simple baselines', in plain words."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from grail.evaluation.measures import Estimate

# The simplest baseline is position alone, or each item's share where the log has no positions. Results and
# model folders hold either under the key `position`, so that one program reads both kinds of log.
POSITION, ITEM_SHARES = "position", "item shares"
SIMPLE = ("uniform", POSITION, "logit")


class Verdict(TypedDict):
    headline: str
    reasons: list[str]
    best_baseline: str
    beats_position: bool
    beats_best_baseline: bool


def baseline_name(has_positions: bool) -> str:
    return POSITION if has_positions else ITEM_SHARES


def renamed(results: Any, baseline: str) -> Any:
    """A copy of any results that are keyed by policy, with `position` under the name to show for it."""
    if isinstance(results, list):
        return [renamed(each, baseline) for each in results]
    if not isinstance(results, Mapping):
        return results
    return {
        baseline if key == POSITION else key: value if key == "settings" else renamed(value, baseline)
        for key, value in results.items()
    }


def standing(difference: Estimate) -> str:
    """Whether a difference in log-loss makes a method `better`, `worse`, or `tied` with another."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return "tied"
    return "better" if high < 0 else "worse"


def in_words(difference: Mapping[str, object]) -> str:
    interval = "" if difference["low"] is None else " (95% interval {low:+z.3f} to {high:+z.3f})"
    return ("{value:+z.3f}" + interval).format(**difference).replace("-", "−")


def verdict(
    main: str,
    losses: Mapping[str, float],
    gaps: Mapping[str, Estimate],
    tested_on: str,
    simplest: str,
    simple: Sequence[str] = SIMPLE,
    key: str = POSITION,
) -> Verdict:
    """`gaps` holds the log-loss of `main` minus each other's. `simple` lists the baselines.

    The simplest of them is held under `key`, and is called `simplest`.
    """
    shown = {name: simplest if name == key else name for name in losses}
    losses, gaps = {shown[one]: losses[one] for one in losses}, {shown[one]: gaps[one] for one in gaps}
    main, simple = shown[main], [shown[name] for name in simple if name in shown]
    rivals = [name for name in simple if name != main]
    best = min(rivals, key=losses.__getitem__)
    against = {name: standing(gaps[name]) for name in rivals}
    reasons = [
        f"On {tested_on}, {main} has a log-loss of {losses[main]:.3f}. Lower is better.",
        *(
            comparison(_subject(name, best, simplest), losses[name], gaps[name])
            for name in dict.fromkeys([simplest, best])
            if name in rivals
        ),
    ]
    leader = min(losses, key=losses.__getitem__)
    if leader not in (main, best) and standing(gaps[leader]) == "worse":
        reasons.append(f"{leader} does better than {main}, with {losses[leader]:.3f}.")
    return {
        "headline": _headline(main, best, simplest, against),
        "reasons": reasons,
        "best_baseline": key if best == simplest else best,
        "beats_position": against.get(simplest) == "better",
        "beats_best_baseline": against[best] == "better",
    }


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


def comparison(subject: str, loss: float, difference: Estimate) -> str:
    """A sentence on a rival's log-loss, and the difference from it."""
    if difference["low"] is None:
        return f"{subject} has {loss:.3f}. One person is too few to say whether that differs."
    meaning = {"better": "a real gain", "worse": "a real loss", "tied": "which could be chance"}
    gap = f"{in_words(difference)}, {meaning[standing(difference)]}"
    return f"{subject} has {loss:.3f}. The difference is {gap}."

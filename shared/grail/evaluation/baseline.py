"""The simplest baseline: position alone, or each item's share where the log has no positions.

Results and model folders hold either under the key `position`, so that one program reads both kinds of log.
"""

from collections.abc import Mapping
from typing import Any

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

"""Which of a study's many tests are findings, by Holm's adjustment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from grail.evaluation.game_cells import Estimate

ALPHA = 0.05
COMPARISONS = ("methods", "ablation", "sensitivity")


@dataclass(frozen=True)
class Comparison:
    """One tested difference. The two options of a question that has no others share one."""

    question: str
    label: str
    estimates: Sequence[Estimate]
    of_variants: bool = False  # and not of the study's own conditions

    @property
    def estimate(self) -> Estimate:
        return self.estimates[0]

    @property
    def name(self) -> str:
        option = self.estimate.get("option")
        return self.label if option is None else f"{self.label}, share answering '{option}'"


def comparisons(results: Mapping[str, Any]) -> Iterator[Comparison]:
    """Every gap and effect of every question and option, and every change between variants."""
    for name, question in results["questions"].items():
        gaps = [(f"Gap, {gap['group']}", gap) for gap in question["gaps"]]
        yield from _by_option(name, gaps + _labelled(question["effects"]), of_variants=False)
    changes = _labelled(results["factorial"]["effects"]) if results["factorial"] else []
    for rows in (results[kind] for kind in COMPARISONS):
        changes += [(f"{rows[0]['name']} → {row['name']}", one) for row in rows[1:] for one in row["changes"]]
    yield from _by_option(results["target"]["question"], changes, of_variants=True)


def adjust(family: Sequence[Sequence[Estimate]]) -> int:
    """Gives each estimate `p_holm`, and counts the tests. The estimates of one member are one test."""
    tested = [same for same in family if same[0]["p"] is not None]
    for same in family:
        for estimate in same:
            estimate["p_holm"] = None
    tested.sort(key=lambda same: same[0]["p"])
    adjusted = np.maximum.accumulate([same[0]["p"] for same in tested] * np.arange(len(tested), 0, -1))
    for same, p in zip(tested, adjusted, strict=True):
        for estimate in same:
            estimate["p_holm"] = min(float(p), 1.0)
    return len(tested)


def is_clear(estimate: Mapping[str, Any]) -> bool:
    return estimate["p_holm"] is not None and estimate["p_holm"] < ALPHA


def _labelled(effects: Sequence[Estimate]) -> list[tuple[str, Estimate]]:
    return [(f"{effect['effect']}, {effect['change']}", effect) for effect in effects]


def _by_option(
    question: str, labelled: Sequence[tuple[str, Estimate]], *, of_variants: bool
) -> Iterator[Comparison]:
    by_label: dict[str, list[Estimate]] = {}
    for label, estimate in labelled:
        by_label.setdefault(label, []).append(estimate)
    for label, estimates in by_label.items():
        mirrored = len({estimate["option"] for estimate in estimates}) == 2
        for same in [estimates] if mirrored else [[estimate] for estimate in estimates]:
            yield Comparison(question, label, same, of_variants)

"""The fitted parts that a simulation runs on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from grail.core.protocols import Policy
from grail.jobs.model import Model
from grail.predictor.model import OutcomeModel


@dataclass(frozen=True, eq=False)
class Stages:
    policy: Policy
    refits: Sequence[Policy]
    position: Policy
    predictor: OutcomeModel | None
    can_decline: bool

    @classmethod
    def of(cls, model: Model) -> Self:
        """A predictor that ignores what was chosen would give every scenario the same outcome."""
        predictor = model.predictor if model.has("predictor") and model.predictor.uses_trajectory else None
        return cls(
            model.policy, model.refits, model.baseline("position"), predictor, model.manifest["can_decline"]
        )

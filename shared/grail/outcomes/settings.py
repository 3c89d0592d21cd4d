"""What can be set about a predictor."""

from typing import Literal, Self

import pydantic

from grail.core.settings import Settings


class PredictorSettings(Settings):
    model: Literal["auto", "linear", "knn", "xgboost"] = "auto"  # auto: by cross-validation
    inverse_propensity: bool = False
    refits: pydantic.NonNegativeInt = 20  # on bootstrap samples of people
    # The least change that is small, medium and large, in the outcome's units. Less than the first is
    # "same". Unset, they are 5%, 10% and 20% of the scale.
    thresholds: tuple[float, float, float] | None = None

    @pydantic.model_validator(mode="after")
    def _rising(self) -> Self:
        if self.thresholds and not 0 < self.thresholds[0] < self.thresholds[1] < self.thresholds[2]:
            raise ValueError("thresholds must be above 0 and rise, such as [0.05, 0.1, 0.2].")
        return self

"""The settings of `run` and `train`: defaults, then a file, then flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from grail.core.settings import merged, read_toml
from grail.outcomes.settings import PredictorSettings
from grail.retrieval.settings import RetrievalSettings
from grail.training.recipes import Recipe
from grail.training.settings import PolicyName

ConfigSource = str | Path | Mapping[str, Any] | None


class Config(Recipe):
    folds: int = pydantic.Field(5, ge=2)
    compare: tuple[PolicyName, ...] = ("logit", "supervised", "grpo", "grail")  # beside uniform and position
    refits: pydantic.NonNegativeInt = 10  # of the policy, on bootstrap samples of people
    retrieval: RetrievalSettings = RetrievalSettings()
    predictor: PredictorSettings = PredictorSettings()

    @classmethod
    def layered(cls, source: ConfigSource, **flags: Any) -> Self:
        """A flag of None was not given. `policy` may be a user's own object."""
        where = str(source) if isinstance(source, str | Path) else "Settings"
        values = cls.layer(read_toml(source) if isinstance(source, str | Path) else source or {}, where)
        given = {name: value for name, value in flags.items() if value is not None}
        if isinstance(given.get("policy", ""), str):
            return cls.parse(merged(values, given), where)
        return cls.parse(merged(values, given | {"policy": "grail"}), where).with_own(given["policy"])

    def given(self) -> dict[str, Any]:
        """What differs from the defaults. As a `--config` file, it repeats the run."""
        return self.model_dump(mode="json", exclude_unset=True)

    def recipes(self) -> dict[str, Recipe]:
        """The policies that `run` compares. The settings are the chosen one's, and the rest keep defaults."""
        names = [name for name in ("uniform", "position", *self.compare) if name != self.policy]
        shared = {"embedding_model": self.embedding_model}
        recipes: dict[str, Recipe] = {
            name: Recipe.parse({"policy": name, **shared}, "compare") for name in names
        }
        if self.model and self.family.language_model != "prompted":
            untrained = self.training.model_copy(update={"steps": 0})
            recipes["untrained"] = self.model_copy(update={"training": untrained})
        return recipes | {self.policy: self}

"""The settings of `run` and `train`: defaults, then a file, then flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from grail.core.install import has_pytorch
from grail.core.settings import merged, read_toml
from grail.outcomes.settings import PredictorSettings
from grail.respondents.family import RESPONDENTS
from grail.retrieval.settings import RetrievalSettings
from grail.training.recipes import Recipe
from grail.training.settings import PolicyName

NETWORKS = ("supervised", "grpo", "grail")

ConfigSource = str | Path | Mapping[str, Any] | None


class Config(Recipe):
    folds: int = pydantic.Field(5, ge=2)
    compare: tuple[PolicyName, ...] = ("logit", *NETWORKS * has_pytorch())  # beside uniform and position
    refits: pydantic.NonNegativeInt = 10  # of the policy, on bootstrap samples of people
    retrieval: RetrievalSettings = RetrievalSettings()
    predictor: PredictorSettings = PredictorSettings()
    # For answers:
    respondent: str = "auto"  # unset, it is `language` if there is a `model`
    respondents: dict[str, dict[str, Any]] = {}  # noqa: RUF012  the settings of each family
    baselines: tuple[str, ...] = ("logit", "trees")  # that `run` scores, beside the shares
    hold_out: str = "people"  # or questions, studies, COLUMN or COLUMN=a,b
    scored_people: pydantic.PositiveInt | None = None  # unset: all, or a small sample for a language model
    _respondent: Any = None

    @pydantic.model_validator(mode="after")
    def _respondents_exist(self) -> Self:
        for name in (self.respondent, *self.respondents, *self.baselines):
            if name not in RESPONDENTS:
                raise ValueError(f"there is no respondent '{name}'. Choose from: {', '.join(RESPONDENTS)}.")
        if any("model" in settings for settings in self.respondents.values()):
            raise ValueError("name the language model with --model, or with model at the top of the file.")
        return self

    @property
    def own_respondent(self) -> Any:
        """The user's own class or object, if they gave one as `respondent`."""
        return self._respondent

    @classmethod
    def layered(cls, source: ConfigSource, **flags: Any) -> Self:
        """A flag of None was not given. `policy` and `respondent` may be a user's own objects."""
        where = str(source) if isinstance(source, str | Path) else "Settings"
        values = cls.layer(read_toml(source) if isinstance(source, str | Path) else source or {}, where)
        given = {name: value for name, value in flags.items() if value is not None}
        own = {
            key: given.pop(key) for key in ("policy", "respondent") if not isinstance(given.get(key, ""), str)
        }
        config = cls.parse(merged(values, given | ({"policy": "grail"} if "policy" in own else {})), where)
        config._respondent = own.get("respondent")
        return config.with_own(own["policy"]) if "policy" in own else config

    def given(self) -> dict[str, Any]:
        """What differs from the defaults. As a `--config` file, it repeats the run."""
        return self.model_dump(mode="json", exclude_unset=True)

    def recipes(self) -> dict[str, Recipe]:
        """The policies that `run` compares. The settings are the chosen one's, and the rest keep defaults."""
        names = [name for name in ("uniform", "position", *self.compare) if name != self.policy]
        shared = self.model_dump(include={"signs", "utility"}, exclude_unset=True)
        shared["embedding_model"] = self.embedding_model
        recipes: dict[str, Recipe] = {
            name: Recipe.parse({"policy": name, **shared}, "compare") for name in names
        }
        if self.model and self.family.language_model != "prompted":
            untrained = self.training.model_copy(update={"steps": 0})
            recipes["untrained"] = self.model_copy(update={"training": untrained})
        return recipes | {self.policy: self}

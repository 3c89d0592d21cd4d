"""A policy's name and settings, and the defaults that follow from them."""

from typing import Any, Literal, Self, get_args

import pydantic

from grail.core.settings import Settings
from grail.features.embeddings import DEFAULT_MODEL
from grail.lm.devices import choose_device
from grail.lm.settings import ModelSettings, model_settings
from grail.policies.settings import LanguageSettings, NeighbourSettings, ReasoningSettings, TreeSettings
from grail.training import settings as defaults
from grail.training.reasoning.plan import Plan
from grail.training.settings import Training

PolicyName = Literal[
    "uniform",
    "most-frequent",
    "position",
    "position-by-size",
    "logit",
    "knn",
    "xgboost",
    "silicon",
    "supervised",
    "grpo",
    "grail",
    "reasoning",
]
PROMPTED = ("silicon", "reasoning")  # they cannot do without a language model
POLICIES: tuple[PolicyName, ...] = get_args(PolicyName)


class Recipe(Settings):
    """Everything but the data and the seed that decides a policy."""

    policy: PolicyName = "grail"
    model: str | None = None  # a language model; unset, the compact network
    regularise: bool = True
    rollouts: str | None = None  # scenarios, in the first of which the policy also acts as it trains
    embedding_model: str = DEFAULT_MODEL
    language: LanguageSettings = LanguageSettings()
    training: Training = Training()  # only the values that were given count
    knn: NeighbourSettings = NeighbourSettings()
    xgboost: TreeSettings = TreeSettings()
    reasoning: ReasoningSettings = ReasoningSettings()

    @pydantic.model_validator(mode="after")
    def _model_has_a_use(self) -> Self:
        if self.model and self.policy not in (users := (*defaults.OBJECTIVES, *PROMPTED)):
            raise ValueError(
                f"'{self.policy}' uses no language model. Drop --model, or use one of: {', '.join(users)}."
            )
        if self.policy in PROMPTED and not self.model:
            raise ValueError(f"'{self.policy}' needs a language model. Name one with --model.")
        if self.policy != "silicon" and (self.model or "").lower().endswith(".toml"):
            raise ValueError(f"'{self.policy}' trains its model, so give a name or a folder, and not a file.")
        return self

    @pydantic.model_validator(mode="after")
    def _rollouts_have_a_reward(self) -> Self:
        if self.rollouts and not (self.policy == "grail" and self.training.uses_discriminator):
            raise ValueError("only a discriminator can reward a rollout. Drop --rollouts, or use grail.")
        return self

    @pydantic.model_validator(mode="after")
    def _processes_have_work_to_share(self) -> Self:
        if self.training.processes == 1:
            return self
        if self.policy == "reasoning":
            raise ValueError("reasoning takes processes under [reasoning], and not under [training].")
        if not self.model or self.policy not in defaults.OBJECTIVES:
            raise ValueError(
                f"only a language model trains in several processes, and '{self.policy}' trains none here. "
                f"Set processes = 1, or use --model with one of: {', '.join(defaults.OBJECTIVES)}."
            )
        if self.rollouts:
            raise ValueError(
                "training on rollouts runs in one process. Drop --rollouts, or set processes = 1."
            )
        return self

    def identity(self) -> dict[str, Any]:
        """The given values that decide the result. A run may resume with another number of processes."""
        given = self.model_dump(mode="json", exclude_unset=True, exclude={"training": {"processes"}})
        return {name: value for name, value in given.items() if value != {}}

    def training_settings(self) -> Training:
        """The policy's defaults, then the backbone's, then the user's values."""
        values = dict(defaults.OBJECTIVES[self.policy])
        if self.training.discriminator == "text":
            values |= defaults.TEXT_DISCRIMINATOR
        elif self.policy == "grail" and not self.model:
            values |= defaults.BOTH_COMPACT
        if self.model:
            on_cpu = choose_device(self.language.device).type == "cpu"
            values |= defaults.LANGUAGE | (defaults.LANGUAGE_ON_CPU if on_cpu else defaults.LANGUAGE_ON_GPU)
            values |= defaults.ALL_WEIGHTS if self.language.weights == "all" else {}
        values |= {} if self.regularise else defaults.UNREGULARISED
        return Training.parse(values | self.training.model_dump(exclude_unset=True), "training")

    def model_settings(self) -> ModelSettings:
        """How `silicon` reaches its model."""
        placement = self.language.model_dump(include={"device", "precision"}, exclude_unset=True)
        return model_settings(str(self.model), **placement)

    def reasoning_plan(self, slates: int, seed: int) -> Plan:
        given = ({} if self.regularise else {"kl": 0}) | self.training.model_dump(exclude_unset=True)
        shared = {name: getattr(self, name) for name in ("model", "embedding_model", "language", "reasoning")}
        return Plan.make(given, slates, seed=seed, **shared)

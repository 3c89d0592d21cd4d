"""The settings that all policies share, those of [training], and the defaults that follow from them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from grail.core.protocols import Environment
from grail.core.randomness import generator
from grail.core.settings import Settings
from grail.features.embeddings import DEFAULT_MODEL
from grail.lm.settings import ModelSettings, model_settings
from grail.policies.registry import POLICIES, Context, Family, LanguageSettings, OwnPolicy
from grail.policies.signs import Signs
from grail.policies.utility.settings import UtilitySettings

if TYPE_CHECKING:
    from grail.training.pipeline import OpenTransport

    PolicyName = str
else:  # a program may register a family after this is imported
    PolicyName = Annotated[
        Literal[*POLICIES],
        pydantic.WrapValidator(lambda name, check: name if str(name) in POLICIES else check(name)),
    ]

# At twice these rates, a discriminator with little to find swings ever wider, and throws the policy off.
BOTH_COMPACT = {"learning_rate": 0.0075, "discriminator_learning_rate": 0.015}
LANGUAGE = {
    "steps_together": 4,
    "trials": 1,
    "refit": False,
    "averaging": 0,
    "max_gradient_norm": 1,
    "learning_rate": 1e-4,
}
LANGUAGE_ON_CPU = {"steps": 24, "batch_size": 8, "held_out_slates": 40, "checks": 3}
LANGUAGE_ON_GPU = {"steps": 340, "batch_size": 64, "held_out_slates": 1000, "checks": 12}
ALL_WEIGHTS = {"learning_rate": 1e-5, "checkpoint_seconds": 600}  # a checkpoint holds the model four times
TEXT_DISCRIMINATOR = {"discriminator_learning_rate": 1e-4, "batch_size": 16, "trials": 1, "refit": False}
UNREGULARISED = {"kl": 0, "entropy": 0, "first_penalty": 0, "last_penalty": 0, "trials": 0}

Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class Training(Settings):
    """[training]. A policy and its backbone change these defaults. See docs/reference/policies.md."""

    steps: NonNegativeInt = 300
    batch_size: PositiveInt = 512
    batch_options: PositiveInt = 8192
    micro_batch_size: PositiveInt = 4096
    steps_together: PositiveInt = 1
    updates_per_batch: PositiveInt = 1
    learning_rate: PositiveFloat = 0.015
    max_gradient_norm: PositiveFloat = 10
    averaging: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.9

    reward_weight: NonNegativeFloat = 1
    accuracy_weight: Share = 0
    cross_entropy: NonNegativeFloat = 0
    clip: PositiveFloat = 0.2
    kl: NonNegativeFloat = 0
    kl_target: NonNegativeFloat = 0.07
    entropy: NonNegativeFloat = 0
    shuffle_rewards: bool = False

    discriminator: Literal["compact", "text"] = "compact"
    discriminator_model: str = DEFAULT_MODEL
    discriminator_learning_rate: PositiveFloat = 0.03
    discriminator_objective: Literal["equation-1", "appendix-c6"] = "equation-1"

    gamma: Share = 0.9  # this and the next act on rollouts alone
    gae_lambda: Share = 0.95

    first_penalty: NonNegativeFloat = 18
    last_penalty: NonNegativeFloat = 0.1
    trials: Annotated[int, pydantic.Field(ge=0, le=5)] = 2  # validation splits
    refit: bool = True
    held_out_slates: PositiveInt = 4000
    checks: PositiveInt = 25
    checkpoint_seconds: NonNegativeFloat = 30
    processes: PositiveInt = 1  # that share a language model's batches, one for each GPU

    @property
    def uses_discriminator(self) -> bool:
        return self.reward_weight > 0 and self.accuracy_weight < 1

    def penalty(self, step: int) -> float:
        """Falls from the first value to the last, so that choosing when to stop also chooses the penalty."""
        done = step / max(self.steps - 1, 1)
        return float(self.first_penalty ** (1 - done) * self.last_penalty**done)

    def epoch(self, person: np.ndarray, seed: int, sizes: np.ndarray | None = None) -> list[np.ndarray]:
        """Each batch's rows: at random, but for runs of one person's steps, whose prompts start alike.

        Where slates' `sizes` would take a batch past `batch_options`, it has fewer, and those of like size.
        """
        rows, draws = np.arange(len(person)), generator(seed, "batches")
        widest = 0 if sizes is None else sizes.max() * min(self.batch_size, len(rows))
        if sizes is not None and self.steps_together == 1 and widest > self.batch_options:
            count = int(np.clip(self.batch_options / sizes.mean(), 1, self.batch_size))
            alike = np.array_split(np.lexsort([draws.random(len(rows)), sizes]), -(-len(rows) // count))
            return [alike[index] for index in draws.permutation(len(alike))[: self.steps]]
        if self.steps_together == 1:
            order = draws.permutation(rows)
        else:
            first = np.maximum.accumulate(np.where(np.diff(person, prepend=-1) != 0, rows, 0))
            runs = np.split(rows, np.flatnonzero((rows - first) % self.steps_together == 0)[1:])
            order = np.concatenate([runs[index] for index in draws.permutation(len(runs))])
        return np.array_split(order, -(-len(rows) // self.batch_size))[: self.steps]


def _default_policy(given: dict[str, Any]) -> str:
    """`auto`, unless a setting is about training one network."""
    trains = given.get("training", Training()).model_fields_set or not given.get("regularise", True)
    return "grail" if trains or given.get("model") or given.get("rollouts") else "auto"


class SharedRecipe(Settings):
    """The part of a `Recipe` that belongs to no one family."""

    model: str | None = None  # a language model; unset, the compact network
    regularise: bool = True
    rollouts: str | None = None  # scenarios, in the first of which the policy also acts as it trains
    embedding_model: str = DEFAULT_MODEL
    signs: Signs = {}  # noqa: RUF012
    utility: UtilitySettings = UtilitySettings()
    language: LanguageSettings = LanguageSettings()
    training: Training = Training()  # only the values that were given count
    policy: PolicyName = pydantic.Field(default_factory=_default_policy)  # last, as it reads those above
    _own: Any = None  # a user's own policy object, of which `policy` is then only the label

    @property
    def family(self) -> type[Family]:
        return POLICIES[self.policy] if self._own is None else OwnPolicy

    @property
    def trains_network(self) -> bool:
        """Whether gail.py trains it."""
        return self.family.training_defaults is not None

    @pydantic.model_validator(mode="after")
    def _model_has_a_use(self) -> Self:
        use = self.family.language_model
        if self.model and use == "none":
            users = ", ".join(using_language_model("optional") + using_language_model("prompted", "trained"))
            raise ValueError(f"'{self.policy}' uses no language model. Drop --model, or use one of: {users}.")
        if use in ("prompted", "trained") and not self.model:
            raise ValueError(f"'{self.policy}' needs a language model. Name one with --model.")
        if use != "prompted" and (self.model or "").lower().endswith(".toml"):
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
        if not self.model or not self.trains_network:
            users = ", ".join(using_language_model("optional"))
            raise ValueError(
                f"only a language model trains in several processes, and '{self.policy}' trains none here. "
                f"Set processes = 1, or use --model with one of: {users}."
            )
        if self.rollouts:
            raise ValueError(
                "training on rollouts runs in one process. Drop --rollouts, or set processes = 1."
            )
        return self

    def training_settings(self) -> Training:
        """The policy's defaults, then the backbone's, then the user's values."""
        from grail.lm.devices import choose_device  # imports PyTorch

        values = dict(self.family.training_defaults or {})
        if self.training.discriminator == "text":
            values |= TEXT_DISCRIMINATOR
        elif self.policy == "grail" and not self.model:
            values |= BOTH_COMPACT
        if self.model:
            on_cpu = choose_device(self.language.device).type == "cpu"
            values |= LANGUAGE | (LANGUAGE_ON_CPU if on_cpu else LANGUAGE_ON_GPU)
            values |= ALL_WEIGHTS if self.language.weights == "all" else {}
        values |= {} if self.regularise else UNREGULARISED
        return Training.parse(values | self.training.model_dump(exclude_unset=True), "training")

    def model_settings(self) -> ModelSettings:
        """How a policy that only prompts its model reaches it."""
        placement = self.language.model_dump(include={"device", "precision"}, exclude_unset=True)
        return model_settings(str(self.model), **placement)


@dataclass(frozen=True, kw_only=True)
class TrainingContext(Context):
    """The further things that a family of this folder fits with. `fit_policy` explains them."""

    recipe: SharedRecipe
    environment: Environment | None = None
    open_transport: "OpenTransport | None" = None

    def of_member(self, name: str) -> Self:
        context = replace(super().of_member(name), recipe=self.recipe.model_copy(update={"policy": name}))
        return replace(context, settings=getattr(self.recipe, name, context.settings))


def using_language_model(*uses: str) -> list[str]:
    return [name for name, family in POLICIES.items() if family.language_model in uses]

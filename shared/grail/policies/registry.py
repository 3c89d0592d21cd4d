"""Policy families: the base class by which one is fitted and stored, and the registry that finds it."""

import copy
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, TypedDict, cast

import numpy as np
import pydantic

from grail.core import settings
from grail.core.errors import InputError
from grail.core.metrics import checked
from grail.core.protocols import Policy, StoredPolicy, TrainableDiscriminator
from grail.core.records import Choices, Slates, States
from grail.core.registry import Registry
from grail.core.store import Store
from grail.core.untrusted import check_weights
from grail.features.embeddings import DEFAULT_MODEL
from grail.features.encoder import Encoder, fitted_encoder
from grail.lm.settings import Budget, ModelSettings, TuningSettings
from grail.policies.signs import Sign
from grail.policies.unordered import LANGUAGE_ORDERS, Unordered, as_stored
from grail.policies.utility.settings import UtilitySettings

FORMAT_VERSION = 2
MANIFEST = "policy.json"
FEWEST_SLATES, FEWEST_PEOPLE = 100, 10

POLICIES = Registry["Family"]("POLICIES", "policy", "grail.policies", "grail.training")
# What a family's fit may give in its own place: `grail` gives a compact network or a language model.
BACKBONES = Registry["Family"]("BACKBONES", "backbone", "grail.policies")


class LanguageSettings(TuningSettings):
    """[language]: how a language model is run and trained as a policy."""

    prompt_tokens: pydantic.PositiveInt | None = None  # unset: 2,048, or more if the options need it


class TrainingRecord(TypedDict):
    """How a network's training went."""

    settings: dict[str, Any]  # as TOML gives them
    step: int  # the last one taken
    chosen_step: int  # whose weights were kept
    checks: list[dict[str, float]]  # the step, and its measures by name


@dataclass(frozen=True)
class Fitted:
    """A fitted policy, with what its training has to tell."""

    policy: StoredPolicy
    training: TrainingRecord | None = None
    warnings: list[str] = field(default_factory=list)
    discriminator: TrainableDiscriminator | None = None  # as it was at the last step
    held_out: np.ndarray | None = None  # its chances on the slates of `inner_splits`, if it worked them out


@dataclass(frozen=True)
class Context:
    """What a family is given to fit with, beside the choices."""

    settings: Any = None  # an instance of the family's own `Settings`
    seed: int = 0
    embedding_model: str = DEFAULT_MODEL
    scratch: Store | None = None  # for checkpoints and paid replies. It outlives an interruption.
    budget: Budget | None = None  # from which a server is paid
    prompted: ModelSettings | None = None  # the model, for a family that only prompts one
    prompt_tokens: int | None = None
    # An earlier fit of this family to much the same people. To save time, a family may keep what that chose,
    # such as its penalties, and start from its parameters.
    start: Any = None
    start_training: TrainingRecord | None = None  # how `start` was trained, if it is a network
    done: Mapping[str, Fitted] = field(default_factory=dict)  # by name, fits that a pool need not repeat
    forward: bool = False  # whether to hold out the latest slates, and not people, to choose settings
    errors: bool = True  # if not, nobody will ask the fit for its errors, and it may skip them
    signs: Mapping[str, Sign] = field(default_factory=dict)  # as declared. `signs_of` completes them.
    utility: UtilitySettings = field(default_factory=UtilitySettings)

    def encoder(self, choices: Choices) -> Encoder:
        """That of `start` if it has one, so that the two fits encode a table only once."""
        if (known := getattr(self.start, "encoder", None)) is not None:
            return cast(Encoder, known)
        return fitted_encoder(choices, self.embedding_model)

    def of_member(self, name: str) -> Self:
        """The context in which a pool fits the family `name`."""
        family = POLICIES[name]
        return replace(self, settings=family.Settings and family.Settings())


class Family:
    """A kind of policy. To add one, put a subclass in a file of this folder, and register it by name:

        @POLICIES.register("cheapest")
        @dataclass
        class CheapestPolicy(Family): ...

    It needs `fit` and `probabilities`. A dataclass is stored as JSON, and any other has `save` and `load`.
    """

    Settings: ClassVar[type[settings.Settings] | None] = (
        None  # of the table named after it. All have defaults.
    )
    file: ClassVar[str] = "fields.json"
    sees_order: ClassVar[bool] = True  # if so, the order is hidden from it in a log that has no positions
    personal_data: ClassVar[str] = ""  # what it stores of single people, which its user is then told
    language_model: ClassVar[Literal["none", "optional", "trained", "prompted"]] = "none"
    training_defaults: ClassVar[Mapping[str, float] | None] = None  # of [training], if gail.py trains it
    pooled: ClassVar[bool] = False  # whether it is a member of `auto` by default
    random_utility: ClassVar[bool] = False  # whether it substitutes sensibly, and obeys declared signs

    @property
    def kind(self) -> str:
        """The name under which it is stored."""
        return POLICIES.name_of(type(self)) or BACKBONES.name_of(type(self)) or ""

    @classmethod
    def obstacle(cls, choices: Choices) -> str | None:
        """Why `auto` leaves it out for this log, as a sentence: it cannot apply, or would cost too much."""
        return None

    @classmethod
    def is_declared(cls, context: Context) -> bool:
        """Whether the user's settings ask for it, so that `auto` fits it despite an obstacle."""
        return False

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> StoredPolicy | Fitted:
        raise NotImplementedError

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        """[B, M + 1] the chance of each option, and last of declining. Zero on padding."""
        raise NotImplementedError

    def save(self, store: Store) -> None:
        store.write_json(self.file, pydantic.TypeAdapter(type(self)).dump_python(self, mode="json"))

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        """It is also given `device`, and whether the folder is `trusted`."""
        return pydantic.TypeAdapter(cls).validate_python(store.read_json(cls.file))


def fit_family(family: type[Family], choices: Choices, context: Context, *, language: bool = False) -> Fitted:
    """Fits it, and hides the order of options from it if the log has none. `language` is its backbone."""
    made = family.fit(choices, context)
    fitted = made if isinstance(made, Fitted) else Fitted(made)
    if choices.ordered or not (language or family.sees_order):
        return fitted
    return replace(fitted, policy=Unordered(fitted.policy, LANGUAGE_ORDERS if language else 1))


def too_small(choices: Choices) -> str | None:
    """The obstacle of a family that learns its own shape, and holds people out to know when to stop."""
    if len(choices) >= FEWEST_SLATES and len(np.unique(choices.states.person)) >= FEWEST_PEOPLE:
        return None
    return f"It needs at least {FEWEST_SLATES} slates, from at least {FEWEST_PEOPLE} people."


def save_policy(policy: StoredPolicy, store: Store) -> None:
    policy.save(store)
    store.write_json(MANIFEST, {"format_version": FORMAT_VERSION, "kind": policy.kind})


def policy_kind(store: Store) -> str:
    kind = str(store.read_manifest(MANIFEST, FORMAT_VERSION).get("kind"))
    if kind not in BACKBONES and kind not in POLICIES:
        raise InputError(f"{store.location} holds a policy of the unknown kind '{kind}'. Upgrade GRAIL.")
    return kind


def load_policy(store: Store, device: str = "auto", *, trusted: bool = False) -> StoredPolicy:
    """Only a `trusted` policy may choose a server, or the arguments of vLLM."""
    kind = policy_kind(store)
    family = (BACKBONES if kind in BACKBONES else POLICIES)[kind]
    with store.decoding():
        check_weights(store / "weights")
        policy: StoredPolicy = as_stored(family.load(store, device=device, trusted=trusted), store)
    return policy


@dataclass(frozen=True, eq=False)
class OwnPolicy(Family):
    """A user's own object. Its answers are checked, and it is never stored: opening it would run its code."""

    policy: Any
    can_decline: bool

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Fitted:
        """Fits a copy of `context.settings`, the object, so that one fold cannot leak into another."""
        policy = context.settings
        if not hasattr(policy, "fit"):
            doubt = (
                f"{type(policy).__name__} has no fit. If it learned from these people, its scores flatter it."
            )
            return Fitted(cls(policy, choices.can_decline), warnings=[doubt])
        fitted = (policy := copy.deepcopy(policy)).fit(choices)
        return Fitted(cls(fitted if hasattr(fitted, "probabilities") else policy, choices.can_decline))

    @staticmethod
    def revision(policy: Policy) -> str:
        """A key for its stored scores. Code can change unseen, so this is new unless the object says."""
        stated = getattr(policy, "revision", None)
        key = uuid.uuid4() if stated is None else uuid.uuid5(uuid.NAMESPACE_OID, f"{type(policy)} {stated}")
        return key.hex

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        chances, allowed = self.policy.probabilities(states, slates), slates.allowed(self.can_decline)
        return checked(chances, allowed, type(self.policy).__name__)

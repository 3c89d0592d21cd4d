"""The default policy: a pool of the families that suit a log, weighted on slates that were held out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pydantic

from grail.core.errors import InputError
from grail.core.metrics import inner_splits, predict
from grail.core.progress import track
from grail.core.protocols import StoredPolicy
from grail.core.records import Choices, Slates, States
from grail.core.settings import Settings
from grail.core.store import Store
from grail.policies.notes import FitNotes
from grail.policies.pool import HeldOut, Mixture, Weighting, pooled_chances
from grail.policies.registry import (
    POLICIES,
    Context,
    Family,
    Fitted,
    TrainingRecord,
    fit_family,
    load_policy,
    save_policy,
)

POOL = "pool.json"


class AutoSettings(Settings):
    """[auto]. docs/reference/policies.md explains each."""

    members: tuple[str, ...] | None = pydantic.Field(None, min_length=1)  # unset: every `pooled` family
    also: tuple[str, ...] = ()

    @pydantic.field_validator("members", "also")
    @classmethod
    def _can_be_pooled(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if name not in (possible := _possible_members()):
                raise ValueError(f"'{name[:60]}' cannot be in the pool. Choose from: {', '.join(possible)}.")
        return names

    @property
    def names(self) -> list[str]:
        usual = (name for name, family in POLICIES.items() if family.pooled)
        return list(dict.fromkeys([*(self.members or usual), *self.also]))


@POLICIES.register("auto")
@dataclass(frozen=True, eq=False)
class AutoPolicy(Family):
    """A logarithmic pool. Each member is fitted to every slate, and again to each inner split for its weight.

    A member with no weight is kept, since what-ifs and explanations may use it, but is not asked to predict.
    """

    members: Mapping[str, StoredPolicy]
    weighting: Weighting
    can_decline: bool
    trainings: Mapping[str, TrainingRecord | None] = field(default_factory=dict)  # for refits; not stored
    Settings = AutoSettings
    sees_order = False  # a member that does is kept from it

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Fitted:
        if context.start:
            return Fitted(context.start.refitted(choices, context))
        obstacles = {
            name: None if POLICIES[name].is_declared(context) else POLICIES[name].obstacle(choices)
            for name in context.settings.names
        }
        left_out = {name: obstacle for name, obstacle in obstacles.items() if obstacle}
        if len(left_out) == len(obstacles):
            reasons = " ".join(f"{name}: {obstacle}" for name, obstacle in left_out.items())
            raise InputError(f"No member of auto suits this log. Name others under [auto]. {reasons}")
        if not (splits := inner_splits(choices, context.seed, forward=context.forward)):
            raise InputError("auto holds some slates out, and there is only one. Use a log with more.")
        fits, chances = {}, {}
        for name in track([name for name in obstacles if name not in left_out], "Fitting the pool"):
            own = replace(context.of_member(name), scratch=context.scratch and context.scratch / name)
            fits[name] = context.done.get(name) or fit_family(POLICIES[name], choices, own)
            chances[name] = _held_out_chances(name, fits[name], choices, splits, own)
        held = choices[np.concatenate([rows for _, rows in splits])]
        weighting = HeldOut(chances, held.allowed, held.chosen).weighting(
            [name for name in fits if POLICIES[name].random_utility], left_out
        )
        members, trainings = (
            {name: getattr(fits[name], part) for name in fits} for part in ("policy", "training")
        )
        auto = cls(members, weighting, choices.can_decline, trainings)
        return Fitted(
            auto,
            warnings=[text for name, one in fits.items() if auto.weights[name] for text in one.warnings],
            discriminator=next((one.discriminator for one in fits.values() if one.discriminator), None),
        )

    def refitted(self, choices: Choices, context: Context) -> Self:
        """The same pool, with the members that have a weight fitted again, and no others."""
        members = {
            name: _again(name, Fitted(member, self.trainings.get(name)), choices, context.of_member(name))
            for name, member in self.members.items()
            if self.weights[name]
        }
        return replace(self, members=members)

    @property
    def weights(self) -> dict[str, float]:
        return {name: self.weighting["members"][name]["weight"] for name in self.members}

    @property
    def utility_weights(self) -> dict[str, float]:
        """Of the random-utility members alone, in a mixture. Those with none are not listed."""
        weights = {name: self.weighting["members"][name]["utility_weight"] for name in self.members}
        return {name: weight / sum(weights.values()) for name, weight in weights.items() if weight}

    @property
    def left_out(self) -> dict[str, str]:
        """The families that did not suit the log, each with the reason."""
        return self.weighting["left_out"]

    def for_what_ifs(self) -> Mixture | None:
        """The members that obey signs and substitute sensibly, if there are any."""
        weights = self.utility_weights
        return Mixture({name: self.members[name] for name in weights}, weights) if weights else None

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        weights = {name: weight for name, weight in self.weights.items() if weight}
        chances = {name: self.members[name].probabilities(states, slates) for name in weights}
        return pooled_chances(chances, weights, slates.allowed(self.can_decline))

    def notes(self) -> FitNotes:
        return {"weighting": self.weighting}

    def save(self, store: Store) -> None:
        for name, member in self.members.items():
            save_policy(member, store / f"members/{name}")
        stored = {"members": list(self.members), "weighting": self.weighting, "can_decline": self.can_decline}
        store.write_json(POOL, stored)

    @classmethod
    def load(cls, store: Store, **options: Any) -> Self:
        stored = store.read_json(POOL)
        for name in stored["members"]:
            if name not in POLICIES:
                raise store.damaged(POOL, f"it names the unknown member '{str(name)[:60]}'")
        members = {name: load_policy(store / f"members/{name}", **options) for name in stored["members"]}
        auto = cls(members, stored["weighting"], stored["can_decline"])
        weights = np.array([*auto.weights.values(), *auto.utility_weights.values()], dtype=float)
        if not (weights.any() and np.isfinite(weights).all() and (weights >= 0).all()):
            raise store.damaged(POOL, "its weights are not numbers from 0 up")
        return auto


def _possible_members() -> list[str]:
    """A member needs no language model, and keeps nobody's rows."""
    return [
        name
        for name, family in POLICIES.items()
        if family.language_model in ("none", "optional") and not family.personal_data and name != "auto"
    ]


def _held_out_chances(
    name: str, whole: Fitted, choices: Choices, splits: list[tuple[np.ndarray, np.ndarray]], context: Context
) -> np.ndarray:
    if whole.held_out is not None:
        return whole.held_out
    return np.concatenate(
        [predict(_again(name, whole, choices[kept], context), choices[held]) for kept, held in splits]
    )


def _again(name: str, earlier: Fitted, choices: Choices, context: Context) -> StoredPolicy:
    """A member's fit to other slates, which keeps what its earlier fit chose."""
    again = replace(
        context, start=earlier.policy, start_training=earlier.training, scratch=None, errors=False
    )
    return fit_family(POLICIES[name], choices, again).policy

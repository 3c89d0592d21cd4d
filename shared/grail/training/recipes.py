"""A recipe, which is a policy's name and settings, and fitting the policy that it describes."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pydantic

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.protocols import Environment, Policy, StoredPolicy
from grail.core.randomness import derive_seed, generator
from grail.core.records import Choices
from grail.core.store import Store
from grail.lm.settings import Budget
from grail.policies.registry import POLICIES, Fitted, OwnPolicy, fit_family
from grail.policies.unordered import without_order
from grail.training.settings import SharedRecipe, TrainingContext, using_language_model

PROMPTED = using_language_model("prompted", "trained")  # they cannot do without a language model

if TYPE_CHECKING:
    from grail.training.pipeline import OpenTransport

    _WithTables = SharedRecipe
else:
    _tables = {name: (one.Settings, one.Settings()) for name, one in POLICIES.items() if one.Settings}
    _WithTables = pydantic.create_model("_WithTables", __base__=SharedRecipe, **_tables)


class Recipe(_WithTables):
    """Everything but the data and the seed that decides a policy.

    Beside the shared settings, it has a table for each family with `Settings` of its own, such as [knn].
    """

    @property
    def own(self) -> Policy | None:
        """The user's own policy object, if this is for one."""
        return self._own

    def with_own(self, policy: Any, name: str | None = None) -> Self:
        """This recipe, for a user's own policy object. By default it is called as its class is."""
        if isinstance(policy, type) or not callable(getattr(policy, "probabilities", None)):
            raise InputError(
                f"{policy!r} is not a policy. Give a policy's name, or an object (not its class) with a "
                "method probabilities(states, slates)."
            )
        if (name := name or type(policy).__name__) in POLICIES:
            raise InputError(f"'{name}' is one of GRAIL's policies. Give your own another name.")
        if self.model or self.rollouts:
            raise InputError(f"{name} is your own policy, so it has no use for model or rollouts.")
        recipe = self.model_copy(update={"policy": name})
        recipe._own = policy
        return recipe

    def own_revision(self) -> str:
        """What tells stored scores of the user's own object from those of its earlier forms."""
        return "" if self._own is None else OwnPolicy.revision(self._own)

    def fits_alike(self, other: "Recipe") -> bool:
        """Whether a pool with these settings would fit `other`'s family just as `other` does."""
        shared = {*SharedRecipe.model_fields, other.policy} - {"policy"}
        same = self.model_dump(include=shared) == other.model_dump(include=shared)
        return same and self.training.model_fields_set == other.training.model_fields_set

    def identity(self) -> dict[str, Any]:
        """The given values that decide the result. A run may resume with another number of processes."""
        given = self.model_dump(mode="json", exclude_unset=True, exclude={"training": {"processes"}})
        return {name: value for name, value in given.items() if value != {}}


def fit_policy(
    recipe: Recipe,
    choices: Choices,
    seed: int = 0,
    scratch: Store | None = None,
    environment: Environment | None = None,
    budget: Budget | None = None,
    open_transport: "OpenTransport | None" = None,
    *,
    forward: bool = False,
    start: Fitted | None = None,
    done: Mapping[str, Fitted] = {},
    errors: bool = True,
) -> Fitted:
    """With `scratch`, training leaves checkpoints there, and resumes from one that it finds.

    With an `environment`, the policy also trains on rollouts in it. A server is paid from `budget`.
    With `open_transport`, workers collect and reward for a network, and this process only updates it.
    With `forward`, a pool is weighted on the latest slates. What the earlier fit `start` chose may be kept.
    `done` holds fits that this call would otherwise make for the members of a pool.
    Without `errors`, a random-utility model can be scored, but has no covariance for intervals.
    A policy that is fitted to a log with no positions ignores the order of any slate.
    """
    if not len(choices):
        raise InputError("No slate was recorded for these people, so no model of choices can be fitted.")
    family = recipe.family
    context = TrainingContext(
        settings=(getattr(recipe, recipe.policy, None) or family.Settings())
        if family.Settings
        else recipe.own,
        seed=seed,
        embedding_model=recipe.embedding_model,
        scratch=scratch,
        budget=budget,
        prompted=recipe.model_settings() if family.language_model == "prompted" else None,
        prompt_tokens=recipe.language.prompt_tokens,
        start=start.policy if start else None,
        start_training=start.training if start else None,
        done=done,
        errors=errors,
        forward=forward,
        signs=recipe.signs,
        utility=recipe.utility,
        recipe=recipe,
        environment=environment,
        open_transport=open_transport,
    )
    choices = choices if choices.ordered else without_order(choices, seed)
    return fit_family(family, choices, context, language=bool(recipe.model))


def refit(
    recipe: Recipe,
    start: Fitted | None,
    choices: Choices,
    count: int,
    seed: int,
    environment: Environment | None,
) -> Iterator[tuple[StoredPolicy, Choices, Choices]]:
    """Fits to bootstrap samples of people, for the uncertainty of whatever the policy simulates.

    A sample holds people twice, so it keeps what the fit `start` chose on held-out people.
    Gives each policy, the slates that it learned from, and those of the people whom it left out.
    """
    people, person = np.unique(choices.states.person, return_inverse=True)
    for index in track(range(count), "Refitting to resampled people"):
        drawn = generator(seed, "refit", index).integers(len(people), size=len(people))
        times = np.bincount(drawn, minlength=len(people))[person]
        inside = choices[np.arange(len(choices)).repeat(times)]
        fitted = fit_policy(recipe, inside, derive_seed(seed, "refit", index), None, environment, start=start)
        yield fitted.policy, inside, choices[times == 0]

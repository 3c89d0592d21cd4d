"""From a recipe to a fitted policy."""

from dataclasses import replace

from grail.core.errors import InputError
from grail.core.protocols import Environment
from grail.core.records import Choices
from grail.core.store import Store
from grail.lm.settings import Budget
from grail.policies.baselines import (
    ItemSharesPolicy,
    MostFrequentPolicy,
    PositionBySizePolicy,
    PositionPolicy,
    UniformPolicy,
)
from grail.policies.logit import LogitPolicy
from grail.policies.neighbours import NeighbourPolicy
from grail.policies.trees import TreePolicy
from grail.policies.unordered import LANGUAGE_ORDERS, Unordered, without_order
from grail.training.networks import Fitted, fit_network
from grail.training.pipeline import OpenTransport
from grail.training.recipes import Recipe


def fit_policy(
    recipe: Recipe,
    choices: Choices,
    seed: int = 0,
    scratch: Store | None = None,
    environment: Environment | None = None,
    budget: Budget | None = None,
    open_transport: OpenTransport | None = None,
) -> Fitted:
    """With `scratch`, training leaves checkpoints there, and resumes from one that it finds.

    With an `environment`, the policy also trains on rollouts in it. A server is paid from `budget`.
    With `open_transport`, others collect and reward for a network, and this process only updates it.
    A policy that is fitted to a log with no positions ignores the order of any slate.
    """
    if not len(choices):
        raise InputError("No slate was recorded for these people, so no model of choices can be fitted.")
    if choices.ordered:
        return _fit(recipe, choices, seed, scratch, environment, budget, open_transport)
    choices = without_order(choices, seed)
    if recipe.policy in ("position", "position-by-size"):
        return Fitted(ItemSharesPolicy.fit(choices))
    fitted = _fit(recipe, choices, seed, scratch, environment, budget, open_transport)
    if recipe.model:
        return replace(fitted, policy=Unordered(fitted.policy, LANGUAGE_ORDERS))
    # The others see no text, and their encoding knows no positions.
    reads_text = recipe.policy in ("knn", "xgboost")
    return replace(fitted, policy=Unordered(fitted.policy, 1)) if reads_text else fitted


def _fit(
    recipe: Recipe,
    choices: Choices,
    seed: int,
    scratch: Store | None,
    environment: Environment | None,
    budget: Budget | None,
    open_transport: OpenTransport | None,
) -> Fitted:
    if recipe.policy == "uniform":
        return Fitted(UniformPolicy(choices.can_decline))
    if recipe.policy == "position":
        return Fitted(PositionPolicy.fit(choices))
    if recipe.policy == "logit":
        return Fitted(LogitPolicy.fit(choices, recipe.embedding_model))
    if recipe.policy == "most-frequent":
        return Fitted(MostFrequentPolicy.fit(choices))
    if recipe.policy == "position-by-size":
        return Fitted(PositionBySizePolicy.fit(choices))
    if recipe.policy == "knn":
        return Fitted(NeighbourPolicy.fit(choices, recipe.knn, recipe.embedding_model, seed))
    if recipe.policy == "xgboost":
        return Fitted(TreePolicy.fit(choices, recipe.xgboost, recipe.embedding_model, seed))
    if recipe.policy == "silicon":
        from grail.policies.silicon import SiliconPolicy  # slow to import

        model, tokens = recipe.model_settings(), recipe.language.prompt_tokens
        return Fitted(SiliconPolicy(model, choices.can_decline, tokens, seed, scratch, budget))
    if recipe.policy == "reasoning":
        from grail.training.reasoning.fitting import fit_reasoning  # slow to import

        return Fitted(*fit_reasoning(recipe.reasoning_plan(len(choices), seed), choices, scratch))
    return fit_network(recipe, choices, seed, scratch, environment, open_transport)

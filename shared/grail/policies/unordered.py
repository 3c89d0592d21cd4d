"""Fitting to a log with no positions, and answering so that the order of options changes nothing."""

from dataclasses import replace
from typing import Any

import numpy as np

from grail.core.protocols import Policy
from grail.core.randomness import derive_seed, generator
from grail.core.records import DECLINED, Choices, Slates, States
from grail.core.store import Store
from grail.features.prompts import situations

MARKER = "unordered.json"
LANGUAGE_ORDERS = 4  # each costs a prompt
CHEAP_ORDERS = 24


def without_order(choices: Choices, seed: int) -> Choices:
    """For training: no positions, and the options in a random order that owes nothing to their ids."""
    slates, took = choices.slates, choices.chosen != DECLINED
    picked = slates.item[took, choices.chosen[took]]
    # Items are told apart by when they were first chosen, which renaming them cannot change.
    first_chosen = np.full(len(choices.states.tables.items), len(picked))
    np.minimum.at(first_chosen, picked, np.arange(len(picked)))
    rank = np.where(slates.shown, first_chosen[slates.item], np.inf).argsort(axis=1, kind="stable")
    draws = np.where(slates.shown, generator(seed, "order").random(slates.item.shape), np.inf)
    order = np.take_along_axis(rank, draws.argsort(axis=1, kind="stable"), axis=1)
    return replace(
        choices,
        states=choices.states.without_positions(),
        slates=_arranged(slates, order, np.zeros_like(slates.position)),
        chosen=np.where(took, (order == choices.chosen[:, None]).argmax(axis=1), DECLINED),
    )


class Unordered:
    """A policy that reads text or positions, kept from seeing how a slate or a history was listed.

    Options are put in an order that follows from their text alone, and the answer is the mean over up to
    `orders` rotations of it, so that no option keeps the first place. Anything else is the policy's own.
    """

    def __init__(self, policy: Any, orders: int, *, numbered: bool = False) -> None:
        """`numbered` gives the options positions, for a policy that was fitted to some."""
        self.policy, self._orders, self._numbered = policy, orders, numbered
        self.kind = getattr(policy, "kind", "")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.policy, name)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        states, sizes, columns = states.without_positions(), slates.sizes, np.arange(slates.item.shape[1])
        position = (columns + 1) * slates.shown * self._numbered
        settled, counts = _by_text(states, slates), sizes.clip(1, self._orders)
        total = np.zeros((len(states), len(columns) + 1))
        for turn in range(counts.max(initial=0)):
            rows = np.flatnonzero(counts > turn)
            size, count = sizes[rows, None], counts[rows, None]
            rotated = np.where(columns < size, (columns + turn * size // count) % size.clip(min=1), columns)
            order = np.take_along_axis(settled[rows], rotated, axis=1)
            chances = self.policy.probabilities(states[rows], _arranged(slates[rows], order, position[rows]))
            total[rows[:, None], np.pad(order, ((0, 0), (0, 1)), constant_values=DECLINED)] += chances
        return total / counts[:, None]

    def save(self, store: Store) -> None:
        self.policy.save(store)
        store.write_json(MARKER, {"orders": self._orders})


def as_stored(policy: Any, store: Store) -> Any:
    """The policy that was opened from `store`, blind to order again if it was saved so."""
    if not store.exists(MARKER):
        return policy
    return Unordered(policy, int(np.clip(store.read_json(MARKER)["orders"], 1, LANGUAGE_ORDERS)))


def over_orders(policy: Policy) -> Policy:
    """Adapts a policy that was fitted to positions to a log that has none, by averaging over orders."""
    if hasattr(policy, "model"):  # a language model, which reads the order and no positions
        return Unordered(policy, LANGUAGE_ORDERS)
    return Unordered(policy, CHEAP_ORDERS, numbered=True)


def _arranged(slates: Slates, order: np.ndarray, position: np.ndarray) -> Slates:
    item, offer = (np.take_along_axis(values, order, axis=1) for values in (slates.item, slates.offer))
    return Slates(item, offer, position)


def _by_text(states: States, slates: Slates) -> np.ndarray:
    """[B, M] the columns, in an order that looks random, and differs with the person and the slate."""
    order = np.tile(np.arange(slates.item.shape[1]), (len(states), 1))
    for row, seen in enumerate(situations(states, slates, can_decline=False)):
        salt = derive_seed(0, *seen.viewer, *seen.history, *sorted(seen.options))
        ids = states.tables.items.index[slates.item[row, : len(seen.options)]]
        keys = [(derive_seed(salt, option), item) for option, item in zip(seen.options, ids, strict=True)]
        order[row, : len(keys)] = sorted(range(len(keys)), key=keys.__getitem__)
    return order

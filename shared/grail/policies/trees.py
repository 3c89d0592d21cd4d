"""Boosted trees that score each option against its rivals and the person's history, under a softmax."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xgboost
from pydantic import PositiveFloat, PositiveInt

from grail.core.boosters import impersonal, read_booster, write_booster
from grail.core.errors import InputError
from grail.core.metrics import OPTIONS_AT_ONCE, inner_splits, like_sized, predict
from grail.core.progress import track
from grail.core.randomness import generator
from grail.core.records import Choices, Slates, States, batches
from grail.core.settings import Settings
from grail.core.store import Store
from grail.features.encoder import Encoder, shared_encoder
from grail.policies.notes import FitNotes
from grail.policies.registry import POLICIES, Context, Family, Fitted, too_small
from grail.policies.rivals import Layout, Rivals
from grail.policies.signs import signs_of

FIXED = {"colsample_bynode": 0.3, "lambda": 100, "min_child_weight": 3, "max_bin": 64, "base_score": 0}
SMALL_GAIN = 1e-4  # in held-out log-loss, which is not worth more trees
MORE_ROUNDS = 1.15  # for the last fit, which has more slates than those that chose the number
MOST_CELLS = 100_000_000  # open choices times inputs, in one fit


class BoostingSettings(Settings):
    """[trees]. docs/reference/policies.md explains each."""

    depth: PositiveInt = 5
    learning_rate: PositiveFloat = 0.3
    rounds: PositiveInt = 400
    patience: PositiveInt = 15


@POLICIES.register("trees")
@dataclass(frozen=True, eq=False)
class BoostedTrees(Family):
    """A conditional logit whose utility is a sum of trees. Declared signs are monotone constraints."""

    rivals: Rivals
    booster: xgboost.Booster
    Settings = BoostingSettings
    sees_order, pooled = False, True

    @property
    def encoder(self) -> Encoder:
        return self.rivals.encoder

    @classmethod
    def obstacle(cls, choices: Choices) -> str | None:
        return too_small(choices)

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Fitted:
        """The inner splits grow in step, and choose the number of trees together."""
        encoder, held_out = context.encoder(choices), None
        if context.start:
            rounds = context.start.booster.num_boosted_rounds()
        else:
            rounds, held_out = _choose_rounds(choices, context, encoder)
        growth = Growth(choices, context, encoder)
        for _ in track(range(rounds), "Growing trees"):
            growth.step()
        booster = impersonal(growth.booster, growth.learned.inputs, growth.learned.person)
        warnings = [
            f"The trees learn from a random {growth.learned.count:,} of the {len(choices):,} slates, to "
            "bound their memory."
        ]
        is_sampled = growth.learned.count < len(choices)
        return Fitted(cls(growth.rivals, booster), warnings=warnings * is_sampled, held_out=held_out)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        allowed = slates.allowed(self.rivals.can_decline)
        scores = [
            self.booster.inplace_predict(
                self.rivals.inputs(states[rows], slates[rows]), predict_type="margin"
            )
            for rows in batches(len(states), OPTIONS_AT_ONCE // slates.item.shape[1] + 1)
        ]
        chances = np.zeros(allowed.shape)
        chances[allowed] = _softmax(np.concatenate([np.zeros(0), *scores]), allowed.sum(axis=1))
        return chances

    def notes(self) -> FitNotes:
        return {"chosen": {"rounds": self.booster.num_boosted_rounds()}}

    def save(self, store: Store) -> None:
        write_booster(store, "trees.json", self.booster)
        stored = {"encoding": self.encoder.encoding.model_dump(), "layout": self.rivals.layout.model_dump()}
        store.write_json("inputs.json", {**stored, "can_decline": self.rivals.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored = store.read_json("inputs.json")
        encoder = shared_encoder(stored["encoding"], store.location)
        rivals = Rivals(encoder, Layout.parse(stored["layout"], store.location), stored["can_decline"])
        return cls(rivals, read_booster(store, "trees.json"))


class Sample:
    """Slates as XGBoost takes them, with a row for each open choice. Too many are sampled."""

    def __init__(self, rivals: Rivals, choices: Choices, seed: int, like: "Sample | None" = None) -> None:
        width = len(rivals.constraints(choices.states, choices.slates))
        order = generator(seed, "trees").permutation(len(choices))
        fit = choices.allowed.sum(axis=1)[order].cumsum() * width <= MOST_CELLS
        choices = choices[np.sort(order[: max(fit.sum(), 1)])]
        pieces = like_sized(choices, OPTIONS_AT_ONCE)
        ordered = choices[np.concatenate(pieces)]
        self.count, self.sizes = len(ordered), ordered.allowed.sum(axis=1)
        self.chosen, self.person = ordered.one_hot[ordered.allowed], ordered.states.person.repeat(self.sizes)
        self.inputs, start = np.empty((len(self.chosen), width), np.float32), 0
        for rows in pieces:
            part = rivals.inputs(choices.states[rows], choices.slates[rows].trimmed())
            self.inputs[start : start + len(part)], start = part, start + len(part)
        self.matrix: xgboost.DMatrix = xgboost.QuantileDMatrix(
            self.inputs, max_bin=int(FIXED["max_bin"]), ref=like and like.matrix
        )

    def chances(self, booster: xgboost.Booster) -> np.ndarray:
        return _softmax(booster.predict(self.matrix, output_margin=True).astype(float), self.sizes)


class Growth:
    """A booster that gains a tree at each step, by Newton's method on the log-loss of each slate."""

    def __init__(
        self, choices: Choices, context: Context, encoder: Encoder, held: Choices | None = None
    ) -> None:
        signs = signs_of(choices.states.tables, context.signs)
        layout = Layout.fit(encoder, choices, {name: signs[name] for name in signs if name in context.signs})
        self.rivals, settings = Rivals(encoder, layout, choices.can_decline), context.settings
        self.learned = Sample(self.rivals, choices, context.seed)
        self.held = held and Sample(self.rivals, held, context.seed, self.learned)
        parameters: dict[str, Any] = FIXED | {"max_depth": settings.depth, "eta": settings.learning_rate}
        parameters["seed"] = context.seed % 2**31
        if layout.signs:
            parameters["monotone_constraints"] = self.rivals.constraints(choices.states, choices.slates)
        self.booster = xgboost.Booster(parameters, [one.matrix for one in (self.learned, self.held) if one])

    def step(self) -> None:
        chances, done = self.learned.chances(self.booster), self.booster.num_boosted_rounds()
        self.booster.boost(
            self.learned.matrix, done, grad=chances - self.learned.chosen, hess=chances * (1 - chances)
        )

    def held_out_losses(self) -> np.ndarray:
        assert self.held
        return np.asarray(-np.log(self.held.chances(self.booster)[self.held.chosen]))


def _choose_rounds(choices: Choices, context: Context, encoder: Encoder) -> tuple[int, np.ndarray]:
    """The number of trees, and the inner fits' chances for the slates that they held out."""
    splits, settings = inner_splits(choices, context.seed, forward=context.forward), context.settings
    if not splits:
        raise InputError("trees holds some slates out, and there is only one. Use a log with more.")
    growths = [Growth(choices[kept], context, encoder, choices[held]) for kept, held in splits]
    best, lowest = 1, np.inf
    for rounds in track(range(1, settings.rounds + 1), "Choosing the number of trees"):
        for growth in growths:
            growth.step()
        if (loss := np.concatenate([one.held_out_losses() for one in growths]).mean()) < lowest - SMALL_GAIN:
            best, lowest = rounds, loss
        elif rounds - best >= settings.patience:
            break
    held_out = [
        predict(BoostedTrees(growth.rivals, growth.booster[:best]), choices[held])
        for growth, (_, held) in zip(growths, splits, strict=True)
    ]
    return min(round(best * MORE_ROUNDS), settings.rounds), np.concatenate(held_out)


def _softmax(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Within each run of `sizes` scores."""
    starts = sizes.cumsum() - sizes
    weights = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(sizes))
    return np.asarray(weights / np.add.reduceat(weights, starts).repeat(sizes))

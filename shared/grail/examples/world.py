"""A synthetic log whose true choice probabilities and outcomes are known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import norm

from grail.core.randomness import generator, sample
from grail.core.records import ABSENT, History, Scale, Slates, States, Tables

# How watching moves opinion.
PERSISTENCE = 0.7  # of an opinion's distance from the middle of the scale
EFFECT = 0.2  # of watching only items "for", against watching only items "against"
NOISE = 0.06
HIDDEN_PUSH = 0.045  # of one standard deviation of the hidden cause, on the outcome

SLATE_SIZE = 4
ARM_FACTORS = {"balanced": 1.0, "leans_for": 1.5, "leans_against": 1 / 1.5}

TOPICS = ("housing", "schools", "transport", "energy")
CHANNELS = ("north", "south", "east")
STANCES = ("for", "against")
COPIES = 2  # items with each topic, channel and stance
POSITION_PULL = np.array([0.9, 0.4, 0.1, 0.0])
INTEREST_PULL, AGREEMENT_PULL, CHANNEL_PULL = 1.5, 1.6, 1.3
HIDDEN_PULL = 0.26  # of one standard deviation of the hidden cause, on the leaning that guides choices
SCALE = Scale(name="support for a new levy", min=0, max=1, low="firmly against", high="firmly for")


@dataclass(frozen=True)
class Confounding:
    """The share of otherwise unexplained variance that the hidden cause explains (partial R²)."""

    watching: float  # of the share of items "for", given outcome_pre
    outcome: float  # of outcome_post, given outcome_pre and that share

    @property
    def strength(self) -> float:
        """A cause this strong on both sides is at least as strong as the planted one."""
        return max(self.watching, self.outcome)


class TruePolicy:
    """How the world's people choose: by position, by topic and stance, and by the channel last watched."""

    def __init__(self, *, uses_history: bool = True) -> None:
        self.uses_history = uses_history

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        people, items = states.tables.people.iloc[states.person], states.tables.items
        topic, channel, stance = (items[name].to_numpy() for name in ("topic", "channel", "stance"))
        leaning = people["outcome_pre"].to_numpy()[:, None] - 0.5
        utility = POSITION_PULL[np.clip(slates.position, 1, len(POSITION_PULL)) - 1]
        utility += INTEREST_PULL * (topic[slates.item] == people["interest"].to_numpy()[:, None])
        utility += AGREEMENT_PULL * leaning * np.where(stance[slates.item] == "for", 1, -1)
        if self.uses_history:
            current = states.history.current_item[:, None]
            utility += CHANNEL_PULL * ((channel[slates.item] == channel[current]) & (current != ABSENT))
        chances = softmax(np.where(slates.shown, utility, -np.inf), axis=1)
        return np.column_stack([chances, np.zeros(len(states))])


class TiltedRecommender:
    """Draws items without replacement, and shows them in the order drawn.

    An item "for" has `factor` times the weight of any other. The factor is one number, or one for each state.
    """

    def __init__(self, factor: float | np.ndarray = 1.0) -> None:
        self.factor = factor

    def draw(self, states: States, draws: np.random.Generator) -> Slates:
        weights = self._weights(states)
        # Exponential clocks ring in the order of weighted draws without replacement.
        item = (draws.exponential(size=weights.shape) / weights).argsort(axis=1)[:, :SLATE_SIZE]
        position = np.broadcast_to(np.arange(1, SLATE_SIZE + 1), item.shape)
        return Slates(item, np.full_like(item, ABSENT), position)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        """[B] the chance of showing each slate, in its order."""
        weights = self._weights(states)
        drawn = np.take_along_axis(weights, slates.item, axis=1)
        left = weights.sum(axis=1, keepdims=True) - drawn.cumsum(axis=1) + drawn
        return (drawn / left).prod(axis=1)

    def _weights(self, states: States) -> np.ndarray:
        stance = states.tables.items["stance"]
        return np.where(stance.to_numpy() == "for", np.broadcast_to(self.factor, len(states))[:, None], 1.0)


@dataclass(frozen=True)
class World:
    events: pd.DataFrame
    people: pd.DataFrame
    items: pd.DataFrame
    description: dict[str, Any]
    truth: pd.DataFrame  # the true probability of each row of `events`
    confounding: Confounding | None = None  # how strong the hidden cause is, where there is one

    @property
    def data(self) -> dict[str, Any]:
        """The tables, as every function of `grail.api` takes them."""
        return {name: getattr(self, name) for name in ("events", "people", "items", "description")}


def example_world(
    seed: int = 0, people: int = 800, steps: int = 6, *, randomised: bool = True, confounded: bool = False
) -> World:
    """People choose from `steps` slates, between two measurements of their opinion.

    Unless `randomised`, there are no arms and everyone gets the balanced recommender. If `confounded`,
    watching has no effect, and a trait that the log lacks moves both what people choose and their outcome.
    """
    draws = generator(seed, "world")
    tables = Tables(_people(draws, seed, people), _items(), pd.DataFrame(), SCALE)
    arms = pd.Series(draws.permutation(np.resize(list(ARM_FACTORS), people)))
    hidden = draws.normal(size=people) * confounded
    recommender = TiltedRecommender(arms.map(ARM_FACTORS).to_numpy() if randomised else 1.0)
    events, states = _watch(tables, recommender, hidden, steps, draws)
    outcome = draw_outcome(states, 0.0 if confounded else EFFECT, hidden, draws)
    surveyed = tables.people.reset_index().assign(outcome_post=outcome)
    description = {"name": "Example world", "synthetic": True, "outcome": SCALE.model_dump()}
    return World(
        events=events.drop(columns="probability"),
        people=surveyed.assign(arm=arms) if randomised else surveyed,
        items=tables.items.reset_index(),
        description=description | ({"design": {"randomised_within": []}} if randomised else {}),
        truth=events.drop(columns=["chosen", "propensity"]),
        confounding=measure_confounding(states, outcome, hidden) if confounded else None,
    )


def true_trajectories(
    tables: Tables, factor: float, steps: int = 6, replicates: int = 1, seed: int = 0
) -> States:
    """What a world's people, with no hidden cause, go on to watch under `TiltedRecommender(factor)`."""
    draws = generator(seed, "true trajectories")
    person = np.tile(np.arange(len(tables.people)), replicates)
    states = States(tables, person, History.empty(len(person)))
    for _ in range(steps):
        slates = TiltedRecommender(factor).draw(states, draws)
        chances = TruePolicy().probabilities(states, slates)
        states = states.after(slates, sample(chances, draws.random(len(states))))
    return states


def share_for(states: States) -> np.ndarray:
    """[B] the share of the items watched that are "for". A half for a person who watched nothing."""
    watched = states.history.item != ABSENT
    sides = np.where(states.tables.items["stance"].to_numpy() == "for", 0.5, -0.5)
    return 0.5 + (sides[states.history.item] * watched).sum(axis=1) / np.maximum(watched.sum(axis=1), 1)


def true_outcome(states: States, effect: float = EFFECT) -> np.ndarray:
    """[B] the expected `outcome_post` after these trajectories, in a world with no hidden cause."""
    centre = _centre(states, effect)
    return _mean_excess(centre) - _mean_excess(centre - 1)


def draw_outcome(states: States, effect: float, hidden: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    unclipped = _centre(states, effect) + HIDDEN_PUSH * hidden + draws.normal(0, NOISE, len(states))
    return unclipped.clip(0, 1).round(3)


def measure_confounding(states: States, outcome: np.ndarray, hidden: np.ndarray) -> Confounding:
    columns = {"hidden": hidden, "pre": _before(states), "share": share_for(states), "post": outcome}
    table = pd.DataFrame(columns)
    return Confounding(_partial_r2(table.drop(columns="post")), _partial_r2(table))


def _before(states: States) -> np.ndarray:
    return np.asarray(states.tables.people["outcome_pre"])[states.person]


def _centre(states: States, effect: float) -> np.ndarray:
    return 0.5 + PERSISTENCE * (_before(states) - 0.5) + effect * (share_for(states) - 0.5)


def _mean_excess(centre: np.ndarray) -> np.ndarray:
    """The mean of max(0, centre + noise)."""
    return centre * norm.cdf(centre / NOISE) + NOISE * norm.pdf(centre / NOISE)


def _partial_r2(table: pd.DataFrame) -> float:
    """Between the first column and the last, given the others."""
    precision = np.linalg.pinv(table.cov().fillna(0).to_numpy())
    return float(precision[0, -1] ** 2 / (precision[0, 0] * precision[-1, -1]))


def _watch(
    tables: Tables, recommender: TiltedRecommender, hidden: np.ndarray, steps: int, draws: np.random.Generator
) -> tuple[pd.DataFrame, States]:
    """The events, and everyone's state after the last of them."""
    swayed = tables.people.assign(outcome_pre=tables.people["outcome_pre"] + HIDDEN_PULL * hidden)
    count = len(swayed)
    states = States(replace(tables, people=swayed), np.arange(count), History.empty(count))
    rows = []
    for step in range(1, steps + 1):
        slates = recommender.draw(states, draws)
        chances = TruePolicy().probabilities(states, slates)
        chosen = sample(chances, draws.random(count))
        shown = {
            "person_id": tables.people.index.repeat(len(POSITION_PULL)),
            "session": "1",
            "step": step,
            "position": slates.position.ravel(),
            "item_id": tables.items.index[slates.item.ravel()],
            "chosen": (slates.position == chosen[:, None] + 1).ravel().astype(int),
            "propensity": recommender.probabilities(states, slates).repeat(len(POSITION_PULL)),
            "probability": chances[:, :-1].ravel(),
        }
        rows.append(pd.DataFrame(shown))
        states = states.after(slates, chosen)
    events = pd.concat(rows).sort_values(["person_id", "step", "position"], ignore_index=True)
    return events, replace(states, tables=tables)


def _people(draws: np.random.Generator, seed: int, count: int) -> pd.DataFrame:
    # The seed is in the id, because another seed's people are other people.
    ids = pd.Index([f"w{seed}-{number:05d}" for number in range(count)], name="person_id")
    attributes = {
        "age": draws.integers(18, 80, count).astype(float),
        "interest": draws.choice(TOPICS, count),
        "outcome_pre": draws.beta(2.5, 2.5, count).round(3),
    }
    return pd.DataFrame(attributes, index=ids)


def _items() -> pd.DataFrame:
    kinds = pd.MultiIndex.from_product(
        [TOPICS, STANCES, CHANNELS, range(COPIES)], names=["topic", "stance", "channel", "copy"]
    )
    items = kinds.to_frame(index=False).drop(columns="copy")
    part = (items.groupby(["topic", "stance"]).cumcount() + 1).astype("str")
    items.insert(
        0, "title", "The case " + items["stance"] + " a levy for " + items["topic"] + ", part " + part
    )
    return items.set_axis(pd.Index([f"v{number:02d}" for number in range(len(items))], name="item_id"))

"""A synthetic log whose true choice probabilities are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from grail.core.randomness import generator, sample
from grail.core.records import ABSENT, History, Scale, Slates, States, Tables

TOPICS = ("housing", "schools", "transport", "energy")
CHANNELS = ("north", "south", "east")
STANCES = ("for", "against")
COPIES = 2  # items with each topic, channel and stance
POSITION_PULL = np.array([0.9, 0.4, 0.1, 0.0])
INTEREST_PULL, AGREEMENT_PULL, CHANNEL_PULL = 1.5, 1.6, 1.3
SCALE = Scale(name="support for a new levy", min=0, max=1, low="firmly against", high="firmly for")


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


@dataclass(frozen=True)
class World:
    events: pd.DataFrame
    people: pd.DataFrame
    items: pd.DataFrame
    description: dict[str, Any]
    truth: pd.DataFrame  # the true probability of each row of `events`

    @property
    def data(self) -> dict[str, Any]:
        """As every function of `grail.api` takes it."""
        return {name: getattr(self, name) for name in ("events", "people", "items", "description")}


def example_world(seed: int = 0, people: int = 800, steps: int = 6) -> World:
    draws = generator(seed, "world")
    tables = Tables(_people(draws, seed, people), _items(), pd.DataFrame(), SCALE)
    states = States(tables, np.arange(people), History.empty(people))
    rows = []
    for step in range(1, steps + 1):
        slates = _slates(draws, people, len(tables.items))
        chances = TruePolicy().probabilities(states, slates)
        chosen = sample(chances, draws.random(people))
        shown = {
            "person_id": tables.people.index.repeat(len(POSITION_PULL)),
            "session": "1",
            "step": step,
            "position": slates.position.ravel(),
            "item_id": tables.items.index[slates.item.ravel()],
            "chosen": (slates.position == chosen[:, None] + 1).ravel().astype(int),
            "probability": chances[:, :-1].ravel(),
        }
        rows.append(pd.DataFrame(shown))
        states = states.after(slates, chosen)
    events = pd.concat(rows).sort_values(["person_id", "step", "position"], ignore_index=True)
    return World(
        events=events.drop(columns="probability"),
        people=tables.people.reset_index(),
        items=tables.items.reset_index(),
        description={"name": "Example world", "synthetic": True, "outcome": SCALE.model_dump()},
        truth=events.drop(columns="chosen"),
    )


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


def _slates(draws: np.random.Generator, count: int, catalogue: int) -> Slates:
    item = draws.random((count, catalogue)).argsort(axis=1)[:, : len(POSITION_PULL)]
    position = np.broadcast_to(np.arange(1, len(POSITION_PULL) + 1), item.shape)
    return Slates(item, np.full_like(item, ABSENT), position)

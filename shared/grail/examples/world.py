"""A synthetic log whose true choice probabilities and outcomes are known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from grail.core.randomness import generator, sample
from grail.core.records import ABSENT, History, Scale, Slates, States, Tables
from grail.examples.opinions import EFFECT, Confounding, draw_outcome, measure_confounding
from grail.examples.recommender import ARM_FACTORS, TiltedRecommender

TOPICS = ("housing", "schools", "transport", "energy")
CHANNELS = ("north", "south", "east")
STANCES = ("for", "against")
COPIES = 2  # items with each topic, channel and stance
POSITION_PULL = np.array([0.9, 0.4, 0.1, 0.0])
INTEREST_PULL, AGREEMENT_PULL, CHANNEL_PULL = 1.5, 1.6, 1.3
HIDDEN_PULL = 0.26  # of one standard deviation of the hidden cause, on the leaning that guides choices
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
    confounding: Confounding | None = None  # how strong the hidden cause is, where there is one

    @property
    def data(self) -> dict[str, Any]:
        """As every function of `grail.api` takes it."""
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

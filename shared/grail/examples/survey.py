"""A synthetic survey about a town's buses, whose true answer probabilities are known.

Two hidden attitudes, which the traits partly explain, correlate the answers. One is framed at random.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tomli_w
from scipy.special import expit, ndtri, softmax

from grail.core.randomness import id_keys, sample, uniform
from grail.logs.tables import csv_bytes

TRAITS = {
    "age": tuple(range(18, 80)),
    "area": ("centre", "suburb", "village"),
    "owns_car": ("yes", "yes", "no"),
    "income": ("low", "middle", "high"),
}
FRAMES = ("fee", "tax")
FRAMED, FRAME_PULL = "levy", 0.9  # the log-odds of more support, where the levy is called a fee
DO_NOT_KNOW = "Do not know"
AGREEMENT = "Strongly disagree|Disagree|Neither agree nor disagree|Agree|Strongly agree"
FREQUENCY = "Never|Rarely|Sometimes|Often|Always"
OPENING = pd.Timestamp("2024-05-06 09:00")


@dataclass(frozen=True)
class Item:
    """A question, and how the attitudes move its answers: liking for public transport, and trust."""

    text: str
    options: str
    loadings: Any  # a pair for an ordered question, and a pair for each option of a nominal one
    unsure: float = 0  # the share of "Do not know", at average trust

    @property
    def labels(self) -> list[str]:
        return [*self.options.split("|"), *[DO_NOT_KNOW] * (self.unsure > 0)]

    def chances(self, attitudes: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """[people, options] by an ordered or a multinomial logit."""
        utility = attitudes @ np.transpose(self.loadings)
        if utility.ndim == 2:
            return softmax(utility, axis=1)
        points = len(self.options.split("|"))
        cuts = np.linspace(-4.5, 4.5, points + 1)[1:-1]
        chances = np.diff(expit(cuts - (utility + pull)[:, None]), prepend=0, append=1)
        if not self.unsure:
            return chances
        unsure = expit(np.log(self.unsure) - 0.6 * attitudes[:, 1:])
        return np.hstack([chances * (1 - unsure), unsure])


ITEMS = {
    "bus_use": Item("How often do you take the bus?", FREQUENCY, (1.8, 0)),
    "main_mode": Item(
        "How do you make most of your journeys?",
        "Car|Bus|Bicycle|On foot",
        ((-1.4, 0), (1.2, 0.3), (0.6, -0.5), (0, 0)),
    ),
    "bus_lanes": Item("The town needs more bus lanes. Do you agree?", AGREEMENT, (2.0, 0.3)),
    "parking": Item("Parking in the centre should be free. Do you agree?", AGREEMENT, (-1.7, 0)),
    "car_free": Item("Should the high street be closed to cars?", "No|Yes", (1.6, 0.4), unsure=0.08),
    "council_trust": Item(
        "From 0 to 10, how far do you trust the council?", "0|1|2|3|4|5|6|7|8|9|10", (0, 2.0)
    ),
    "well_spent": Item("The council spends its money well. Do you agree?", AGREEMENT, (0.2, 1.8), unsure=0.1),
    "listens": Item("Does the council listen to people like you?", "No|Yes", (0, 1.7)),
    "voted": Item("Did you vote in the last local election?", "No|Yes", (0.3, 1.0)),
    "priority": Item(
        "What should the council spend more on first?",
        "Roads|Buses|Parks|Nothing",
        ((-1.1, 0.2), (1.3, 0.3), (0.3, 0.5), (-0.3, -1.2)),
    ),
    "levy": Item(
        "A {frame} of 5 euros a month on each household would pay for more buses. From 1, firmly against, "
        "to 7, firmly for, where do you stand?",
        "1|2|3|4|5|6|7",
        (1.4, 1.1),
    ),
    "would_pay": Item("Would you pay a higher fare for a bus every ten minutes?", "No|Yes", (1.1, 0.8)),
}


@dataclass(frozen=True, eq=False)
class Survey:
    answers: pd.DataFrame  # long, with the condition `frame`
    questions: pd.DataFrame
    people: pd.DataFrame
    truth: pd.DataFrame  # person_id, question, answer, and its true probability given the hidden attitudes
    effect: float  # of "fee" against "tax" on the mean answer to `levy`, among these people

    @property
    def data(self) -> dict[str, Any]:
        """The tables, as every function of `grail.api` takes them."""
        description = {"name": "Example survey", "synthetic": True}
        return {name: getattr(self, name) for name in ("answers", "questions", "people")} | {
            "description": description
        }

    def files(self, *, blank: bool = False) -> dict[str, bytes]:
        """The survey as a data set with its truth or, if `blank`, as people who are yet to answer."""
        tables = {"answers": self.answers, "questions": self.questions, "people": self.people}
        tables |= {"answers": self.answers.assign(answer=None)} if blank else {"truth": self.truth}
        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        return files | {"dataset.toml": tomli_w.dumps(self.data["description"]).encode()}

    def export(self, count: int) -> bytes:
        """The first people's answers as Qualtrics would export them: wide, under three rows of headings.

        People are drawn independently, so the first are a random part of all.
        """
        people = self.people.head(count).set_index("person_id")
        wide = self.answers.pivot(index="person_id", columns="question", values="answer").loc[people.index]
        frames = self.answers.groupby("person_id")["frame"].first()
        own = {
            "StartDate": OPENING + pd.to_timedelta(7 * np.arange(len(people)), unit="min"),
            "Duration (in seconds)": 180 + id_keys(people.index) % 240,
            "Finished": True,
            "ResponseId": [f"R_{key:016x}" for key in id_keys(people.index)],
        }
        table = pd.DataFrame(own, people.index).join(
            [people, frames.reindex(people.index), wide[list(ITEMS)]]
        )
        table = table.reset_index()[[*own, "person_id", *people, "frame", *ITEMS]].astype("str")
        wording = [ITEMS[name].text if name in ITEMS else name for name in table]
        headings = pd.DataFrame(
            [wording, [json.dumps({"ImportId": name}) for name in table]], columns=table.columns
        )
        return csv_bytes(pd.concat([headings, table]))


def example_survey(seed: int = 0, people: int = 1000, *, prefix: str = "s") -> Survey:
    """Each person answers every question once. Another `seed` or `prefix` gives other people and ids."""
    ids = pd.Index([f"{prefix}{seed}-{number:05d}" for number in range(people)], name="person_id")

    def draws(purpose: str) -> np.ndarray:
        return uniform(seed, f"survey {purpose}", id_keys(ids))

    def drawn(purpose: str, levels: tuple[object, ...]) -> np.ndarray:
        return np.array(levels)[(draws(purpose) * len(levels)).astype(int)]

    traits = pd.DataFrame({name: drawn(name, levels) for name, levels in TRAITS.items()})
    frame = drawn("frame", FRAMES)
    liking = 0.5 * (traits["area"] == "centre") - 0.5 * (traits["area"] == "village")
    liking += 0.6 - 0.9 * (traits["owns_car"] == "yes")
    trust = (traits["age"] - 48) / 45 + 0.4 * (traits["income"] == "high") - 0.4 * (traits["income"] == "low")
    own = np.column_stack([ndtri(draws("liking")), ndtri(draws("trust"))]) @ np.array([[0.8, 0.2], [0, 0.8]])
    attitudes = np.column_stack([liking, trust]) + own
    answers, truth = [], []
    for name, item in ITEMS.items():
        labels = np.array(item.labels)
        chances = item.chances(attitudes, FRAME_PULL * (name == FRAMED) * ((frame == "fee") - 0.5))
        given = labels[sample(chances, draws(f"answer {name}"))]
        answers.append(pd.DataFrame({"person_id": ids, "question": name, "answer": given, "frame": frame}))
        each = {"person_id": ids.repeat(len(labels)), "question": name, "answer": np.tile(labels, people)}
        truth.append(pd.DataFrame(each | {"probability": chances.ravel()}))
    fee, tax = (ITEMS[FRAMED].chances(attitudes, np.full(people, side * FRAME_PULL)) for side in (0.5, -0.5))
    questions = [(name, item.text, "|".join(item.labels)) for name, item in ITEMS.items()]
    return Survey(
        answers=pd.concat(answers).sort_values("person_id", kind="stable", ignore_index=True),
        questions=pd.DataFrame(questions, columns=["question", "text", "options"]),
        people=traits.set_axis(ids).reset_index(),
        truth=pd.concat(truth).sort_values("person_id", kind="stable", ignore_index=True),
        effect=float((fee - tax).mean(axis=0) @ np.array(ITEMS[FRAMED].labels, dtype=float)),
    )

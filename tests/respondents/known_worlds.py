"""Small tables of answers whose true chances are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from grail.core.answers import Answers, Question

MOVE = Question("move", ("cooperate", "defect"))
GIFT = Question("gift", tuple("01234"), (0.0, 1.0, 2.0, 3.0, 4.0))


def gifts(people=300, seed=0):
    """Four gifts each. People differ in how much they give, and give one more to a friend."""
    random = np.random.default_rng(seed)
    ids = pd.Index([f"p{seed}-{number:04d}" for number in range(people)], name="person_id")
    traits = pd.DataFrame(
        {"country": random.choice(["north", "south"], people), "age": random.normal(40, 9, people)}, ids
    )
    table = pd.DataFrame(
        {"person_id": ids.repeat(4), "question": "gift", "step": np.tile([1, 2, 3, 4], people)}
    )
    table["partner"] = random.choice(["friend", "stranger"], len(table))
    usual = random.normal(1.1, 0.7, people) + 0.8 * (traits["country"] == "north").to_numpy()
    gift = usual.repeat(4) + (table["partner"] == "friend") + random.normal(0, 0.4, len(table))
    return Answers.of(table.assign(answer=gift.round().clip(0, 4).astype(int)), [GIFT], traits)


def dilemmas(payoffs, pairs=40, rounds=5, seed=0):
    """Pairs who open by the ratio of gain to risk, and then mostly copy each other. Also the true chances."""
    random, rows = np.random.default_rng(seed), []
    for label, (reward, temptation, punishment) in enumerate(payoffs, 1):
        pull = np.log((reward - punishment) / (temptation - reward))
        for pair in range(pairs):
            chances, group = np.full(2, expit(pull)), f"g{seed}-{label}-{pair}"
            for turn in range(1, rounds + 1):
                moves = random.random(2) < chances
                for seat in (0, 1):
                    answer = MOVE.options[not moves[seat]]
                    stakes = float(label + 100 * seed), reward, temptation, punishment
                    rows.append((f"{group}{'ab'[seat]}", group, turn, answer, *stakes, chances[seat]))
                chances = expit(0.5 * pull + 2.5 * (moves[::-1] - 0.5))
    columns = [
        "person_id",
        "group",
        "round",
        "answer",
        "treatment",
        "reward",
        "temptation",
        "punishment",
        "truth",
    ]
    table = pd.DataFrame(rows, columns=columns).assign(question="move")
    answers = Answers.of(table.drop(columns="truth"), [MOVE])
    return answers, answers.keys().merge(table)["truth"].to_numpy()


def log_loss(respondent, answers, seen=None):
    chances = respondent.probabilities(answers if seen is None else seen, answers.known)
    return -np.log(chances[np.arange(len(chances)), answers.option[answers.known]]).mean()

"""A made-up repeated prisoner's dilemma, whose players follow known strategies."""

import numpy as np
import pandas as pd
from scipy.special import expit

from grail.core.answers import Answers, Question

MOVE = Question("move", ("cooperate", "defect"))
STRATEGIES = ("tit for tat", "grim trigger", "win-stay, lose-shift", "always defect")
TEMPTATIONS = (1.1, 1.4, 1.7, 2.0, 2.3, 2.6)
SLIP = 0.03  # the chance of the move that was not meant


def repeated_game(seed, pairs, rounds=15):
    """The greater the temptation, the more players always defect. The rest share the other strategies."""
    random = np.random.default_rng(seed)
    temptation = np.resize(TEMPTATIONS, pairs)[:, None]
    hostile = random.random((pairs, 2)) < expit(2.5 * (temptation - 2.3))
    strategy = np.where(hostile, 3, random.integers(3, size=(pairs, 2)))
    defects, wronged, moves = np.zeros((pairs, 2), bool), np.zeros((pairs, 2), bool), []
    for _ in range(rounds):
        theirs = defects[:, ::-1]
        wronged |= theirs
        meant = np.choose(strategy, [theirs, wronged, defects != theirs, True])
        moves.append(defects := meant ^ (random.random((pairs, 2)) < SLIP))
    round_, pair, seat = np.indices((rounds, pairs, 2)).reshape(3, -1)
    table = {
        "person_id": [f"{one}-{place}" for one, place in zip(pair, seat, strict=True)],
        "group": pair.astype(str),
        "round": round_ + 1.0,
        "question": MOVE.name,
        "answer": np.array(MOVE.options)[np.ravel(moves).astype(int)],
        "temptation": temptation[pair, 0],
    }
    return Answers.of(pd.DataFrame(table), [MOVE], name="repeated game")

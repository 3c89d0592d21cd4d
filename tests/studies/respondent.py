"""A respondent whose answers are a known function of what it reads."""

import re

import numpy as np
import pandas as pd

from grail.core.randomness import generator
from grail.studies.play import Game, GameJob, Participant
from grail.studies.prompting import ModelSimulator
from tests.lm.doubles import Scripted

GAP, FRAMING, YEAR, POOL, FRAMING_BY_YEAR = 1.0, 0.8, 0.4, -0.3, 0.2


def respondent(mean):
    """Puts 0.9 of its probability on the two whole numbers around `mean(prompt)`."""
    last = {}

    def weigh(prompt, answer):
        if prompt not in last:
            last.clear()
            last[prompt] = mean(prompt)
        return 0.9 * max(1 - abs(int(answer) - last[prompt]), 0)

    return Scripted(weigh)


def partisan(prompt):
    """Each person, known by their income, has a generosity and tastes of their own, which average zero."""
    person = int(re.search(r"(?:Answer:|is) \$(\d+)", prompt)[1])
    own = generator(0, person // 2).uniform(-1, 1, 4) * (-1) ** person
    me, *_, partner = re.findall("(?i)Democrat|Republican", prompt)
    framing, year = "Here is $10" in prompt, "Answer: 2019" in prompt
    gap = GAP + own[1] + (FRAMING + own[2] / 2) * framing + (YEAR + own[3] / 2) * year
    gap += FRAMING_BY_YEAR * framing * year + POOL * (person >= 1000)
    given = 3 + 1.5 * own[0] + 0.5 * (me == "Democrat") + gap * (me.lower() == partner.lower())
    return 10 - given if prompt.endswith("I keep $") else given


def people(count, first=0):
    """In pairs of one party, whose tastes cancel."""
    numbers = np.arange(first, first + count)
    party = np.where(numbers // 2 % 2, "Republican", "Democrat")
    return pd.DataFrame({"person_id": numbers, "income": [f"${n}" for n in numbers], "party": party})


def play(model, design, *pools):
    seated = {
        f"pool {number}": [
            Participant(str(row.person_id), str(row.person_id), {"income": row.income, "party": row.party})
            for row in pool.itertuples()
        ]
        for number, pool in enumerate(pools)
    }
    job = GameJob(ModelSimulator(model), Game(design, seated))
    return job.finish(map(job.run, job.plan()))

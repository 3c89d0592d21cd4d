"""A stand-in pool: 944 respondents to the 1996 American National Election Study, from statsmodels."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.datasets import anes96

from grail.core.randomness import generator

NAME = "anes96 (stand-in)"
PARTIES = ["Democrat"] * 3 + ["Independent"] + ["Republican"] * 3  # leaners count with their party
SCHOOL = ["Grades 1 to 8", "Some high school", "High school"]
EDUCATION = [*SCHOOL, "Some college", "College degree", "Master's degree", "PhD"]
INCOME_THOUSANDS = [0, 3, 5, 7, *range(9, 16), 17, 20, 22, *range(25, 51, 5), 60, 75, 90, 105]


def stand_in_pool(party_counts: Mapping[Any, int] | None, seed: int) -> pd.DataFrame:
    """Everyone, or draws with replacement up to the counts. `source_id` names the respondent."""
    data = anes96.load_pandas().data.astype(int)
    edges = itertools.pairwise(INCOME_THOUSANDS)
    incomes = [*(f"${low * 1000:,} - ${high * 1000 - 1:,}" for low, high in edges), "$105,000 or more"]
    people = pd.DataFrame(
        {
            "source_id": [f"anes96-{row:03d}" for row in data.index],
            "age": data["age"].astype("str"),
            "education": np.take(EDUCATION, data["educ"] - 1),
            "income": np.take(incomes, data["income"] - 1),
            "party": np.take(PARTIES, data["PID"]),
        }
    )
    if party_counts:
        people = pd.concat(
            people[people["party"] == party].sample(
                count, replace=True, random_state=generator(seed, "pool", party)
            )
            for party, count in party_counts.items()
        )
    return people.assign(person_id=[f"stand-in-{number:04d}" for number in range(len(people))])

"""Populations whose true answers are known, with a biased simulation of everyone and a real part of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from grail.logs.audit import Audit
from grail.validation.pairing import read_pair
from grail.validation.results import estimates_table, validation


@dataclass(frozen=True)
class World:
    people: pd.DataFrame
    simulated: pd.DataFrame
    truth: pd.DataFrame  # everyone's real answers

    def real(self, who, **tables):
        """The data set of these rows of `people`. It lists everyone's traits."""
        answers = self.truth[self.truth["person_id"].isin(self.people["person_id"].iloc[who])]
        return {"answers": answers, "people": self.people} | tables


def world(seed=0, people=1000, questions=1, correlation=0.7, bias=0.5, spread=0.7, effect=None):
    """Real answers are standard normal. With an `effect`, each person is in one of two frames."""
    draws, ids = np.random.default_rng(seed), [f"p{number:05d}" for number in range(people)]
    traits = {
        "person_id": ids,
        "age": draws.integers(18, 80, people),
        "area": draws.choice(["town", "city", "village"], people),
    }
    foreseen = draws.normal(size=(questions, people))
    real = correlation * foreseen + np.sqrt(1 - correlation**2) * draws.normal(size=foreseen.shape)
    rows = pd.DataFrame({"person_id": ids * questions, "question": np.repeat(range(questions), people)})
    rows["question"], pull = "q" + rows["question"].astype(str), 0
    if effect is not None:
        rows["frame"] = np.tile(draws.choice(["gain", "loss"], people), questions)
        pull = effect * ((rows["frame"] == "loss") - 0.5)
    simulated = rows.assign(answer=np.round(bias + spread * foreseen.ravel() + pull / 4, 4))
    return World(pd.DataFrame(traits), simulated, rows.assign(answer=np.round(real.ravel() + pull, 4)))


def validated(simulated, real, **options):
    """The results of `api.validate`, without the audit, the report and the files."""
    return validation(read_pair(simulated, real), Audit(0, 0, ()).to_dict(), **options)


def estimate(results, basis, contrast="", question="q0"):
    table = estimates_table(results).set_index(["question", "contrast", "basis"])
    return table.loc[question, contrast, basis]


def obstacles(results):
    return [one["correction"]["obstacle"] for one in results["questions"].values()]

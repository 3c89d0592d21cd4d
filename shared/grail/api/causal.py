"""What arms did to the outcome, and what another recommender would have done."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.lock import locks_out_file
from grail.core.records import Slates, States
from grail.jobs.scenarios import chosen_scenarios, custom_retriever
from grail.logs.dataset import Dataset
from grail.logs.export import check_free, write_csv
from grail.logs.reading import Data, load
from grail.predictor.effects import arm_effects
from grail.predictor.off_policy import OffPolicy, Target
from grail.retrieval.custom import Recommend
from grail.retrieval.fitting import fit_retriever
from grail.retrieval.settings import RetrievalSettings
from grail.simulation.keys import Keys
from grail.simulation.recommender import Recommender
from grail.simulation.scenario import Scenario

log = logging.getLogger(__name__)


@locks_out_file
def effects(
    data: Data,
    out: str | Path | None = None,
    *,
    by: str | None = None,
    reference: str | None = None,
    scenario: str | Path | Scenario | None = None,
    recommender: str | Recommend | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Contrasts between arms or, with a scenario, off-policy estimates of its mean outcome.

    What the checks find goes to the `grail` logger. `recommender` serves a custom retriever.
    """
    if out is not None:
        check_free(out, overwrite=overwrite)
    if scenario is None:
        if recommender is not None:
            raise InputError('--recommender needs a --scenario with retriever = "custom". Add one.')
        table = _contrasts(load(data), by, reference, seed)
    else:
        if reference is not None:
            raise InputError(
                "--reference names an arm, and a scenario is compared with the whole log. Remove it."
            )
        table = _off_policy(load(data), chosen_scenarios(scenario), by, recommender, seed)
    if out is not None:
        write_csv(table, out)
    return table


def _contrasts(dataset: Dataset, by: str | None, reference: str | None, seed: int) -> pd.DataFrame:
    results = arm_effects(dataset, by, reference, seed)
    log.info(_checks(results))
    for warning in results["warnings"]:
        log.warning(warning)
    return pd.DataFrame(results["contrasts"]).astype(
        dict.fromkeys(["estimate", "se", "low", "high", "p", "p_holm"], float)
    )


def _checks(results: dict[str, Any]) -> str:
    attributes, attrition = results["balance"]["attributes"], results["attrition"]
    balance = "nothing to check"
    if attributes:
        worst = min(attributes, key=lambda row: (row["p"], -row["gap"]))
        balance = f"least even is {worst['attribute']}, by {worst['gap']:.2f} SD (p = {worst['p']:.3f})"
    shares = ", ".join(f"{row['arm']} {row['share']:.1%}" for row in attrition["arms"])
    lost = f"{shares} (p = {attrition['p']:.3f})" if attrition["lost"] else "none in the log"
    return f"Balance: {balance}.\nAttrition: {lost}."


def _off_policy(
    dataset: Dataset, scenarios: list[Scenario], by: str | None, recommend: str | Recommend | None, seed: int
) -> pd.DataFrame:
    custom = custom_retriever(recommend, scenarios)
    judge = OffPolicy(dataset, by, seed)
    for note in judge.notes:
        log.warning(note)
    learned = any(scenario.retriever == "learned" for scenario in scenarios)
    fitted = fit_retriever(dataset, RetrievalSettings(), seed) if learned else None
    targets = [_target(Recommender(scenario, dataset, fitted, custom), seed) for scenario in scenarios]
    return pd.concat(map(judge.estimate, targets), ignore_index=True)


def _target(recommender: Recommender, seed: int) -> Target:
    def draw(states: States, replicate: int) -> Slates:
        return recommender.slates(states, Keys.of(states, seed, replicate, states.history.taken.sum(axis=1)))

    return Target(recommender.scenario.name, recommender.probabilities, draw)

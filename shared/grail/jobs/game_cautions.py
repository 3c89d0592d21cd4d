"""What a reader of a game's results should know of how they were had."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from grail.core.games import Participant
from grail.game.design import Design
from grail.lm.interface import ModelFacts

SMALL_MODEL = 20e9  # agreement with people has been published from 24B parameters up
FEW_PEOPLE = 30
LOW_MASS = 0.8


def design_cautions(
    design: Design, pools: Mapping[str, Sequence[Participant]], model: ModelFacts
) -> list[str]:
    cautions = []
    if "deepbind" in design.methods and model.is_tuned:
        cautions.append(
            f"deepbind is meant for a base model, and '{model.name}' is a chat model. Tuning narrows the "
            "range of people that a model can speak for."
        )
    if model.parameters and model.parameters < SMALL_MODEL:
        cautions.append(
            "This model is smaller than the 24B parameters and up with which the method has matched human "
            "studies. Its figures show that the design runs, and little about people."
        )
    fewest = min(len({person.source_id for person in pool}) for pool in pools.values())
    if fewest < FEW_PEOPLE:
        cautions.append(f"With a pool of only {fewest}, a study can detect only large effects.")
    if len(design.studies) > 1 and len(pools) == 1:
        cautions.append(
            "Both studies use one pool (two draws from the stand-in would be one pool too), so there is no "
            "pool effect to estimate. For that, give --pool and --versus-pool."
        )
    return cautions


def count_answers(decisions: pd.DataFrame, samples: int) -> dict[str, Any]:
    """How much of what the model said was an answer."""
    mass = decisions["valid_mass"].dropna()
    spoken = decisions.reindex(columns=["reply", "rejections"]).dropna(subset="rejections")
    rejections = sum((Counter(json.loads(counts)) for counts in spoken["rejections"]), Counter())
    return {
        "samples": samples,
        "decisions": len(mass),
        "valid_mass": float(mass.mean()),
        "unparsed": round((1 - mass).sum() * samples),
        "without_answer": int(mass.eq(0).sum()),
        "rejections": dict(rejections),
        "without_reply": int(spoken["reply"].isna().sum()),
    }


def answer_cautions(answers: dict[str, Any]) -> list[str]:
    cautions = []
    if answers["samples"]:
        cautions.append(
            f"Answers were sampled, not scored: each distribution is {answers['samples']} replies. "
            f"{answers['unparsed']:,} of {answers['samples'] * answers['decisions']:,} did not parse."
        )
    if answers["valid_mass"] < LOW_MASS:
        cautions.append(
            f"Only {answers['valid_mass']:.0%} of the model's probability fell on valid answers. The "
            "distributions are that part, rescaled."
        )
    if answers["without_answer"]:
        cautions.append(f"{answers['without_answer']:,} decisions had no valid answer, and are left out.")
    if answers["without_reply"]:
        cautions.append(
            f"{answers['without_reply']:,} free-text questions got no reply that the critic accepted."
        )
    return cautions

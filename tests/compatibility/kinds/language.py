"""What is stored of language models: adapters, prompted policies, a text discriminator and cached replies.

All of it rests on a tiny random model in the folder `base`, so nothing is downloaded.
"""

from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch

from grail.core.pretrained import SIGHTINGS
from grail.core.store import Store
from grail.discriminator.networks import TextDiscriminator
from grail.discriminator.storage import load_discriminator, save_discriminator
from grail.examples.survey import example_survey
from grail.lm.backends import open_model, revision_of
from grail.lm.settings import ModelSettings
from grail.logs.reading import load
from grail.logs.whole import load_whole
from grail.policies.language import LanguagePolicy
from grail.policies.registry import LanguageSettings, load_policy, save_policy
from grail.policies.silicon import SiliconPolicy
from grail.respondents.model import RespondentModel, fit_respondent
from grail.training.reasoning import ReasoningSettings, StoredReasoningPolicy
from tests.cheap_models import priced_world
from tests.compatibility.tiny import BASE, SERVERS, ask, shake, stand_in_server, write_base
from tests.worlds import save

TUNING = {"lora_rank": 1, "precision": "float32"}
NAMING = ("grail.lm.tuning", "grail.policies.silicon", "grail.discriminator.networks")


def write():
    write_base()
    save(priced_world(1, people=1, steps=2), Path("log"))
    save(example_survey(1, 1).data, Path("survey"))
    with ExitStack() as patches:
        for module in NAMING:  # or each would store the whole path of its base model
            patches.enter_context(mock.patch(f"{module}.lasting_name", str))
        _write_models()
    with stand_in_server():
        _replies(Store("cache"))


def answers(folder):
    choices = load(folder / "log").choices()
    asked, tables = (choices.states, choices.slates), {}
    for path in Path(folder, "policies").iterdir():
        policy = load_policy(Store(path), "cpu")
        tables[path.name] = pd.DataFrame(policy.probabilities(*asked))
        if path.name == "reasoning":  # a random model seldom names an option, so its thoughts say more
            thoughts = [ascii(one["thought"]) for one in policy.notes()["traces"][0]["replies"]]
            tables["thoughts"] = pd.DataFrame({"thought": thoughts})
    with torch.no_grad():
        logits = load_discriminator(Store(folder / "discriminator"), "cpu").human_logits(*asked)
    tables["discriminator"] = pd.DataFrame(logits.numpy())
    if Path(folder, "respondent").is_dir():
        survey, respondent = load_whole(folder / "survey").answers, RespondentModel.load(Store("respondent"))
        tables["respondent"] = pd.DataFrame(respondent.probabilities(survey, np.arange(3)))
    with stand_in_server(is_up=False):
        tables["replies"] = _replies(cache := Store(folder / "cache"))
    if cache.exists(SIGHTINGS):
        with stand_in_server():
            met = {name: revision_of(ModelSettings(**one), cache).on_server for name, one in SERVERS.items()}
        tables["recognised"] = pd.DataFrame([met])
    return tables


def _write_models():
    tuned = shake(LanguagePolicy(BASE, LanguageSettings(**TUNING), False))
    save_policy(tuned, Store("policies/language"))
    thinking = ReasoningSettings(completion_tokens=4, samples=2)
    save_policy(StoredReasoningPolicy(tuned, thinking, 0), Store("policies/reasoning"))
    prompted = SiliconPolicy(ModelSettings(name=BASE, precision="float32"), False, None, 0)
    save_policy(prompted, Store("policies/silicon"))
    save_discriminator(shake(TextDiscriminator(BASE, False, 0, "cpu")), Store("discriminator"))
    settings = TUNING | {"model": BASE, "tokens": 6000, "learning_rate": 0.05}
    survey = load_whole(example_survey(0, 30).data).answers
    fit_respondent(survey, "language", settings).save(Store("respondent"))


def _replies(cache):
    models = {name: ModelSettings(**settings) for name, settings in SERVERS.items()}
    return ask({name: open_model(one, revision_of(one, cache).replies) for name, one in models.items()})

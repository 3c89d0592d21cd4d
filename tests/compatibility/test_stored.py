"""What earlier releases stored. These folders are never changed."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.discriminator import storage as discriminators
from grail.jobs import job, model
from grail.logs.reading import load
from grail.outcomes import predictor as predictors
from grail.personas import bank
from grail.policies import registry as policies
from grail.report.results import displayed
from grail.respondents import model as respondents
from grail.retrieval import learned
from tests.compatibility.store import STORED, answers

FOLDERS = sorted(STORED.iterdir())
WRITERS = {
    "run/results.json": job,
    "run/model/model.json": model,
    "run/model/policy/policy.json": policies,
    f"run/model/discriminator/{discriminators.MANIFEST}": discriminators,
    f"run/model/retriever/{learned.MANIFEST}": learned,
    f"run/model/predictor/{predictors.MANIFEST}": predictors,
    f"respondents/logit/respondent/{respondents.MANIFEST}": respondents,
    "personas.jsonl": bank,
}
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@each_folder
def test_stored_models_and_banks_give_what_they_gave(folder):
    tables, paths = answers(folder), sorted((folder / "expected").iterdir())
    assert len(paths) > 10
    for path in paths:
        expected = pd.read_csv(path, dtype=dict.fromkeys(["person_id", "session"], "str"))
        found = tables[path.stem][expected.columns].reset_index(drop=True)
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5, obj=path.name)


@each_folder
def test_the_rest_of_a_stored_run_opens(folder):
    fitted, choices = api.Model(folder / "run"), load(folder / "log").choices()
    for policy in [*fitted.refits, *map(fitted.baseline, model.BASELINES)]:
        np.testing.assert_allclose(policy.probabilities(choices.states, choices.slates).sum(axis=1), 1, 1e-5)
    assert fitted.discriminator.human_logits(choices.states, choices.slates).isfinite().all()
    paths = list(folder.glob(f"*/{job.RESULTS}"))
    assert {"run", "game"} <= {path.parent.name for path in paths}
    for path in paths:
        assert len(displayed(json.loads(path.read_text())).to_frame())


@pytest.mark.parametrize("folder", FOLDERS[:-1], ids=lambda folder: folder.name)
def test_a_model_of_an_earlier_format_simulates_with_its_refits(folder, tmp_path):
    results = api.simulate(folder / "run", folder / "log", tmp_path, scenario="popular", people=6)
    outcomes = results.to_frame("differences").query("measure == 'outcome'")
    assert len(outcomes) and (outcomes["low"] < outcomes["high"]).all()


@pytest.mark.parametrize("name", WRITERS)
def test_the_format_that_is_written_today_is_among_the_stored(name):
    firsts = [json.JSONDecoder().raw_decode(path.read_text())[0] for path in STORED.glob(f"*/{name}")]
    assert WRITERS[name].FORMAT_VERSION in [first["format_version"] for first in firsts], (
        "Run: python -m tests.compatibility.store"
    )


@each_folder
def test_a_stored_folder_is_small_and_names_no_path(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 2**20
    assert not [path for path in files if re.search(rb'"(/\w+){2,}', path.read_bytes())]

"""What each release stored still opens, and gives what it gave."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.jobs import job, model
from grail.logs.reading import load
from grail.report.results import displayed
from tests.compatibility.store import STORED, answers

FOLDERS = sorted(STORED.iterdir())
RUNS = [folder for folder in FOLDERS if folder.name.isdigit()]


def each(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


@each(FOLDERS)
def test_what_was_stored_gives_what_it_gave(folder):
    tables, paths = answers(folder), sorted((folder / "expected").iterdir())
    assert {path.stem for path in paths} == set(tables)
    for path in paths:
        expected, found = pd.read_csv(path), pd.read_csv(io.StringIO(tables[path.stem].to_csv(index=False)))
        assert len(expected), path.name
        pd.testing.assert_frame_equal(
            found[expected.columns], expected, check_dtype=False, atol=1e-5, obj=path.name
        )


@each(RUNS)
def test_the_rest_of_a_stored_run_opens(folder):
    fitted, choices = api.Model(folder / "run"), load(folder / "log").choices()
    for policy in [*fitted.refits, *map(fitted.baseline, model.BASELINES)]:
        np.testing.assert_allclose(policy.probabilities(choices.states, choices.slates).sum(axis=1), 1, 1e-5)
    assert fitted.discriminator.human_logits(choices.states, choices.slates).isfinite().all()
    assert "<table" in fitted._repr_html_()
    paths = list(folder.glob(f"*/{job.RESULTS}"))
    assert {"run", "game"} <= {path.parent.name for path in paths}
    for path in paths:
        results = displayed(json.loads(path.read_text()))
        assert len(results.to_frame()) and "<table" in results._repr_html_()


@each(RUNS[:-1])
def test_a_model_of_an_earlier_format_simulates_with_its_refits(folder, tmp_path):
    results = api.simulate(folder / "run", folder / "log", tmp_path, scenario="popular", people=6)
    outcomes = results.to_frame("differences").query("measure == 'outcome'")
    assert len(outcomes) and (outcomes["low"] < outcomes["high"]).all()


@each(FOLDERS)
def test_a_stored_folder_is_small_and_names_no_path(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 2**20
    assert not [path for path in files if re.search(rb'"(/\w+){2,}', path.read_bytes())]

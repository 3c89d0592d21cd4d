"""A model's hashed ids: of use with the trainer's key, and of none without it."""

import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import AuditError, InputError
from grail.core.privacy import ensure_key, keyed_hashes, read_key
from grail.core.randomness import id_keys
from grail.jobs.model import unseen
from grail.logs.reading import load
from tests.compatibility.store import STORED
from tests.worlds import shop, world

BRIEF = {"policy": "position", "refits": 0, "retrieval": {"embedding_model": None, "trees": 1}}
UNCHECKED = "could not check for people seen in training"
TRAINING, OVERLAPPING = shop(people=10), shop(people=16)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return api.train(TRAINING, tmp_path_factory.mktemp("model"), **BRIEF)


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("grail.api.evaluation.run_report", lambda results: "")  # they are slow


@pytest.fixture
def new_home(model, tmp_path, monkeypatch):
    """Of someone who was sent `model`."""
    for name in ("GRAIL_KEY_FILE", "GRAIL_KEY", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_the_key_is_made_once_and_only_its_owner_may_read_it(new_home):
    assert read_key() is None
    with ThreadPoolExecutor(8) as threads:
        keys = set(threads.map(lambda _: ensure_key(), range(8)))
    [path] = (new_home / ".config/grail").iterdir()
    assert keys == {path.read_bytes().strip()} and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_hashes_differ_with_the_key_and_with_the_log():
    hashes = [keyed_hashes(key, salt, ["ann@example.org"])[0] for key in (b"a", b"b") for salt in "xy"]
    assert len(set(hashes)) == 4


def test_with_the_key_people_seen_in_training_are_found(model, tmp_path):
    assert not np.isin(id_keys(TRAINING["person_id"]), model.trained_on).any()
    assert model.knows(load(OVERLAPPING)).tolist() == [True] * 10 + [False] * 6
    with pytest.raises(AuditError, match="10 of these 16 people are on both sides"):
        api.evaluate(model, OVERLAPPING, tmp_path)
    assert UNCHECKED not in json.dumps(api.evaluate(model, shop(1, people=6), tmp_path))


@pytest.mark.parametrize("has_another", [False, True])
def test_without_it_nobody_is_called_new(model, new_home, has_another, caplog):
    if has_another:
        ensure_key()
    results = api.evaluate(model, OVERLAPPING, new_home / "out")
    reasons = " ".join(results["choices"]["verdict"]["reasons"])
    assert UNCHECKED in caplog.text and UNCHECKED in reasons and "was not trained on" not in reasons
    assert results["unseen"]["people"] == {"unseen": None, "of": 16}
    assert (read_key() is not None) == has_another


def test_its_own_log_is_recognised_without_the_key(model, new_home):
    assert unseen(model, load(TRAINING))["people"]["unseen"] == 0
    assert "its own training log" in json.dumps(api.evaluate(model, TRAINING, new_home / "out"))


def test_without_the_key_no_outcome_is_scored_in_a_split_by_time(new_home, monkeypatch):
    data = world(people=60).data
    data["events"]["time"] = data["events"]["step"]
    early = data | {"events": data["events"].query("step < 3")}
    monkeypatch.setenv("GRAIL_KEY", "a" * 32)
    model = api.train(early, new_home / "model", **BRIEF, predictor={"model": "linear", "refits": 0})
    monkeypatch.delenv("GRAIL_KEY")
    results = api.evaluate(model, data, new_home / "out", split="time")
    assert "outcomes" not in results and UNCHECKED in results["split"]["description"]
    assert not (new_home / ".config").exists()


def test_where_no_key_can_be_written_no_hash_is_kept(new_home, caplog):
    (new_home / ".config").write_text("a file, so that no folder can be made")
    model = api.train(TRAINING, new_home / "model", **BRIEF)
    assert "Cannot write a key" in caplog.text
    assert not len(model.trained_on) and model.knows(load(OVERLAPPING)) is None


def test_a_key_that_could_be_guessed_is_refused(monkeypatch):
    monkeypatch.setenv("GRAIL_KEY", "secret")
    with pytest.raises(InputError, match="short enough to guess"):
        ensure_key()


def test_a_model_of_the_first_format_needs_no_key(new_home):
    ids = pd.Index(["w0-00000", "w1-00000"])
    assert api.Model(STORED / "1/run").people.among(ids).tolist() == [True, False]


def test_training_over_an_old_model_leaves_none_of_its_sessions(tmp_path):
    folder = shutil.copytree(STORED / "1/run/model", tmp_path / "model")
    api.train(TRAINING, folder, **BRIEF, overwrite=True)
    assert not list(folder.rglob("paths.parquet"))


def test_a_method_that_keeps_rows_says_so(model, tmp_path, caplog):
    assert model.manifest["personal_data"] == []
    settings = BRIEF | {"policy": "knn", "predictor": {"model": "knn", "refits": 0}}
    keeping = api.train(world(people=60).data, tmp_path, **settings)
    policy, outcomes = keeping.manifest["personal_data"]
    assert "policy is knn" in policy and "outcome model is knn" in outcomes
    assert all(notice in caplog.text for notice in (policy, outcomes))
    assert "policy is knn" in keeping._repr_html_()


def test_an_id_in_an_old_models_audit_is_not_passed_on(tmp_path):
    path = shutil.copytree(STORED / "1/run/model", tmp_path / "model") / "model.json"
    manifest = json.loads(path.read_text())
    finding = {"check": "unlisted_people", "severity": "warning", "message": "such as 'ann@example.org'"}
    manifest["audit"]["findings"] = [finding]
    path.write_text(json.dumps(manifest))
    [kept] = api.Model(path.parent).manifest["audit"]["findings"]
    assert kept == finding | {"message": "The audit of the training log found unlisted people."}

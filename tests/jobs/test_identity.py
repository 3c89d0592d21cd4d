"""A job resumes on the models and the recommender that it began with, and on no others."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from grail import api
from grail.core.errors import Unavailable
from grail.core.pretrained import Sightings, pretrained_revision
from grail.core.store import Store
from grail.jobs import job
from grail.lm.backends import revision_of
from grail.lm.endpoint import Endpoint
from grail.lm.settings import model_settings
from grail.retrieval.custom import recommender_revision
from grail.simulation.scenario import Scenario
from tests.lm.doubles import completion, serving, tiny_model
from tests.policies.small_worlds import drinks
from tests.worlds import shop

SHOP = {"events": shop(people=12, steps=2)}
BRIEF = {"compare": [], "refits": 0, "folds": 2}
POOL = pd.DataFrame({"person_id": ["a", "b"], "party": ["Democrat", "Republican"]})


@pytest.fixture
def resumes(monkeypatch, caplog):
    """Runs a command until its results are about to be moved in, and says whether it reused a part."""

    def stop(*_, **__):
        raise KeyboardInterrupt

    def run(command):
        caplog.clear()
        with monkeypatch.context() as patch, caplog.at_level("INFO", "grail"):
            patch.setattr(Store, "take", stop)
            with pytest.raises(KeyboardInterrupt):
                command()
        return "already done" in caplog.text

    return run


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return Path(api.train(SHOP, tmp_path_factory.mktemp("model"), policy="logit", **BRIEF).store.location)


def retrain(weights):
    arrays = safetensors.numpy.load_file(weights)
    safetensors.numpy.save_file({name: -array for name, array in arrays.items()}, weights, {"format": "pt"})


@pytest.mark.parametrize("command", ["game", "run", "compare", "simulate"])
def test_a_language_models_folder_counts_by_its_weights(tmp_path, resumes, command):
    base, out, log = shutil.copytree(tiny_model(), str(tmp_path / "base")), tmp_path / "out", drinks(4, 1)
    if command == "simulate":
        api.train(log, tmp_path / "model", policy="silicon", model=base, **BRIEF)
    call = {
        "game": lambda: api.play_game("dictator-2019", model=base, pool=POOL, out=out),
        "run": lambda: api.run(log, out, policy="silicon", model=base, **BRIEF),
        "compare": lambda: api.compare(log, "silicon", out, model=base, folds=2),
        "simulate": lambda: api.simulate(tmp_path / "model", log, out, scenario="replay", people=4),
    }[command]
    resumes(call)
    before = set(out.rglob("*.parquet"))
    assert resumes(call) and set(out.rglob("*.parquet")) == before
    retrain(f"{base}/model.safetensors")
    resumes(call)
    assert set(out.rglob("*.parquet")) > before


def test_a_model_folder_counts_by_its_files_and_not_its_manifest_alone(fitted, tmp_path, resumes):
    model = shutil.copytree(fitted, tmp_path / "model")

    def call():
        api.simulate(model, SHOP, tmp_path / "out", scenario="replay", people=4)

    assert [resumes(call), resumes(call)] == [False, True]
    shutil.rmtree(model / "policy")
    shutil.copytree(model / "baselines/position", model / "policy")
    assert not resumes(call)


def test_a_name_on_the_hub_counts_by_its_commit(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    stored, revisions = Store(tmp_path / "models--lab--small"), []
    for commit in ("a" * 40, "b" * 40):
        stored.write_bytes(f"snapshots/{commit}/config.json", b"{}")
        stored.write_bytes("refs/main", commit.encode())
        revisions.append(pretrained_revision("lab/small", ask_hub=False))
    assert revisions == ["a" * 40, "b" * 40]


@pytest.fixture
def code(tmp_path, monkeypatch):
    """A package whose recommender imports a helper only when it is called."""
    files = {
        "shelf/__init__.py": "",
        "shelf/rank.py": "def best(*asked):\n    import order\n    return order.of(asked[2])",
        "order.py": f"def of(items):\n    return items[:: int(open({str(tmp_path / 'step')!r}).read())][:2]",
        "step": "1",
    }
    for name, text in files.items():
        Store(tmp_path).write_bytes(name, text.encode())
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("shelf", "shelf.rank", "order"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("named", ["shelf.rank:best", "{}/shelf/rank.py:best"], ids=["module", "file"])
@pytest.mark.parametrize("changed", ["shelf/rank.py", "order.py"])
def test_a_recommender_counts_by_its_code_and_all_that_it_imports(code, named, changed):
    before = recommender_revision(named.format(code))
    assert recommender_revision(named.format(code)) == before
    (code / changed).write_text((code / changed).read_text() + "\nLIMIT = 3")
    assert recommender_revision(named.format(code)) != before


def test_a_function_object_never_resumes():
    assert recommender_revision(sorted) != recommender_revision(sorted)


def test_a_recommender_whose_data_has_changed_starts_again(fitted, code, resumes):
    def call(out="out"):
        scenario = Scenario(name="own", retriever="custom", horizon=2, size=2)
        asked = {"scenario": scenario, "recommender": "shelf.rank:best", "people": 12, "batch_size": 4}
        api.simulate(fitted, SHOP, code / out, **asked)
        return pd.read_parquet(code / out / "rollouts.parquet")

    assert [resumes(call), resumes(call)] == [False, True]
    first = call("first")
    (code / "step").write_text("-1")
    assert call().equals(call("fresh")) and not call("again").equals(first)


def test_answers_that_differ_by_rounding_are_one_models(tmp_path):
    met, answers = Sightings(Store(tmp_path), "a server"), np.array([-0.5, -2, -np.inf])
    first = met.recognise("facts", answers)
    assert met.recognise("facts", answers + 0.02) == first
    assert len({first, met.recognise("facts", answers - 0.2), met.recognise("others", answers)}) == 3
    assert met.recognise("facts", answers) == first


def served(url, **more):
    return {"name": "served", "backend": "openai", "base_url": url, "retries": 0, **more}


def played(url, out, **more):
    results = api.play_game("dictator-2019", model=served(url, samples=1), pool=POOL, out=out, **more)
    return results["questions"]["sent"]["cells"][0]["value"]


def test_another_server_with_a_model_of_the_same_name_is_another_model(tmp_path, resumes):
    with serving(lambda _: completion("2.")) as old, serving(lambda _: completion("7.")) as new:
        assert [resumes(lambda: played(old, tmp_path)) for _ in range(2)] == [False, True]
        assert played(new, tmp_path) == pytest.approx(7)


def test_a_servers_new_model_gets_neither_the_parts_nor_the_cached_replies(tmp_path, resumes, monkeypatch):
    now, cache = {"root": "/models/old", "says": "2."}, {"cache": tmp_path / "cache"}
    monkeypatch.setattr(Endpoint, "listing", lambda _: dict(now))
    with serving(lambda _: completion(now["says"])) as url:
        resumes(lambda: played(url, tmp_path / "out", **cache))
        now.update(root="/models/new", says="7.")
        assert played(url, tmp_path / "out", **cache) == pytest.approx(7)
    monkeypatch.undo()
    assert played(url, tmp_path / "replayed", **cache) == pytest.approx(7)  # the server has gone
    with pytest.raises(Unavailable):
        played(url, tmp_path / "uncached")


@contextmanager
def echoing(log_probability):
    def respond(body):
        text = body["prompt"]
        scores = {
            "tokens": [*text, "."],
            "text_offset": list(range(len(text) + 1)),
            "token_logprobs": [None, *log_probability * len(text)],
            "top_logprobs": [None, *[{".": -1.0}] * len(text)],
        }
        return 200, {}, json.dumps({"choices": [{"text": f"{text}.", "logprobs": scores}]})

    with serving(respond) as url:
        yield url


def test_a_server_that_scores_is_told_by_its_answers(tmp_path):
    log_probability, identities = [-1.0], []
    with echoing(log_probability) as url:
        for log_probability[0] in (-1.0, -1.001, -1.5):
            identities.append(revision_of(model_settings(served(url)), Store(tmp_path)).identity())
    assert identities[0] == identities[1] != identities[2]


def test_work_that_is_not_used_is_mentioned(tmp_path, caplog):
    job.work_folder(Store(tmp_path), {"seed": 0}).write_bytes("part", b"")
    with caplog.at_level("INFO", "grail"):
        job.work_folder(Store(tmp_path), {"seed": 0})
        assert not caplog.text
        job.work_folder(Store(tmp_path), {"seed": 1})
    assert "is not used" in caplog.text

"""Every command that writes: it asks first, and earlier results outlast whatever stops it."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from grail import api
from grail.core.errors import GrailError, InputError, InUse
from grail.core.lock import LOCK, locked, locked_file
from tests import awkward
from tests.lm.doubles import Scripted
from tests.worlds import save, shop

SHOP = {"events": shop(people=12, steps=1)}
OTHERS = {"events": shop(1, people=12, steps=1)}
BRIEF = {"policy": "position", "folds": 2, "compare": [], "refits": 0}
WIDE = "person_id,choice,price_a,price_b\n1,a,1,2\n2,b,3,1\n"


@dataclass(frozen=True)
class Inputs:
    model: Path
    shop: Path
    trial: Path
    study: Path
    bank: Path
    wide: Path


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    api.train(SHOP, folder / "model", **BRIEF)
    (folder / "wide.csv").write_text(WIDE)
    trial = save({"people": awkward.log()["people"]}, folder / "trial")
    files = awkward.study(folder / "study.toml"), awkward.bank(folder / "bank.jsonl"), folder / "wide.csv"
    return Inputs(folder / "model", save(OTHERS, folder / "shop"), trial, *files)


# What each writes, and how to call it
FOLDERS = {
    "run": (
        ["results.json", "report.html", "model"],
        lambda given, **out: api.run(given.shop, **BRIEF, **out),
    ),
    "train": (["model.json", "policy", "refits"], lambda given, **out: api.train(given.shop, **BRIEF, **out)),
    "evaluate": (
        ["results.json", "report.html"],
        lambda given, **out: api.evaluate(given.model, given.shop, **out),
    ),
    "compare": (
        ["results.json", "report.html", "tables.csv", "tables.tex"],
        lambda given, **out: api.compare(given.shop, ["position"], folds=2, **out),
    ),
    "game": (
        ["results.json", "report.html", "decisions.csv"],
        lambda given, **out: api.play_game(given.study, model="any", pool=awkward.pool(), **out),
    ),
    "import example": (["events.csv", "truth.csv"], lambda _, **out: api.import_example(people=2, **out)),
    "import wide": (
        ["events.csv", "items.csv", "import.json"],
        lambda given, **out: api.import_wide(given.wide, **out),
    ),
    "simulate": (
        ["results.json", "report.html", "rollouts.parquet"],
        lambda given, **out: api.simulate(given.model, given.shop, scenario="replay", people=12, **out),
    ),
}
FILES = {
    "predict": lambda given, **out: api.predict(given.model, given.shop, **out),
    "effects": lambda given, **out: api.effects(given.trial, **out),
    "personas match": lambda given, **out: api.match_personas(awkward.pool(), given.bank, **out),
    "personas traits": lambda given, **out: api.survey_personas(given.bank, model="any", **out),
}
CALLS = {name: call for name, (_, call) in FOLDERS.items()} | FILES
CALLS["personas generate"] = lambda given, **out: api.generate_personas(model="any", count=1, **out)
NOWHERE = Inputs(*[Path("missing")] * 6)  # reading any of these would be another error


def contents(folder):
    """Without work in progress."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path): path.read_bytes()
        for path in paths
        if not any(part == "unfinished" or part.endswith((".work", ".partial", LOCK)) for part in path.parts)
    }


def earlier(out, command):
    for name in FOLDERS[command][0] if command in FOLDERS else [""]:
        path = out / name / "earlier" if name and "." not in name else out / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("earlier")


@pytest.mark.parametrize(("command", "name"), [(one, name) for one in FOLDERS for name in FOLDERS[one][0]])
def test_nothing_in_a_folder_is_replaced_unasked_and_the_refusal_comes_first(tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"already holds.*{name}.*--overwrite"):
        CALLS[command](NOWHERE, out=tmp_path)
    assert contents(tmp_path) == {str(tmp_path / name): b"mine"}


@pytest.mark.parametrize("command", FILES)
def test_no_file_is_replaced_unasked_and_the_refusal_comes_first(tmp_path, command):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match=r"already exists.*--overwrite"):
        FILES[command](NOWHERE, out=tmp_path / "out")


@pytest.mark.parametrize("command", CALLS)
def test_a_place_that_cannot_be_written_is_refused_first(tmp_path, command):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        CALLS[command](NOWHERE, out=tmp_path / "file/out", overwrite=True)


@pytest.mark.parametrize("command", CALLS)
def test_a_place_that_another_command_is_writing_is_refused_first(tmp_path, command):
    lock = locked if command in FOLDERS else locked_file
    with lock(tmp_path / "out"), pytest.raises(InUse, match=r"Another command is writing to .*out\. Wait"):
        CALLS[command](NOWHERE, out=tmp_path / "out", overwrite=True)


@pytest.mark.parametrize("command", CALLS)
def test_earlier_results_are_whole_at_every_write(given, tmp_path, monkeypatch, command):
    """So they outlast a full disk or Ctrl-C at any of them. The moves that follow are the store's to undo."""
    earlier(tmp_path / "out", command)
    before, seen = contents(tmp_path), []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(contents(tmp_path) == before))
    with awkward.scripted():
        CALLS[command](given, out=tmp_path / "out", overwrite=True)
    assert seen and all(seen)
    assert b"earlier" not in contents(tmp_path).values()
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and str(path) not in contents(tmp_path)
    ]


def test_a_full_disk_in_the_midst_of_the_rollouts_loses_no_work(given, tmp_path, monkeypatch, caplog):
    earlier(tmp_path, "simulate")
    before = contents(tmp_path)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*rollouts\.parquet'"):
        patch.setattr("grail.jobs.rollouts.steps_table", full)
        CALLS["simulate"](given, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    with caplog.at_level("INFO", "grail"):
        CALLS["simulate"](given, out=tmp_path, overwrite=True)
    assert "2 of 2 units were already done" in caplog.text  # the replay, and the scenario


def test_a_folder_of_the_users_own_is_not_taken_for_unfinished_work(tmp_path):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished/thesis.tex").write_text("mine")
    with pytest.raises(InputError, match=r"did not write thesis\.tex"):
        CALLS["simulate"](NOWHERE, out=tmp_path, overwrite=True)


def test_a_model_is_not_put_where_another_would_hide_it(given):
    with pytest.raises(InputError, match="holds a model in its folder"):
        api.train(given.shop, given.model.parent, overwrite=True)


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        CALLS["effects"](NOWHERE, out=tmp_path / "pipe", overwrite=True)


def test_a_bank_is_not_given_up_for_part_of_a_new_one(tmp_path):
    before = awkward.bank(tmp_path / "bank.jsonl").read_bytes()
    replies = iter(["I am fine."])  # the second persona never gets past the first question
    model = Scripted(
        say=lambda prompt, seed: "I am fine." if "I am fine." in prompt else next(replies, "<div>")
    )
    with awkward.scripted(model), pytest.raises(GrailError, match=r"1 others were made.*left as it was"):
        api.generate_personas(model="any", count=2, attempts=1, out=tmp_path / "bank.jsonl", overwrite=True)
    assert (tmp_path / "bank.jsonl").read_bytes() == before


def test_the_command_says_plainly_that_there_is_no_room(given, tmp_path):
    (out := tmp_path / "pairs.csv").write_text("earlier")
    awkward.pool().to_csv(pool := tmp_path / "pool.csv", index=False)
    done = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "grail",
            "personas",
            "match",
            pool,
            given.bank,
            "--out",
            out,
            "--overwrite",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"Error: There is no room to write {out}: ")
    assert out.read_text() == "earlier" and sorted(tmp_path.iterdir()) == [out, pool]


def test_the_command_says_plainly_that_it_was_interrupted(given, tmp_path):
    earlier(tmp_path, "simulate")
    before = contents(tmp_path)
    many = ["--scenario", "replay", "--people", "100000", "--batch-size", "10"]
    with subprocess.Popen(
        [
            sys.executable,
            "-m",
            "grail",
            "simulate",
            given.model,
            given.shop,
            *many,
            "--out",
            tmp_path,
            "--overwrite",
        ],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not any(tmp_path.rglob("people-*.parquet")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in said
    assert said.splitlines()[-1].lstrip().startswith("Interrupted.")
    assert contents(tmp_path) == before

"""Runs the Dockerfile's install steps in a clean folder, and then GRAIL from what they installed."""

import csv
import json
import os
import shutil
import sysconfig
from pathlib import Path

import pytest

from tests.cluster.image.builder import Builder

CHECKOUT = Path(__file__).resolve().parents[3]
EVERY_MODULE = """
import importlib, pkgutil, grail, grail_services, s3fs
for package in (grail, grail_services):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            print(importlib.import_module(module.name).__file__)
"""


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    try:
        # PyPI stands in for PyTorch's own index, which CI cannot reach. Compiling would take minutes.
        made = Builder(CHECKOUT, folder, TORCH_INDEX="https://pypi.org/simple", UV_COMPILE_BYTECODE="0")
        lend_bytecode(made)
        yield made
    finally:
        shutil.rmtree(folder)


def lend_bytecode(builder):
    """This environment's, which Python takes only for a source file of the same size and time."""
    ours = sysconfig.get_path("purelib")
    theirs = sysconfig.get_path("purelib", "venv", {"base": builder.root / "opt/grail"})
    for caches in Path(ours).rglob("__pycache__"):
        link = builder.folder / f"bytecode{theirs}" / caches.parent.relative_to(ours)
        link.mkdir(parents=True, exist_ok=True)
        for file in caches.iterdir():
            (link / file.name).symlink_to(file)


def run(builder, target, *command):
    bytecode = str(builder.folder / "bytecode")  # which a real build has compiled already
    return builder.run(builder.build(target), command, OMP_NUM_THREADS="1", PYTHONPYCACHEPREFIX=bytecode)


def enter(builder, target, *arguments):
    return run(builder, target, *json.loads(builder.build(target).settings["ENTRYPOINT"]), *arguments)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_the_entry_point_is_grail_with_its_cluster_commands(builder, target):
    assert "simulate" in enter(builder, target, "--help")
    assert "worker" in enter(builder, target, "cluster", "--help")


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_it_runs_as_a_user_with_no_build_tools(builder, target):
    image = builder.build(target)
    assert image.settings["USER"] == "10001"
    assert image.environment["HOME"] == f"{builder.root}/home/grail"
    assert {str(path.relative_to(image.files)) for path in image.files.glob("*/*")} == {
        "opt/grail",
        "home/grail",
    }
    installed = {path.name for path in image.files.glob("opt/grail/lib/*/site-packages/*")}
    assert "torch" in installed and not installed & {"pip", "uv", "hatchling", "triton"}
    assert ("nvidia" in installed) == (target == "cuda")


def test_every_module_imports_from_the_image(builder):
    files = run(builder, "cuda", "python", "-c", EVERY_MODULE).splitlines()
    assert any(file.endswith("grail_services/jobs/worker.py") for file in files)
    assert all(file.startswith(f"{builder.root}/opt/grail/") for file in files)


def test_it_trains_and_predicts_writing_only_at_home(builder):
    image = builder.build("cuda")
    before = modified(image.files / "opt")
    enter(builder, "cuda", "import", "example", "--people", "40", "--out", "data")
    enter(builder, "cuda", "train", "data", "--steps", "3", "--out", "model")
    enter(builder, "cuda", "predict", "model", "data", "--what", "choices", "--out", "choices.csv")
    rows = list(csv.DictReader((image.files / "home/grail/choices.csv").read_text().splitlines()))
    assert len({row["person_id"] for row in rows}) == 40
    assert all(0 < float(row["probability"]) < 1 for row in rows)
    assert modified(image.files / "opt") == before


def modified(folder):
    """Adding a file changes its folder's time."""
    return {parent: Path(parent).stat().st_mtime_ns for parent, _, _ in os.walk(folder)}

"""GRAIL as pip installs it, away from the checkout and with no extra, and as `make install-small` does."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import venv
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from grail.core.install import NOT_IN_SMALL, small_install_lacks
from tests.worlds import save, world

CHECKOUT = Path(__file__).resolve().parents[2]
NOT_SOURCE = shutil.ignore_patterns(
    ".git", ".venv", "build", "dist", "__pycache__", ".*_cache", ".hypothesis"
)
IGNORE_TITLES = 'ignore = ["title"]'
HEAVY = {"fsspec", "grpc", "jinja2", "matplotlib", "numpy", "pandas", "scipy", "torch"}
EXCLUDED = {
    name
    for line in (CHECKOUT / "tools/small-excludes.txt").read_text().splitlines()
    if (name := line.partition("#")[0].strip())
}


def call(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def needed(requirements, without, extras=("",), seen=None):
    """Names of the distributions that pip would install for these."""
    seen = set() if seen is None else seen
    for one in map(Requirement, requirements):
        applies = not one.marker or any(one.marker.evaluate({"extra": extra}) for extra in extras)
        is_wanted = applies and canonicalize_name(one.name) not in without
        if is_wanted and (key := (one.name, frozenset(one.extras))) not in seen:
            seen.add(key)
            needed(distribution(one.name).requires or [], without, ("", *one.extras), seen)
    return {name for name, _ in seen}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository, so that what is not committed yet is tested too."""
    folder = shutil.copytree(CHECKOUT, tmp_path_factory.mktemp("source") / "grail", ignore=NOT_SOURCE)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        call(*git, *step)
    return folder


def link_dependencies(folder, without):
    """Links to the declared dependencies and to nothing else, in place of gigabytes of downloads."""
    folder.mkdir()
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    for installed in map(distribution, needed(declared, without)):
        for top in {line.split("/")[0].split(",")[0] for line in installed.read_text("RECORD").splitlines()}:
            if top not in ("..", "__pycache__") and not (folder / top).is_symlink():
                (folder / top).symlink_to(installed.locate_file(top))
    return folder


@dataclass
class Installed:
    folder: Path
    origin: str

    @property
    def packages(self):
        return next(self.folder.glob("lib/*/site-packages"))

    def __call__(self, program, *arguments, check=True, **variables):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        program = self.folder / "bin" / program
        return call(program, *arguments, check=check, cwd=self.folder, env=clean | variables)


def install(kind, source, folder, without=()):
    origin, pip = f"git+{source.as_uri()}", [sys.executable, "-m", "pip"]
    if kind == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
        origin = next(folder.glob("*.whl")).as_uri()
    venv.create(folder, symlinks=True)
    made = Installed(folder, origin)
    call(
        *pip,
        "--python",
        folder / "bin/python",
        "install",
        "--no-deps",
        "--no-compile",
        origin,
        env=os.environ | {"PYTHONPATH": ""},
    )
    (made.packages / "dependencies.pth").write_text(str(link_dependencies(folder / "dependencies", without)))
    return made


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, source, tmp_path_factory):
    return install(request.param, source, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def small(source, tmp_path_factory):
    made = install("wheel", source, tmp_path_factory.mktemp("small"), EXCLUDED)
    made("grail", "import", "example-market", "--people", 80, "--out", "market")
    return made


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths}


def test_every_template_study_and_example_is_installed(installed):
    for package in ("shared/grail", "services/grail_services"):
        assert files(installed.packages / Path(package).name) == files(CHECKOUT / package)


def test_it_runs_a_choice_log(installed):
    (installed.folder / "brief.toml").write_text(
        "folds = 2\nrefits = 1\ncompare = []\ntraining.steps = 2\nretrieval.trees = 2"
    )
    save(world(people=60).data, installed.folder / "data")
    installed("grail", "run", "data", "--config", "brief.toml", "--out", "run")
    assert "How well can" in (installed.folder / "run/report.html").read_text(encoding="utf-8")
    where = installed("python", "-c", "import grail; print(grail.__file__)").stdout
    assert where.startswith(str(installed.packages))


def test_it_runs_a_survey(installed):
    (installed.folder / "survey.toml").write_text("folds = 2\nrespondents.auto.network.most_passes = 1")
    installed("grail", "import", "example-survey", "--people", 60, "--out", "survey")
    installed("grail", "run", "survey", "--config", "survey.toml", "--out", "scored")
    assert json.loads((installed.folder / "scored/results.json").read_text())["answers"]["main"] == "auto"
    assert (installed.folder / "scored/report.html").is_file()


def test_the_small_install_gives_a_report_that_says_what_it_left_out(small):
    done = small("grail", "run", "market", "--folds", 2, "--out", "run")
    assert "neural networks are left out" in done.stderr
    assert "It needs PyTorch" in (small.folder / "run/report.html").read_text(encoding="utf-8")
    results = json.loads((small.folder / "run/results.json").read_text())
    assert set(results["choices"]["policies"]) == {"uniform", "position", "logit", "auto"}
    assert results["versions"]["torch"] == "not installed"


@pytest.mark.parametrize(
    ("example", "flags", "missing"),
    [
        ("example-market", ["--policy", "grail"], "torch"),
        ("example", [], "huggingface_hub"),
        ("example-survey", [], "torch"),
    ],
)
def test_the_small_install_says_how_to_get_what_a_command_needs(small, example, flags, missing):
    small("grail", "import", example, "--people", 60, "--out", example)
    refusal = small("grail", "train", example, *flags, "--out", f"{example}-model", check=False)
    assert refusal.returncode == 2 and "Traceback" not in refusal.stderr
    assert f"small install ({missing} is missing)" in refusal.stderr
    assert Requirement(shlex.split(refusal.stderr.splitlines()[-1])[-1]).url == small.origin


def test_the_small_install_does_without_titles_as_its_message_says(small):
    small("grail", "import", "example", "--people", 60, "--out", "titled")
    (small.folder / "titled/dataset.toml").write_text(f"[roles]\n{IGNORE_TITLES}")
    small("grail", "train", "titled", "--policy", "conditional-logit", "--out", "untitled")
    assert IGNORE_TITLES in small_install_lacks("huggingface_hub")


def test_each_library_that_the_small_install_lacks_has_a_message():
    libraries = {name.removesuffix("-cpu") for name in EXCLUDED if not name.startswith("nvidia")}
    assert libraries == set(map(canonicalize_name, NOT_IN_SMALL))


def test_a_missing_extra_says_how_to_install_it_from_where_grail_came(installed):
    refusals = [
        installed("grail", "cluster", "status", check=False),
        installed("python", "-c", "from grail_services.client import Client", check=False),
    ]
    for refusal in refusals:
        *pip, requirement = shlex.split(refusal.stderr.splitlines()[-1])
        assert pip == [str(installed.folder / "bin/python"), "-m", "pip", "install"]
        assert Requirement(requirement).extras == {"cluster"}
        assert Requirement(requirement).url.startswith(installed.origin)
    assert refusals[0].returncode == 2 and "Traceback" not in refusals[0].stderr


def test_help_imports_no_heavy_library(installed):
    for words in ([], ["run"], ["cluster", "submit", "game"]):
        helped = installed("grail", *words, "--help", PYTHONPROFILEIMPORTTIME="1")
        imported = {line.rpartition("|")[2].strip() for line in helped.stderr.splitlines()}
        assert "Usage: grail" in helped.stdout and "typer" in imported and not imported & HEAVY


@pytest.mark.parametrize(
    ("typed", "offered"), [("grail sim", "simulate"), ("grail run --overw", "--overwrite")]
)
def test_bash_completes_commands_and_flags(installed, typed, offered):
    script = installed("grail", _GRAIL_COMPLETE="source_bash").stdout
    function = script.split("-F ")[1].split()[0]
    press_tab = (
        f'COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; {function} bin/grail; echo "${{COMPREPLY[@]}}"'
    )
    assert installed(shutil.which("bash"), "-c", f"{script}\n{press_tab}").stdout.split() == [offered]

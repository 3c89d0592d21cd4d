"""GRAIL's extras can be installed together. This asks the package index, and installs nothing."""

import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

PROJECT = Path(__file__).resolve().parents[2] / "pyproject.toml"


def test_all_extras_resolve_together_to_a_vllm_that_trl_supports():
    options = "--all-extras --quiet --no-header --no-annotate --python-platform x86_64-manylinux_2_36"
    command = [sys.executable, "-m", "uv", "pip", "compile", PROJECT, *options.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    pins = dict(line.split("==") for line in done.stdout.split())
    [supported] = [one for one in map(Requirement, requires("trl")) if one.name == "vllm"]
    assert pins["vllm"] in supported.specifier

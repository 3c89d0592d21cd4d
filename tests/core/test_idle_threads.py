"""A command's idle threads sleep, unless its user has said otherwise."""

import os
import subprocess
import sys

import pytest

from grail.core.runtime import SLEEPING_THREADS

# The settings count only if they are there when a numerical library is first imported.
WATCHED_COMMAND = """
import os, sys
def watch(event, arguments):
    if event == "import" and arguments[0] in ("numpy", "torch", "xgboost"):
        print(os.environ.get("OMP_WAIT_POLICY"), os.environ.get("OPENBLAS_THREAD_TIMEOUT"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
from grail.cli import main
main()
"""


@pytest.mark.parametrize(("own", "seen"), [({}, "PASSIVE 4"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE 4")])
def test_threads_are_told_to_sleep_before_a_numerical_library_is_loaded(tmp_path, own, seen):
    bare = {name: value for name, value in os.environ.items() if name not in SLEEPING_THREADS}
    command = [sys.executable, "-c", WATCHED_COMMAND, "import", "example", "--out", tmp_path / "data"]
    ended = subprocess.run(command, env=bare | own, capture_output=True, text=True, check=True)
    assert ended.stdout.strip() == seen

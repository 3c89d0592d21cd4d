"""The `grail` command in a process of its own, forked from one that has imported the slow libraries.

Importing them takes longer than most commands do. GRAIL's own modules are still imported anew each time.
The walk-throughs, the installed package, the image, the chart's pods and `cluster up` start from nothing.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

LIBRARIES = [
    *("pandas", "scipy.stats", "sklearn.linear_model", "statsmodels.api", "matplotlib.figure", "openai"),
    *("torch", "torch._dynamo", "peft", "sentence_transformers", "transformers.models.llama.modeling_llama"),
]
# What the command and the services set before they import these libraries, which read it only then.
QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error"}
READ_AT_START = ("HF_", "TRANSFORMERS_", "PYTHONIOENCODING")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(LIBRARIES)


def read_on_import(environment):
    names = {name for name in environment if name.startswith(READ_AT_START)} - set(QUIET)
    return {name: environment[name] for name in names}


USUAL = read_on_import(os.environ)


def start(*arguments, stdout=os.devnull, stderr=os.devnull, env=None):
    """Its output is added to the files given. With another hub or encoding, it starts from nothing."""
    words, env = list(map(str, arguments)), dict(env or os.environ)
    if read_on_import(env) == USUAL:
        return Forked(words, str(stdout), str(stderr), env)
    with Path(stdout).open("a") as out, Path(stderr).open("a") as err:
        return subprocess.Popen([sys.executable, "-m", "grail", *words], stdout=out, stderr=err, env=env)


def run(*arguments, env=None, timeout=900):
    """As `subprocess.run`, with the output as text."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = start(*arguments, stdout=out, stderr=err, env=env)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, code, out.read_text(), err.read_text())


class Forked:
    """Has what the tests use of `subprocess.Popen`."""

    def __init__(self, words, stdout, stderr, environment):
        with mock.patch.dict(os.environ, QUIET | {"OMP_NUM_THREADS": "1"}):
            multiprocessing.forkserver.ensure_running()
        self._process = FORKS.Process(target=_grail, args=(words, stdout, stderr, environment), daemon=True)
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("grail", timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _grail(words, stdout, stderr, environment):
    for number, path in enumerate((stdout, stderr), start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["grail", *words]
    runpy.run_module("grail", run_name="__main__")

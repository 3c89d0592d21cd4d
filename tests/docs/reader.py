"""Someone who does what a page says, word for word."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.docs.pages import ROOT

PROGRAMS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
PATH = [Path(sys.executable).parent, ROOT / "build/programs/bin", os.environ["PATH"]]
ENVIRONMENT = os.environ | {"PATH": os.pathsep.join(map(str, PATH)), "OMP_NUM_THREADS": "1"}


class Reader(ExitStack):
    """On leaving, it presses Ctrl-C in each terminal that it has left running, the newest first."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.exit_codes = folder, []

    def follow(self, blocks):
        """Gives all that was printed."""
        return "".join(map(self._do, blocks))

    def _do(self, block):
        if block.saved_as:
            (self.folder / block.saved_as).write_text(block.text, encoding="utf-8")
            return ""
        command = [*PROGRAMS[block.language], block.text]
        if "keeps running" in block.text:
            return self._leave_running(command)
        done = subprocess.run(
            command, cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, f"{block.text}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def _leave_running(self, command):
        log = self.folder / f"terminal-{time.monotonic_ns()}.log"
        with log.open("w") as file:
            terminal = subprocess.Popen(
                command, cwd=self.folder, env=ENVIRONMENT, stdout=file, stderr=file, start_new_session=True
            )
        self.callback(self._interrupt, terminal)
        deadline = time.monotonic() + 600
        while "\nReady" not in "\n" + log.read_text():
            assert terminal.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        return ""

    def _interrupt(self, terminal):
        with suppress(ProcessLookupError):
            os.killpg(terminal.pid, signal.SIGINT)
        try:
            self.exit_codes.append(terminal.wait(120))
        except subprocess.TimeoutExpired:
            os.killpg(terminal.pid, signal.SIGKILL)
            raise

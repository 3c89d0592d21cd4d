import subprocess
import sys
from pathlib import Path

import pytest

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def key_file(tmp_path_factory):
    """Keeps the tests out of the user's own configuration folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAIL_KEY_FILE", str(tmp_path_factory.mktemp("config") / "key"))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return REAL_DATA


@pytest.fixture(scope="session")
def grail():
    """Runs the command as a user does."""

    def run(*arguments):
        command = [sys.executable, "-m", "grail", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True)

    return run

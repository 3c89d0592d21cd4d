from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

from grail.core.runtime import collect_less_often
from tests import warm

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
WALK_THROUGHS = ("test_auditor", "test_readme", "test_pilot", "test_experimenter")

collect_less_often()


def pytest_collection_modifyitems(config, items):
    """Orders files as xdist does, by their number of tests, but starts with the walk-throughs.

    Each of those is one long test, and would otherwise keep one worker busy after the rest had finished.
    """
    if not config.getoption("loadscopereorder", True):
        tests = Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.stem not in WALK_THROUGHS, -tests[item.path]))


@pytest.fixture(scope="session", autouse=True)
def key_file(tmp_path_factory):
    """Keeps the tests out of the user's own configuration folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAIL_KEY_FILE", str(tmp_path_factory.mktemp("config") / "key"))
        yield


@pytest.fixture(scope="session", autouse=True)
def plot_layout():
    """Plots are drawn without fitting their margins, which takes as long as all the rest of a plot.

    The browser's tests, and every command that runs in a process of its own, do fit them.
    """
    with mock.patch.dict("grail.report.page.STYLE", {"figure.constrained_layout.use": False}):
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return REAL_DATA


@pytest.fixture(scope="session")
def grail():
    """Runs the command as a user does."""
    return warm.run

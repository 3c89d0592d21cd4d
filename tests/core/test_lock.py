import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from grail.core import lock as lease
from grail.core.errors import GrailError, InUse
from grail.core.lock import LOCK, locked, locked_file, locks_out
from grail.core.store import Store

HOLDER = """
import sys
from grail.core.lock import locked
with locked(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["", "memory://"], ids=["folder", "bucket"])
def out(request, tmp_path):
    return f"{request.param}{tmp_path}/new/out"


def enter(out, lock=locked):
    with lock(out):
        return True


def test_a_second_writer_is_refused_until_the_first_ends(out):
    with locked(out), ThreadPoolExecutor() as threads:
        with pytest.raises(InUse, match="Another command is writing"):
            enter(f"{out}/")
        with pytest.raises(InUse):
            threads.submit(enter, out).result()
        assert enter(f"{out}-2")
    assert enter(out)


def test_an_error_releases_it_and_leaves_nothing(out, tmp_path):
    with pytest.raises(ZeroDivisionError), locked(out):
        raise ZeroDivisionError
    assert not Store(out).names() and not any(tmp_path.iterdir())
    assert enter(out)


def test_a_killed_holder_leaves_no_lock(tmp_path):
    (tmp_path / "link").symlink_to(out := tmp_path / "out")
    command = [sys.executable, "-c", HOLDER, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        with pytest.raises(InUse):
            enter(tmp_path / "link")
        holder.kill()
    assert enter(out) and not any(out.iterdir())


def test_files_in_one_folder_are_held_apart(tmp_path):
    with locked_file(tmp_path / "a.csv"):
        assert enter(tmp_path / "b.csv", locked_file)
        with pytest.raises(InUse, match=r"a\.csv"):
            enter(tmp_path / "a.csv", locked_file)
    assert not any(tmp_path.iterdir())


def test_a_dry_run_needs_no_lock(tmp_path):
    @locks_out
    def command(out, dry_run=False):
        return "ran"

    with locked(tmp_path):
        assert command(tmp_path, dry_run=True) == "ran"


def test_a_lease_from_another_machine_holds_until_it_lapses(tmp_path):
    leases = Store(out := f"memory://{tmp_path}") / LOCK
    leases.write_json("1.json", {"holder": "elsewhere", "until": time.time() + 600})
    with pytest.raises(InUse, match=r"try again in \d+ seconds"):
        enter(out)
    leases.write_json("1.json", {"holder": "elsewhere", "until": time.time() - 1})
    assert enter(out) and not leases.names()


def test_of_two_that_claim_a_lease_at_once_one_is_refused(tmp_path, monkeypatch):
    with locked(out := f"memory://{tmp_path}"), monkeypatch.context() as patch, pytest.raises(InUse):
        patch.setattr(lease, "_newest", lambda _: (0, {}))  # what it saw just before the other's claim
        enter(out)


def test_a_lease_is_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWALS", 6000)
    renewed, write, until = threading.Event(), Store.write_bytes, []

    def watched(store, name, content):
        write(store, name, content)
        until.append(json.loads(content)["until"])
        renewed.set()

    monkeypatch.setattr(Store, "write_bytes", watched)
    with locked(f"memory://{tmp_path}"):
        assert renewed.wait(60) and until[0] > time.time()


def test_a_holder_that_lost_its_lease_says_so_and_leaves_the_new_one(tmp_path):
    leases = Store(out := f"memory://{tmp_path}") / LOCK
    with pytest.raises(GrailError, match="may be mixed"), locked(out):
        leases.write_json("2.json", {"holder": "elsewhere", "until": time.time() + 600})
    assert leases.exists("2.json")

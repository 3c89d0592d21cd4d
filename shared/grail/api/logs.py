"""Describing a log, checking it, and writing one."""

from pathlib import Path

import tomli_w

from grail.core.errors import InputError
from grail.core.lock import locked_file, locks_out
from grail.core.store import Store
from grail.examples.world import example_world
from grail.logs import audit as checks
from grail.logs.drafting.draft import Draft, draft
from grail.logs.export import check_free, csv_bytes
from grail.logs.importers.writing import check_out, replace_data_set
from grail.logs.reading import Data, find_description, load


def init(folder: str | Path, out: str | Path | None = None, *, overwrite: bool = False) -> Draft:
    """Drafts a `dataset.toml` for the tables in a folder, and writes it there or to `out`."""
    folder = Path(folder)
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the folder that holds your tables.")
    path = Path(out or find_description(folder) or folder / "dataset.toml")
    with locked_file(path):
        check_free(path, overwrite=overwrite)
        drafted = draft(folder)
        Store(path.parent).write_bytes(path.name, drafted.text.encode())
    return drafted


def audit(data: Data) -> checks.Audit:
    """What is wrong with a log, and what to keep in mind when reading results from it."""
    return checks.audit(load(data))


@locks_out
def import_example(out: str | Path, *, people: int = 800, seed: int = 0, overwrite: bool = False) -> None:
    """Writes a synthetic log, with the true probability of each option in `truth.csv`."""
    if people < 1:
        raise InputError("Give --people a number above 0.")
    check_out(out, [], overwrite=overwrite)
    world = example_world(seed, people)
    files = {
        f"{name}.csv": csv_bytes(getattr(world, name)) for name in ("events", "people", "items", "truth")
    }
    files["dataset.toml"] = tomli_w.dumps(world.description).encode()
    replace_data_set(out, files)

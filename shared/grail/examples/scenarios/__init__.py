"""Scenario files that come with GRAIL."""

from pathlib import Path

from grail.core.errors import InputError
from grail.simulation.scenario import Scenario, read_scenarios

FOLDER = Path(__file__).parent


def example_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def load_scenarios(source: str | Path) -> list[Scenario]:
    """Reads the file at this path or, if there is none, the example of this name."""
    if Path(source).is_file():
        return read_scenarios(source)
    if str(source) in example_files():
        return read_scenarios(FOLDER / f"{source}.toml")
    raise InputError(
        f"{source} is neither a file nor an example scenario. Check the path, or use one of: "
        f"{', '.join(example_files())}."
    )

"""Pins what a release promises, in pins.json. It refuses while a pin is broken with no upgrade step.

python -m tests.compatibility.pin
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.compatibility.samples import outputs
from tests.compatibility.surface import ROOT, breaches, interfaces

PATH = Path(__file__).with_name("pins.json")


def read_pins():
    return json.loads(PATH.read_text(encoding="utf-8"))


def unannounced(broken, breaks, changelog=None):
    """The broken pins for which `breaks` quotes no upgrade step that the changelog has."""
    text = " ".join((changelog or (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")).split())
    return [line for line in broken if not (breaks.get(line, "").strip() and breaks[line] in text)]


def write_pins(pins):
    """One name to a line, so that a change is easy to review."""
    sections = []
    for kind, names in pins.items():
        lines = [f"\n  {json.dumps(name)}: {json.dumps(facts)}" for name, facts in sorted(names.items())]
        sections.append(f' "{kind}": {{' + ",".join(lines) + "\n }")
    PATH.write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")


def main():
    pins = read_pins()
    with tempfile.TemporaryDirectory() as folder:
        current = {"interfaces": interfaces(), "outputs": outputs(Path(folder))}
    broken = [line for kind in current for line in breaches(pins[kind], current[kind])]
    if refused := unannounced(broken, pins["breaks"]):
        sys.exit("\n".join(["Nothing was pinned, because users depend on these:", *refused]))
    write_pins({"breaks": {}} | current)
    print(f"{PATH.name} holds {sum(map(len, current.values())):,} names.")


if __name__ == "__main__":
    main()

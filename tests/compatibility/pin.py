"""Adds what is new to pins.json. It refuses while anything that is pinned is broken.

python -m tests.compatibility.pin
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.compatibility.samples import outputs
from tests.compatibility.surface import breaches, interfaces

PATH = Path(__file__).with_name("pins.json")


def read_pins():
    return json.loads(PATH.read_text(encoding="utf-8"))


def main():
    pins = read_pins() if PATH.exists() else {"interfaces": {}, "outputs": {}}
    with tempfile.TemporaryDirectory() as folder:
        current = {"interfaces": interfaces(pins["interfaces"]), "outputs": outputs(Path(folder))}
    if broken := [line for kind in pins for line in breaches(pins[kind], current[kind])]:
        sys.exit("\n".join(["Nothing was pinned, because users depend on these:", *broken]))
    sections = []
    for kind, names in current.items():
        lines = [f"  {json.dumps(name)}: {json.dumps(facts)}" for name, facts in sorted(names.items())]
        sections.append(f' "{kind}": {{\n' + ",\n".join(lines) + "\n }")
    PATH.write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")
    print(f"{PATH.name} holds {sum(map(len, current.values())):,} names.")


if __name__ == "__main__":
    main()

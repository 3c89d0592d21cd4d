"""`grail train` alone, and then twice at once: python -m tests.benchmarks.sharing [FLAG…]

The flags go to `grail train`. The commands inherit this environment, so set no threads in it.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks.children import measure_command
from tests.conftest import REAL_DATA

AT_MOST = 2.5


def main(*flags):
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        if not (data := REAL_DATA / "youtube-wage").is_dir():
            measure_command("import", "example", "--people", 200, "--out", data := Path(name, "data"))

        def train(out):
            return measure_command("train", data, *flags, "--out", Path(name, out))

        # Together first, so that cold caches do not flatter the ratio.
        together, alone = list(pool.map(train, ["first", "second"])), train("alone")
    ratio = max(one["seconds"] for one in together) / alone["seconds"]
    print(json.dumps({"ratio": round(ratio, 2), "at_most": AT_MOST, "alone": alone, "together": together}))
    if ratio > AT_MOST:
        sys.exit(f"Two commands at once took {ratio:.2f} times as long as one alone, and may take {AT_MOST}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

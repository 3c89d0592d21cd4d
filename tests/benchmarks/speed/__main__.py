"""`make bench`: each of GRAIL's paths beside what its users would otherwise run."""

import argparse
import json
import os
import time
from pathlib import Path
from unittest import mock

from tests.benchmarks.children import apart
from tests.benchmarks.speed.suite import BENCHMARKS, measure
from tests.conftest import REAL_DATA

REAL_LOG = REAL_DATA / "youtube-wage"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--data", type=Path, default=REAL_LOG if REAL_LOG.is_dir() else None, help="to score")
    parser.add_argument("--out", type=Path, default=Path("build/bench.json"))
    parser.add_argument("--repeats", type=int)
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(exist_ok=True)
    # The pairs that are not named keep their earlier figures.
    earlier = json.loads(arguments.out.read_text()) if arguments.out.exists() else {}
    results = {name: earlier[name] for name in BENCHMARKS if name in earlier}
    for name in arguments.names:
        benchmark, start = BENCHMARKS[name], time.monotonic()
        print(f"{name}: ", end="", flush=True)
        with mock.patch.dict(os.environ, benchmark.environment):
            found = results[name] = apart(measure, name, arguments.data, arguments.repeats)
        arguments.out.write_text(json.dumps(results, indent=2))
        print(
            f"{found['ratio']:.3g} ({found['spread'][0]:.3g} to {found['spread'][1]:.3g}), "
            f"{'meets' if found['ratio'] >= benchmark.at_least else 'MISSES'} {benchmark.at_least}. "
            f"{found['ours']['rate']:.3g} against {found['peer']['rate']:.3g} {found['unit']}. "
            f"It took {time.monotonic() - start:.0f} s.",
            flush=True,
        )


main()

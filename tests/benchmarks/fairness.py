"""One caller's latency while another floods the action service, as a multiple of its idle latency.

python -m tests.benchmarks.fairness
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from grail_services.wire.batches import batch_arrays, pack
from tests.benchmarks.speed import peers
from tests.benchmarks.speed.serving import action_service, median_latency, request

AT_MOST, CALLS = 3, 60


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a folder in which to keep the model for the next run")
    with action_service(parser.parse_args().model) as served:
        many = served.choices[np.arange(30_000) % len(served.choices)]
        small, call, ratios = request(situations=served.people[2:3]), peers.connect(served.address), []
        floods = {
            "32 calls of 30,000 packed people": (
                request(packed=pack(batch_arrays(many.states, many.slates))),
                32,
            ),
            "32 calls of 200 described people": (request(situations=served.people), 32),
            "64 single predictions": (small, 64),
        }
        call(small)
        for name, (message, threads) in floods.items():
            idle = median_latency(call, [small] * CALLS)
            with peers.running(peers.flood, served.address, message, threads, served.folder):
                flooded = median_latency(call, [small] * CALLS)
            ratios.append(flooded / idle)
            print(
                f"{name}: {1000 * idle:.1f} ms idle, {1000 * flooded:.1f} flooded, {ratios[-1]:.2f} times.",
                flush=True,
            )
            time.sleep(1)  # for the service to drop the flood's calls
    sys.exit(f"MISSES {AT_MOST}." if max(ratios) > AT_MOST else 0)


if __name__ == "__main__":
    main()

"""Runs one simulation on a cluster and in one process, and checks that the rollouts are the same."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from tools.broker import Broker, free_ports

PORTS = 20
GRAIL = [sys.executable, "-m", "grail"]


def grail(*arguments: object) -> None:
    print("$ grail", *arguments, flush=True)
    subprocess.run([*GRAIL, *map(str, arguments)], check=True)


def main(folder: Path) -> None:
    for name in ("kafka", "store"):
        shutil.rmtree(folder / name, ignore_errors=True)
    data, model = folder / "data", folder / "model"
    grail("import", "example", "--out", data, "--overwrite")
    grail("train", data, "--out", model, "--overwrite")
    simulation = ["simulate", model, data, "--scenario", "example-world", "--overwrite"]
    grail(*simulation, "--out", folder / "embedded")

    print(f"Starting Kafka and the cluster. Their logs are in {folder}.", flush=True)
    with Broker(folder / "kafka") as broker, (folder / "cluster.log").open("w") as log:
        port = free_ports(PORTS)
        up = ["cluster", "up", "--brokers", broker.address, "--first-port", str(port)]
        up += ["--store", str(folder / "store")]
        print("$ grail", *up, flush=True)
        with subprocess.Popen([*GRAIL, *up], stdout=subprocess.PIPE, stderr=log, text=True) as cluster:
            try:
                if not any(line.startswith("Ready.") for line in cluster.stdout or ()):
                    sys.exit(f"The cluster did not start. See {log.name}.")
                submit = ["cluster", "submit", *simulation, "--coordinator", f"127.0.0.1:{port}"]
                grail(*submit, "--out", folder / "cluster")
            finally:
                cluster.terminate()

    ours, theirs = (pd.read_parquet(folder / name / "rollouts.parquet") for name in ("cluster", "embedded"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)
    print(f"Both ways gave the same {len(ours):,} steps. Open {folder}/cluster/report.html")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

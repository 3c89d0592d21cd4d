"""One Apache Kafka broker as a plain process on loopback, for the demo, the walk-through and the tests.

python -m tools.broker FOLDER runs one on Kafka's usual port, until it is stopped.
"""

import itertools
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

LIBRARIES = Path(__file__).resolve().parents[1] / "build/kafka/libs"
JAVA = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{LIBRARIES}/*"]
USUAL_PORT = 9092
CLUSTER_ID = "Z3JhaWwtZGVtby1icm9rZQ"
BLOCK = 500  # ports


def _own_ports() -> Iterator[int]:
    """A block that this process claims by holding its first port, so that tests beside it get others."""
    for first in range(20_000, 32_000, BLOCK):  # below those that the system hands to outgoing connections
        try:
            _held.append(socket.create_server(("127.0.0.1", first)))
        except OSError:
            continue
        yield from range(first + 1, first + BLOCK)


_held: list[socket.socket] = []
_unused = _own_ports()


def free_ports(count: int = 1) -> int:
    """The first of that many in a row. None is given twice."""
    while len(ports := list(itertools.islice(_unused, count))) == count:
        try:
            for port in range(ports[0], ports[0] + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return ports[0]
    raise RuntimeError(f"No {count} ports in a row are free.")


class Broker:
    """`secure` holds the properties of a second listener, SECURE, at `secure_address`."""

    def __init__(
        self,
        folder: Path,
        secure: dict[str, str] | None = None,
        users: dict[str, str] | None = None,
        port: int | None = None,
    ):
        port = port or free_ports(3)
        self.address, controller, self.secure_address = (f"127.0.0.1:{port + n}" for n in range(3))
        listeners = f"PLAINTEXT://{self.address}" + (f",SECURE://{self.secure_address}" if secure else "")
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
            "log.dirs": folder.resolve() / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            **(secure or {}),
        }
        folder.mkdir(parents=True, exist_ok=True)
        self._properties, self._log = folder / "server.properties", folder / "broker.log"
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        command = [*JAVA, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", str(self._properties)]
        command.append("--ignore-formatted")
        for name, password in (users or {}).items():
            command += ["--add-scram", f"SCRAM-SHA-512=[name={name},password={password}]"]
        formatted = subprocess.run(command, capture_output=True, text=True)
        if formatted.returncode:
            raise RuntimeError(f"Kafka could not format its folder:\n{formatted.stdout}{formatted.stderr}")

    def start(self) -> None:
        with self._log.open("w") as log:
            command = [*JAVA, "kafka.Kafka", str(self._properties)]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            self._wait_until_started()
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _wait_until_started(self) -> None:
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in self._log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self._log.read_text()[-3000:]}")
            time.sleep(0.2)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def main(folder: Path) -> None:
    # Kafka is in a session of its own, so it would outlive us.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    with Broker(folder, port=USUAL_PORT) as broker:
        print(f"Ready. Kafka: {broker.address}. Its log is in {folder}.", flush=True)
        signal.pause()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

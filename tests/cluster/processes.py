"""A cluster's processes, each of which a test can kill and start again."""

import json
import os
import time
import urllib.request

import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from grail.core.settings import merged
from grail_services.client import Client
from grail_services.layout import SERVICES
from grail_services.settings import Cluster
from tests import warm
from tools.broker import free_ports

ENVIRONMENT = {"OMP_NUM_THREADS": "1"}
EVERYONE = (*SERVICES, "learner", "worker", "worker-2")
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(condition, what, seconds=240):
    """The limit only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Never happened: {what}"
        time.sleep(0.05)
    return found


def get(url):
    with LOCAL.open(url, timeout=30) as reply:
        return reply.read().decode()


def answers(url):
    try:
        get(url)
    except OSError:
        return False
    return True


class Processes:
    def __init__(self, folder, names=EVERYONE, environment=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.names, self.running = folder, names, {}
        self.environment = os.environ | ENVIRONMENT | (environment or {})
        defaults = {
            "store": str(folder / "store"),
            "first_port": free_ports(20),
            "grpc": {"grace_seconds": 5},
        }
        self.file = folder / "cluster.toml"
        self.file.write_text(tomli_w.dumps(merged(defaults, settings)))
        self.settings = Cluster.layered([self.file])
        self.client = Client(self.settings)

    def __enter__(self):
        try:
            self.start(*self.names)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill(*self.running)

    def start(self, *names):
        for name in names:
            words = ["serve", name] if name in SERVICES else [name.partition("-")[0]]
            self.running[name] = self.spawn(name, *words, "--metrics-port", self.metrics_port(name))
        for name in names:
            until(lambda name=name: self._is_ready(name), f"{name} is ready")

    def spawn(self, name, *words):
        log = self.folder / f"{name}.log"
        log.touch()
        return warm.start(*self._command(words), env=self.environment, stdout=log, stderr=log)

    def kill(self, *names):
        for name in names:
            process = self.running.pop(name)
            process.kill()
            process.wait()

    def grail(self, *words):
        """Runs `grail cluster …` on this cluster."""
        return warm.run(*self._command(words), env=self.environment)

    def metrics_port(self, name):
        return self.settings.metrics_port(SERVICES[0]) + EVERYONE.index(name)

    def metrics(self, name):
        return get(f"http://127.0.0.1:{self.metrics_port(name)}/metrics")

    def metric(self, name, series, **labels):
        samples = (
            one for family in text_string_to_metric_families(self.metrics(name)) for one in family.samples
        )
        return sum(
            one.value for one in samples if one.name == series and labels.items() <= one.labels.items()
        )

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def events(self, name):
        return [json.loads(line) for line in self.log(name).splitlines()]

    def _command(self, words):
        return ["cluster", *words, "--cluster", self.file]

    def _is_ready(self, name):
        assert self.running[name].poll() is None, self.log(name)[-3000:]
        return answers(f"http://127.0.0.1:{self.metrics_port(name)}/readyz")

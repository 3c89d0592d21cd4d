"""The life of a long-running process: start, work in threads, and stop when told to."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

from grail.core.pretrained import Pin, permit_only, pin_with
from grail.core.progress import hide_progress
from grail_services.monitoring import metrics
from grail_services.monitoring.logs import log_as_json
from grail_services.monitoring.metrics import serve_probes
from grail_services.settings import Cluster

# Other libraries' notices would break the JSON lines.
QUIET = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_VERBOSITY": "error", "GRPC_VERBOSITY": "NONE"}

log = logging.getLogger(__name__)


class Interrupts:
    """Notes a signal to stop, for the main thread to poll.

    Python handles a signal in the main thread, and only while that runs, though the system may deliver it
    to any thread. An Event would not do: its lock may be held at that moment.
    """

    def __init__(self, *numbers: signal.Signals) -> None:
        self._has_come = False
        for number in numbers:
            signal.signal(number, self._note)

    def comes_within(self, seconds: float) -> bool:
        if not self._has_come:
            time.sleep(seconds)
        return self._has_come

    def _note(self, *_: object) -> None:
        self._has_come = True


class Process:
    """One process of a cluster. Make it before heavy imports, so that probes are answered meanwhile."""

    def __init__(
        self, cluster: Cluster, role: str, metrics_port: int | None, *, exit_code_if_told: int = 0
    ) -> None:
        cluster.check_exposure()
        self.cluster, self.role = cluster, role
        self.stopping = threading.Event()
        self._is_ready, self._exit_code = False, exit_code_if_told
        self._awaited: list[threading.Thread] = []
        for name, value in QUIET.items():
            os.environ.setdefault(name, value)
        hide_progress()
        log_as_json(role)
        metrics.PROCESS.labels(role).set_function(self.is_ready)
        serve_probes(cluster.host, metrics_port or cluster.metrics_port(role), self.is_ready)
        self._interrupts = Interrupts(signal.SIGTERM, signal.SIGINT)
        permit_only(cluster.models.permitted())
        pin_with(lambda model, commit: self._pin(model, commit))

    @cached_property
    def _pin(self) -> Pin:
        """The persona and game services may be on a machine that does not see the store."""
        from grail.core.store import Store
        from grail_services.client.coordinator import Coordinator
        from grail_services.rpc.channel import Channel
        from grail_services.storage.pins import Pins

        if self.role in ("persona", "game") and "coordinator" in self.cluster.addresses:
            return Coordinator(Channel(self.cluster, "coordinator")).pin
        return Pins(Store(self.cluster.store)).pin

    def is_ready(self) -> bool:
        return self._is_ready and not self.stopping.is_set()

    def start(self, work: Callable[[], object], *, awaited: bool = False) -> None:
        """If `work` raises, the process stops. Awaited work ends by itself once `stopping` is set."""

        def guarded() -> None:
            try:
                work()
            except Exception:
                log.exception("A part of this process failed, so it stops.")
                self.stop(1)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        if awaited:
            self._awaited.append(thread)

    def stop(self, exit_code: int) -> None:
        self._exit_code = exit_code
        self.stopping.set()

    def run(self) -> NoReturn:
        gc.freeze()  # or each full collection would hold up every call, to look through the libraries
        self._is_ready = True
        log.info("Ready.")
        while not self.stopping.is_set():
            if self._interrupts.comes_within(0.1):
                self.stopping.set()
        deadline = time.monotonic() + self.cluster.grpc.grace_seconds + 5
        for thread in self._awaited:
            thread.join(max(deadline - time.monotonic(), 0))
        log.info("Stopped.")
        logging.shutdown()
        # Threads that are still in native code would crash an orderly exit. Their work is done again.
        os._exit(self._exit_code)

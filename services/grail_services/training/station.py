"""What the scorer and the judge share: a signal comes in, gains something, and goes on."""

from abc import ABC, abstractmethod
from collections import deque
from functools import lru_cache

from grail.core.errors import InputError, NotFound
from grail.core.records import Tables
from grail.logs.dataset import load_tables
from grail.training.gail import Batch
from grail.training.settings import Training
from grail.v1.events_pb2 import Signal
from grail_services.bus.bus import Malformed
from grail_services.bus.consuming import Consumer
from grail_services.bus.topics import REWARDS, Topic
from grail_services.jobs.live import is_live
from grail_services.jobs.order import OPEN_JOBS, Site, Terms
from grail_services.process import Process
from grail_services.storage.course import Course
from grail_services.storage.ids import DATA
from grail_services.storage.leases import lease
from grail_services.wire.signals import read_task, signal_key


class Station(ABC):
    topic: Topic

    def __init__(self, process: Process, site: Site) -> None:
        self._process, self.site = process, site
        self.job = lru_cache(OPEN_JOBS)(self._open)
        self._survived: deque[str] = deque(maxlen=1000)

    def start(self) -> None:
        Consumer(self._process, self.site.bus, self.topic, Signal, self._handle).start()

    @abstractmethod
    def add_to(self, signal: Signal, task: Batch) -> Topic:
        """Returns where the signal goes next."""

    def course(self, signal: Signal) -> Course:
        return Course(self.site.storage.ledger.work(signal.job_id), signal.trainer)

    def _handle(self, signal: Signal) -> bool:
        if not is_live(signal, self.site.storage):
            return False
        if (key := signal_key(signal)) in self._survived:
            return self._pass_on(signal)
        # A step that killed the last process is the first that this one meets, so only that needs a lease.
        storage, name = self.site.storage, f"{self.topic.suffix}-{signal.trainer}-{signal.step}"
        work = storage.ledger.work(signal.job_id)
        with lease(work, name, signal.attempt, self._process, lambda: is_live(signal, storage)):
            was_needed = self._pass_on(signal)
        self._survived.append(key)
        return was_needed

    def _pass_on(self, signal: Signal) -> bool:
        try:
            task = read_task(signal, self.job(signal.job_id)[1])
        except (InputError, KeyError) as error:
            raise Malformed("It holds no task of its job.") from error
        try:
            onward = self.add_to(signal, task)
        except NotFound:
            if self.course(signal).is_settled(signal.step):
                return False  # a late duplicate, whose weights are gone
            raise
        if onward is REWARDS:
            signal.ClearField("task")  # the learner has it
        self.site.bus.send(onward, [(signal_key(signal), signal)])
        return True

    def _open(self, job_id: str) -> tuple[Terms, Tables, Training]:
        storage = self.site.storage
        terms = storage.ledger.order(job_id)["terms"]
        settings = Training.parse(Course(storage.ledger.work(job_id), 0).plan()["settings"], job_id)
        return terms, load_tables(storage.inputs.folder(terms["data_id"], DATA)), settings

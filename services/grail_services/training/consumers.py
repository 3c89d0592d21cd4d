"""What the scorer and the judge share: a signal comes in, gains something, and goes on."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from functools import lru_cache

from grail.core.errors import InputError, NotFound
from grail.core.protocols import Environment, Policy
from grail.core.records import Tables
from grail.features.encoder import Encoder, Encoding
from grail.logs.dataset import load_tables
from grail.training.gail import Batch, DiscriminatorTrainer, Rollouts
from grail.training.networks import untrained_discriminator
from grail.training.settings import Training
from grail.v1.events_pb2 import Signal
from grail_services.bus.consumer import Consumer, lease
from grail_services.bus.producer import Malformed
from grail_services.bus.topics import BATCHES, REWARDS, SCORED, Topic
from grail_services.jobs.live import is_live
from grail_services.jobs.order import OPEN_JOBS, Connections, Terms
from grail_services.process import Process
from grail_services.storage.ids import DATA, snapshot_version
from grail_services.storage.store import TrainerStore
from grail_services.training.transport import (
    pack_collected,
    pack_verdict,
    read_collected,
    read_task,
    signal_key,
)


class Station(ABC):
    topic: Topic

    def __init__(self, process: Process, site: Connections) -> None:
        self._process, self.site = process, site
        self.job = lru_cache(OPEN_JOBS)(self._open)
        self._survived: deque[str] = deque(maxlen=1000)

    def start(self) -> None:
        Consumer(self._process, self.site.bus, self.topic, Signal, self._handle).start()

    @abstractmethod
    def add_to(self, signal: Signal, task: Batch) -> Topic:
        """Returns where the signal goes next."""

    def course(self, signal: Signal) -> TrainerStore:
        return TrainerStore(self.site.storage.ledger.work(signal.job_id), signal.trainer)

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
        settings = Training.parse(TrainerStore(storage.ledger.work(job_id), 0).plan()["settings"], job_id)
        return terms, load_tables(storage.inputs.folder(terms["data_id"], DATA)), settings


# MERGED: A worker's part in training: the action service scores logged slates, and rolls the policy out.
class Scorer(Station):
    topic = BATCHES

    def __init__(self, process: Process, site: Connections) -> None:
        super().__init__(process, site)
        self._environment = lru_cache(OPEN_JOBS)(self._make_environment)

    def add_to(self, signal: Signal, task: Batch) -> Topic:
        terms, tables, settings = self.job(signal.job_id)

        def policy(version: int) -> Policy:
            return self.site.client.policy(
                snapshot_version(signal.job_id, signal.trainer, version), terms["data_id"], tables
            )

        batch, current = (task.choices.states, task.choices.slates), policy(signal.version)
        chances, reference = current.probabilities(*batch), None
        if signal.with_reference:
            reference = policy(0).probabilities(*batch) if signal.version else chances
        rollouts = task.roll_out(current, None if task.starts is None else self._environment(signal.job_id))
        signal.collected.CopyFrom(pack_collected(Rollouts(chances, reference, rollouts)))
        return SCORED if settings.uses_discriminator else REWARDS

    def _make_environment(self, job_id: str) -> Environment | None:
        # These load PyTorch, and only training on rollouts needs them.
        from grail.jobs.scenarios import training_environment
        from grail_services.jobs.training import TrainingOrder

        order = TrainingOrder(job_id, self.job(job_id)[0], self.site)
        return training_environment(order.config, order.dataset, order.terms["seed"], order.scenario)


# MERGED: The discriminator's part in training: it learns from each scored batch, and rewards it.
OPEN_ADVERSARIES = 12


@dataclass(frozen=True)
class _Held:
    adversary: DiscriminatorTrainer
    next_step: int


class Judge(Station):
    """A step always starts from the stored state before it, so one that comes twice is learned once."""

    topic = SCORED

    def __init__(self, process: Process, site: Connections) -> None:
        super().__init__(process, site)
        self._held: dict[str, _Held] = {}  # the last used is last

    def add_to(self, signal: Signal, task: Batch) -> Topic:
        try:
            collected = read_collected(signal, self.job(signal.job_id)[1])
        except (InputError, KeyError) as error:
            raise Malformed("It has not been scored.") from error
        course, key = self.course(signal), signal_key(signal)
        held = self._held.pop(key, None)
        adversary = held.adversary if held and signal.step else self._untrained(signal, task)
        if signal.step and not (held and held.next_step == signal.step):
            adversary.optimiser.restore(course.discriminator(signal.step))
        signal.verdict.CopyFrom(pack_verdict(adversary.step(task, collected)))
        course.write_discriminator(signal.step + 1, adversary.optimiser.state())
        self._held[key] = _Held(adversary, signal.step + 1)
        if len(self._held) > OPEN_ADVERSARIES:
            del self._held[next(iter(self._held))]
        return REWARDS

    def _untrained(self, signal: Signal, task: Batch) -> DiscriminatorTrainer:
        terms, _, settings = self.job(signal.job_id)
        encoder = Encoder(Encoding.parse(self.course(signal).plan()["encoding"], signal.job_id))
        discriminator = untrained_discriminator(settings, encoder, task.choices, terms["seed"])
        if discriminator is None:
            raise Malformed("Its job has no discriminator.")
        return DiscriminatorTrainer(discriminator, settings)

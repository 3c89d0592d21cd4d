"""The learner's end of the round: tasks out, rewards in, and each new version announced."""

import logging
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from kafka import KafkaConsumer
from kafka.errors import KafkaError

from grail.core.protocols import Step, TrainablePolicy
from grail.core.records import Choices, NamedArrays, Tables, branch, nest
from grail.features.encoder import Encoding
from grail.policies.registry import save_policy
from grail.training.gail import Batch, Rewards, Rollouts
from grail.training.settings import Training
from grail.v1.events_pb2 import Signal, Unit
from grail.v1.states_pb2 import Arrays
from grail_services.bus.connection import open_tail
from grail_services.bus.consumer import Superseded
from grail_services.bus.producer import Malformed, parse
from grail_services.bus.topics import BATCHES, REWARDS
from grail_services.jobs.live import is_live
from grail_services.jobs.order import Connections
from grail_services.monitoring import metrics
from grail_services.storage.ids import snapshot_version
from grail_services.storage.store import Deployment, TrainerStore
from grail_services.wire.batches import Named, batch_arrays, pack, read_slates, read_states, unpack


# MERGED: Training signals as arrays.
def signal_key(signal: Signal) -> str:
    """One trainer's steps share a partition, and so reach the discriminator in order."""
    return f"{signal.job_id}.{signal.trainer}"


def pack_task(task: Batch) -> Arrays:
    starts = {} if task.starts is None else batch_arrays(task.starts)
    numbers = {"penalty": np.array(task.penalty), "first_replicate": np.array(task.first_replicate)}
    return pack(numbers | nest(choices=_choice_arrays(task.choices), starts=starts))


def read_task(signal: Signal, tables: Tables) -> Batch:
    arrays = unpack(signal.task)
    choices, starts = _choices(branch(arrays, "choices"), tables), branch(arrays, "starts")
    first = int(arrays["first_replicate"])
    return Batch(
        signal.step, choices, float(arrays["penalty"]), read_states(starts, tables) if starts else None, first
    )


def pack_collected(collected: Rollouts) -> Arrays:
    steps = {
        str(number): {"rows": step.rows, "probabilities": step.probabilities, **_choice_arrays(step.choices)}
        for number, step in enumerate(collected.steps)
    }
    reference = {} if collected.reference is None else {"reference": collected.reference}
    return pack(
        {
            "probabilities": collected.probabilities,
            "steps": np.array(len(steps)),
            **reference,
            **nest(**steps),
        }
    )


def read_collected(signal: Signal, tables: Tables) -> Rollouts:
    arrays = unpack(signal.collected)
    steps = (branch(arrays, str(number)) for number in range(arrays["steps"]))
    rollouts = [Step(step["rows"], _choices(step, tables), step["probabilities"]) for step in steps]
    return Rollouts(arrays["probabilities"], arrays.get("reference"), rollouts)


def pack_verdict(verdict: Rewards) -> Arrays:
    rollouts = {str(number): rewards for number, rewards in enumerate(verdict.steps)}
    numbers = {"loss": np.array(verdict.loss), "accuracy": np.array(verdict.accuracy)}
    return pack({"rewards": verdict.logged, **numbers, **nest(rollouts=rollouts)})


def read_verdict(signal: Signal) -> Rewards | None:
    if not signal.HasField("verdict"):
        return None
    arrays = unpack(signal.verdict)
    rollouts = branch(arrays, "rollouts")
    in_order = [rollouts[str(number)] for number in range(len(rollouts))]
    return Rewards(arrays["rewards"], in_order, float(arrays["loss"]), float(arrays["accuracy"]))


def _choice_arrays(choices: Choices) -> Named:
    made = {"chosen": choices.chosen, "can_decline": np.array(choices.can_decline)}
    return batch_arrays(choices.states, choices.slates) | made


def _choices(arrays: Named, tables: Tables) -> Choices:
    states, slates = read_states(arrays, tables), read_slates(arrays, tables)
    return Choices(states, slates, arrays["chosen"], bool(arrays["can_decline"]))


PROGRESS = "progress.json"
ASK_AGAIN_SECONDS = 600  # only a message that expired, or a broker's lost disk, needs this

log = logging.getLogger(__name__)


class Relays:
    """One job's trainers share a reader. It commits nothing: a learner that resumes asks again."""

    def __init__(
        self, job_id: str, attempt: int, terms: Mapping[str, Any], tables: Tables, site: Connections
    ) -> None:
        self.job_id, self.attempt, self.terms, self.tables, self.site = job_id, attempt, terms, tables, site
        self.work = site.storage.ledger.work(job_id)
        self._trainers = 0
        self._asked: dict[tuple[int, int], Signal] = {}
        self._answers: dict[tuple[int, int], Signal] = {}
        self._reader: KafkaConsumer | None = None
        self._checked_at = 0.0

    def open(self, policy: TrainablePolicy, encoding: Encoding, settings: Training) -> "KafkaRelay":
        course = TrainerStore(self.work, self._trainers)
        course.write_plan(settings=settings.model_dump(), encoding=encoding.model_dump())
        if not course.untrained.exists("policy.json"):
            save_policy(policy, course.untrained)
        self._trainers += 1
        return KafkaRelay(self, self._trainers - 1, course, settings.steps)

    def ask(self, signal: Signal) -> None:
        self._asked[signal.trainer, signal.step] = signal
        if self._reader:
            self.site.bus.send(BATCHES, [(signal_key(signal), signal)])

    def answer(self, trainer: int, step: int) -> Signal:
        since = time.monotonic()
        while (trainer, step) not in self._answers:
            self._check_live()
            try:
                self._listen()
            except KafkaError:
                log.warning("Waiting for Kafka.", exc_info=True)
                self._hang_up()
                time.sleep(1)
            if time.monotonic() - since > ASK_AGAIN_SECONDS:
                log.warning("Step %d has had no answer. Check the workers and the discriminator.", step)
                self._hang_up()
                since = time.monotonic()
        return self._answers.pop((trainer, step))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hang_up()
        for gauge in metrics.TRAINING.values():
            gauge.remove(self.job_id)

    def _listen(self) -> None:
        if self._reader is None:
            # Nothing is asked before it can be heard.
            self._reader = open_tail(self.site.bus.kafka, REWARDS)
            self.site.bus.send(BATCHES, [(signal_key(signal), signal) for signal in self._asked.values()])
        for records in self._reader.poll(500).values():
            for record in records:
                if (record.key or b"").startswith(self.job_id.encode()):
                    self._take(record)

    def _take(self, record: Any) -> None:
        try:
            signal = parse(record, Signal, REWARDS)
        except Malformed as error:
            self.site.bus.bury(record, error.reason, str(error))
            return
        if signal.HasField("collected") and (place := (signal.trainer, signal.step)) in self._asked:
            del self._asked[place]
            self._answers[place] = signal

    def _hang_up(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _check_live(self) -> None:
        if time.monotonic() - self._checked_at > 1:
            self._checked_at = time.monotonic()
            if not is_live(Unit(job_id=self.job_id, attempt=self.attempt), self.site.storage):
                raise Superseded


class KafkaRelay:
    """Satisfies `Relay`. Trainer 0 holds the policy itself, so only it is announced and measured."""

    def __init__(self, job: Relays, trainer: int, course: TrainerStore, steps: int) -> None:
        self._job, self._trainer, self._course, self._steps = job, trainer, course, steps
        self.max_staleness: int = job.terms["max_staleness"]
        self._reported_at = 0.0
        self._measure({"planned_steps": steps})

    def publish(self, version: int, weights: NamedArrays) -> None:
        job = self._job
        self._course.write_weights(version, weights)
        if not self._trainer:
            release = Deployment(snapshot_version(job.job_id, 0, version), job.terms["data_id"])
            job.site.storage.names.announce(job.job_id, release, job.site.bus)

    def request(self, task: Batch, version: int, *, with_reference: bool) -> None:
        place: dict[str, Any] = {"trainer": self._trainer, "step": task.step, "version": version}
        job = self._job
        job.ask(
            Signal(
                job_id=job.job_id,
                attempt=job.attempt,
                with_reference=with_reference,
                task=pack_task(task),
                **place,
            )
        )

    def receive(self, step: int) -> tuple[Rollouts, Rewards | None]:
        signal = self._job.answer(self._trainer, step)
        return read_collected(signal, self._job.tables), read_verdict(signal)

    def report(self, step: int, signs: Mapping[str, float]) -> None:
        self._measure({"step": step, **signs})
        if not self._trainer and time.monotonic() - self._reported_at > 0.5:
            self._reported_at = time.monotonic()
            self._job.work.write_json(PROGRESS, [step, self._steps])

    def settle(self, step: int) -> None:
        self._course.settle(step, self.max_staleness)

    def discriminator_state(self, step: int) -> NamedArrays:
        return self._course.discriminator(step)

    def _measure(self, signs: Mapping[str, float]) -> None:
        for name, value in (
            {**signs, "last_step_timestamp_seconds": time.time()}.items() if not self._trainer else ()
        ):
            metrics.TRAINING[name].labels(self._job.job_id).set(value)

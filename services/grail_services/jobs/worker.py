"""Taking units from Kafka. A learner is a worker whose units are trainings."""

import logging
import re
from functools import lru_cache, partial
from typing import NoReturn

from grail.core.errors import GrailError
from grail.v1.coordinator_pb2 import Job
from grail.v1.events_pb2 import DeadLetter, Unit
from grail_services.bus.consumer import Consumer, Superseded, described, lease
from grail_services.bus.producer import Malformed
from grail_services.bus.topics import DEAD_LETTERS, TRAININGS, Topic
from grail_services.jobs.kinds import open_order
from grail_services.jobs.live import is_live
from grail_services.jobs.order import OPEN_JOBS, Connections
from grail_services.jobs.training import UNIT
from grail_services.monitoring import metrics
from grail_services.monitoring.logs import working_on
from grail_services.process import Process
from grail_services.wire.chunks import STORED_NAME

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, process: Process, site: Connections, topic: Topic) -> None:
        self._process, self._site, self._topic = process, site, topic
        self._open = lru_cache(OPEN_JOBS)(lambda job_id: open_order(job_id, site))

    def start(self) -> None:
        Consumer(self._process, self._site.bus, self._topic, Unit, self.run).start()

    def run(self, unit: Unit, *, counts_deaths: bool = True) -> bool:
        storage = self._site.storage
        if not is_live(unit, storage):
            return False
        if not re.fullmatch(STORED_NAME, unit.name):
            raise Malformed("Its name is not one.")
        work, is_wanted = storage.ledger.work(unit.job_id), partial(is_live, unit, storage)
        with lease(work, unit.name, unit.attempt, self._process, is_wanted, counts_deaths=counts_deaths):
            order = self._open(unit.job_id)
            if order.topic != self._topic:
                raise Malformed("Its job belongs on another topic.")
            was_needed = is_wanted() and order.run(unit.name, unit.attempt)
        log.info("Unit done" if was_needed else "Unit skipped", extra={"fields": {"unit": unit.name}})
        return was_needed


# MERGED: Being the learner of one job and no other, as a Kubernetes Job that holds GPUs is.
def learn(process: Process, site: Connections, job: Job) -> NoReturn:
    """Exits when the job ends, with 0 if it succeeded."""

    def train() -> None:
        with working_on(job.job_id):
            try:
                # Kubernetes can tell a preemption from a crash, and bounds the crashes itself.
                unit = Unit(job_id=job.job_id, attempt=job.attempt, name=UNIT)
                Worker(process, site, TRAININGS).run(unit, counts_deaths=False)
            except Superseded:
                log.info("The job has ended, so its training stops.")
            except Exception as error:
                letter = DeadLetter(
                    reason="failed", error=described(error), job_id=job.job_id, attempt=job.attempt
                )
                site.bus.send(DEAD_LETTERS, [(job.job_id, letter)])
                metrics.DEAD_LETTERS.labels(TRAININGS.name(site.bus.kafka), "failed").inc()

    def watch() -> None:
        with working_on(job.job_id):
            try:
                ended = site.client.coordinator.wait(job.job_id, _log_progress)
            except GrailError:
                log.exception("The job did not succeed. 'grail cluster status %s' says why.", job.job_id)
                process.stop(1)
            else:
                log.info("Trained %s.", ended.model_version)
                process.stop(0)

    process.start(train)
    process.start(watch)
    process.run()


def _log_progress(job: Job) -> None:
    log.info("Progress", extra={"fields": {"done": job.done, "total": job.total}})

"""Seeing each job through: hand out its units, wait for their parts, and finish."""

import json
import logging
import threading
import time
from importlib.metadata import version

from grail.core.errors import InputError, NotFound, Unsupported
from grail.v1 import coordinator_pb2 as pb
from grail.v1.events_pb2 import DeadLetter, Unit
from grail_services.bus.connection import is_drained
from grail_services.bus.consumer import described, lease, with_retries
from grail_services.jobs.kinds import KINDS, open_order, order_class
from grail_services.jobs.live import is_running
from grail_services.jobs.order import Connections, Order, has_results
from grail_services.monitoring import metrics
from grail_services.monitoring.logs import library_warnings, working_on
from grail_services.process import Process
from grail_services.storage.ids import make_id

ENDS = {
    pb.JOB_STATE_SUCCEEDED: "succeeded",
    pb.JOB_STATE_FAILED: "failed",
    pb.JOB_STATE_CANCELLED: "cancelled",
}
COMMITTED = "committed-{}.json"  # by attempt

log = logging.getLogger(__name__)


class Scheduler:
    """All that it knows is in the store, so a new one carries on where the last was killed."""

    def __init__(self, process: Process, site: Connections) -> None:
        self._process, self._site, self._ledger = process, site, site.storage.ledger
        self._changing = threading.RLock()
        self._orders = {kind: order_class(kind) for kind in KINDS}
        for kind in KINDS:
            metrics.JOBS.labels(kind)
            for state in ENDS.values():
                metrics.JOBS_ENDED.labels(kind, state)
        for job in self._ledger.statuses():
            if job.state == pb.JOB_STATE_RUNNING:
                self._oversee(job, None)

    def submit(self, request: pb.SubmitJobRequest) -> pb.Job:
        if (kind := request.WhichOneof("job")) is None:
            raise InputError(f"Give one of: {', '.join(KINDS)}.")
        with library_warnings() as warnings:
            text = json.dumps(self._orders[kind].accept(getattr(request, kind), request.seed, self._site))
        job_id, terms = make_id("job", f"{version('grail-sim')} {kind} {text}".encode()), json.loads(text)
        order = self._orders[kind](job_id, terms, self._site)
        done, total, _ = order.progress()
        with self._changing:
            try:
                earlier = self._ledger.status(job_id)
            except NotFound:
                earlier = pb.Job()
            if earlier.state == pb.JOB_STATE_RUNNING:
                return earlier
            if earlier.state == pb.JOB_STATE_SUCCEEDED and has_results(order.results):
                earlier.warnings.extend(order.warnings_on_repeat())
                return earlier
            job = pb.Job(
                job_id=job_id,
                kind=kind,
                state=pb.JOB_STATE_RUNNING,
                done=done,
                total=total,
                warnings=[*warnings, *terms.get("warnings", [])],
                model_version=terms.get("model_version", ""),
                attempt=earlier.attempt + 1,
                submitted_seconds=time.time(),
            )
            self._ledger.write_order(job_id, {"kind": kind, "terms": terms})
            self._ledger.write_status(job)
            self._oversee(job, order)
        return job

    def cancel(self, job_id: str) -> pb.Job:
        with self._changing:
            job = self._ledger.status(job_id)
            if is_running(job, job.attempt) and self._ledger.work(job_id).exists(
                COMMITTED.format(job.attempt)
            ):
                raise Unsupported(f"It is too late to cancel {job_id}: its model is being deployed.")
            self._change(job_id, job.attempt, pb.Job(state=pb.JOB_STATE_CANCELLED))
            return self._ledger.status(job_id)

    def fail(self, letter: DeadLetter) -> bool:
        if not letter.job_id:
            return False
        return self._change(
            letter.job_id, letter.attempt, pb.Job(state=pb.JOB_STATE_FAILED, error=letter.error)
        )

    def _oversee(self, job: pb.Job, order: Order | None) -> None:
        def oversee() -> None:
            with working_on(job.job_id):
                try:
                    with_retries(lambda: self._see_through(job, order), self._site.cluster)
                except Exception as error:
                    self._change(
                        job.job_id, job.attempt, pb.Job(state=pb.JOB_STATE_FAILED, error=described(error))
                    )

        metrics.JOBS.labels(job.kind).inc()
        self._process.start(oversee)

    def _see_through(self, job: pb.Job, order: Order | None) -> bool:
        order = order or open_order(job.job_id, self._site)
        self._hand_out(job, order)
        is_ready, last_done, since = False, None, time.monotonic()
        while not is_ready:
            done, total, is_ready = order.progress()
            if not self._change(job.job_id, job.attempt, pb.Job(done=done, total=total)):
                return False
            if done != last_done:
                last_done, since = done, time.monotonic()
            elif time.monotonic() - since > self._site.cluster.kafka.session_seconds:
                since = time.monotonic()
                # The units are gone, as with a topic that was deleted or a worker on another store.
                if order.waiting() and is_drained(self._site.cluster.kafka, order.topic):
                    self._hand_out(job, order)
            time.sleep(0 if is_ready else min(0.25 + total / 2000, 10))
        with lease(order.work, "finish", job.attempt, self._process, lambda: True):
            ending = order.finish()
        if ending.releases and not self._commit(job):
            return False
        for name, release in ending.releases.items():
            self._site.storage.names.announce(name, release, self._site.bus)
        news = pb.Job(
            state=pb.JOB_STATE_SUCCEEDED, warnings=ending.warnings, model_version=ending.model_version
        )
        if self._change(job.job_id, job.attempt, news):
            order.work.remove("")
        return True

    def _commit(self, job: pb.Job) -> bool:
        """False if that attempt has ended. Otherwise it can no longer be cancelled, even after a restart."""
        with self._changing:
            if not is_running(self._ledger.status(job.job_id), job.attempt):
                return False
            self._ledger.work(job.job_id).write_json(COMMITTED.format(job.attempt), True)
            return True

    def _hand_out(self, job: pb.Job, order: Order) -> None:
        units = [Unit(job_id=job.job_id, attempt=job.attempt, name=name) for name in order.waiting()]
        self._site.bus.send(order.topic, [(job.job_id, unit) for unit in units], spread=True)
        log.info("Handed out %d units.", len(units))

    def _change(self, job_id: str, attempt: int, news: pb.Job) -> bool:
        """False if that attempt has ended, and then nothing changes."""
        with self._changing, working_on(job_id):
            job = self._ledger.status(job_id)
            if not is_running(job, attempt):
                return False
            before = job.SerializeToString()
            job.MergeFrom(news)
            if job.SerializeToString() != before:
                self._ledger.write_status(job)
            if job.state in ENDS:
                metrics.JOBS.labels(job.kind).dec()
                metrics.JOBS_ENDED.labels(job.kind, ENDS[job.state]).inc()
                log.info(
                    "The job %s.", "was cancelled" if job.state == pb.JOB_STATE_CANCELLED else ENDS[job.state]
                )
            return True

"""Whether a message still has a job to serve."""

from grail.core.errors import InputError
from grail.v1.coordinator_pb2 import JOB_STATE_RUNNING, Job
from grail.v1.events_pb2 import Signal, Unit
from grail_services.bus.producer import Malformed
from grail_services.storage.store import ClusterStore


def is_running(job: Job, attempt: int) -> bool:
    return job.state == JOB_STATE_RUNNING and job.attempt == attempt


def is_live(event: Unit | Signal, storage: ClusterStore) -> bool:
    try:
        job = storage.ledger.status(event.job_id)
    except InputError as error:
        raise Malformed("It names no job of this store.") from error
    return is_running(job, event.attempt)

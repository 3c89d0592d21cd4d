"""What the client commands share: reaching the coordinator, and showing a job's progress."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime

from grail.core.lock import locked
from grail.core.progress import meter
from grail.v1.coordinator_pb2 import JOB_STATE_SUCCEEDED, Job, JobState
from grail_services.client import Client
from grail_services.client.coordinator import Coordinator, JobMessage, reserve_for_results
from grail_services.rpc.channel import Channel
from grail_services.settings import Cluster

FIRST_CONTACT_SECONDS = 3


def reach(cluster: Cluster, out: str | None = None, *, overwrite: bool = False) -> Coordinator:
    """A wrong address is reported at once. Only a coordinator that was there is waited for."""
    if out is not None:
        with locked(out):
            reserve_for_results(out, overwrite=overwrite)
    hasty = cluster.grpc.model_copy(update={"patience_seconds": FIRST_CONTACT_SECONDS})
    Channel(cluster.model_copy(update={"grpc": hasty}), "coordinator").check_health()
    return Client(cluster).coordinator


def submit(
    cluster: Cluster,
    make_job: Callable[[Coordinator], JobMessage],
    *,
    seed: int,
    out: str | None,
    wait: bool,
    overwrite: bool,
) -> None:
    """Submits a job and, if asked, sees it through. The id alone goes to standard output, for scripts."""
    coordinator = reach(cluster, out, overwrite=overwrite)
    job = coordinator.submit(make_job(coordinator), seed)
    print(job.job_id, flush=True)
    warn(job.warnings)
    if out is None and not wait:
        _say(f"It is {state(job)}. For its results: grail cluster fetch {job.job_id} --out DIR")
        return
    warn(follow(coordinator, job.job_id, out).warnings[len(job.warnings) :])
    if out is not None:
        coordinator.download(job.job_id, out, overwrite=overwrite)
    _say(f"Wrote {out}" if out else "It has succeeded.")


def follow(coordinator: Coordinator, job_id: str, out: str | None = None) -> Job:
    """Waits for the job, and meanwhile holds the folder that its results are for."""
    with nullcontext() if out is None else locked(out), meter(job_id) as show:
        return coordinator.wait(job_id, lambda job: show(job.done, job.total))


def state(job: Job) -> str:
    return JobState.Name(job.state).removeprefix("JOB_STATE_").lower()


def summary(job: Job) -> str:
    submitted = datetime.fromtimestamp(job.submitted_seconds, UTC)
    progress = "" if job.state == JOB_STATE_SUCCEEDED else f"{job.done:,} of {job.total:,}"
    return f"{job.job_id}  {submitted:%Y-%m-%d %H:%M} UTC  {job.kind:10}  {state(job):9}  {progress}".rstrip()


def warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        _say(f"Warning: {warning}")


def _say(text: str) -> None:
    print(text, file=sys.stderr)

"""The coordinator service."""

import itertools
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import grpc

from grail.core.errors import InputError, NotFound, Unsupported
from grail.core.store import ASIDE, PARTIAL
from grail.v1 import coordinator_pb2 as pb
from grail.v1.events_pb2 import DeadLetter
from grail_services.bus.connection import watch_lag
from grail_services.bus.consumer import Consumer
from grail_services.bus.topics import DEAD_LETTERS
from grail_services.jobs.deploying import deploy
from grail_services.jobs.order import Connections, has_results
from grail_services.jobs.scheduler import Scheduler
from grail_services.process import Process
from grail_services.rpc.channel import check_wanted
from grail_services.settings import MEGABYTE
from grail_services.storage.ids import DEFAULT_NAME
from grail_services.wire.chunks import STORED_NAME, USERS_NAME, chunks, write_chunks

LISTED = 50
WATCH_SECONDS = 60  # after which a watcher calls again, so that no call outlives its deadline


class CoordinatorService:
    def __init__(self, process: Process, site: Connections) -> None:
        self._process, self._site, self._ledger = process, site, site.storage.ledger
        self._foreman = Scheduler(process, site)
        Consumer(process, site.bus, DEAD_LETTERS, DeadLetter, self._foreman.fail).start()
        process.start(lambda: watch_lag(site.cluster.kafka))

    def Upload(
        self, requests: Iterator[pb.UploadRequest], context: grpc.ServicerContext
    ) -> pb.UploadResponse:
        inputs, first = self._site.storage.inputs, next(requests, pb.UploadRequest())
        kinds = {
            pb.INPUT_KIND_DATA: (inputs.add_data, USERS_NAME),
            pb.INPUT_KIND_MODEL: (inputs.add_model, STORED_NAME),
            pb.INPUT_KIND_FILE: (inputs.add_file, USERS_NAME),
        }
        name = first.name if first.name and first.kind == pb.INPUT_KIND_DATA else "upload"
        if first.kind not in kinds or not re.fullmatch(USERS_NAME, name) or len(name.encode()) > 255:
            raise InputError("An upload starts with its kind, and a name that could be a folder's name.")
        add, name_form = kinds[first.kind]
        pieces = (
            request.chunk for request in itertools.chain([first], requests) if request.HasField("chunk")
        )
        with tempfile.TemporaryDirectory() as folder:
            write_chunks(
                pieces,
                Path(folder, name),
                name_form,
                self._site.cluster.jobs.max_upload_megabytes * MEGABYTE,
            )
            check_wanted(context)  # a stream that is cut off also ends
            return pb.UploadResponse(id=add(Path(folder, name)))

    def Deploy(self, request: pb.DeployRequest, context: grpc.ServicerContext) -> pb.DeployResponse:
        return deploy(request.name or DEFAULT_NAME, request.model, request.data_id, self._site)

    def SubmitJob(self, request: pb.SubmitJobRequest, context: grpc.ServicerContext) -> pb.SubmitJobResponse:
        return pb.SubmitJobResponse(job=self._foreman.submit(request))

    def GetJob(self, request: pb.GetJobRequest, context: grpc.ServicerContext) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=self._ledger.status(request.job_id))

    def ListJobs(self, request: pb.ListJobsRequest, context: grpc.ServicerContext) -> pb.ListJobsResponse:
        jobs = sorted(self._ledger.statuses(), key=lambda job: -job.submitted_seconds)
        return pb.ListJobsResponse(jobs=jobs[: request.limit or LISTED])

    def WatchJob(
        self, request: pb.WatchJobRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.WatchJobResponse]:
        last, until = None, time.monotonic() + min(WATCH_SECONDS, context.time_remaining() / 2)
        while True:
            check_wanted(context)
            if (job := self._ledger.status(request.job_id)) != last:
                yield pb.WatchJobResponse(job=(last := job))
            if (
                job.state != pb.JOB_STATE_RUNNING
                or time.monotonic() > until
                or self._process.stopping.wait(0.25)
            ):
                return

    def CancelJob(self, request: pb.CancelJobRequest, context: grpc.ServicerContext) -> pb.CancelJobResponse:
        return pb.CancelJobResponse(job=self._foreman.cancel(request.job_id))

    def Download(
        self, request: pb.DownloadRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.DownloadResponse]:
        job = self._ledger.status(request.job_id)
        if job.state != pb.JOB_STATE_SUCCEEDED:
            raise Unsupported(f"{job.job_id} has no results, since it has not succeeded.")
        is_model = job.kind == "training"
        results = (
            self._site.storage.inputs.store / job.model_version
            if is_model
            else self._ledger.results(job.job_id)
        )
        if not has_results(results):
            raise NotFound(f"The results of {job.job_id} have been deleted. Submit it again.")
        # Not what a killed process left of its journal or its drafts.
        for name in (
            one for one in results.names() if not re.match(ASIDE, one) and not one.endswith(PARTIAL)
        ):
            with results.reading(name) as file:
                yield from (pb.DownloadResponse(chunk=chunk) for chunk in chunks(name, file))

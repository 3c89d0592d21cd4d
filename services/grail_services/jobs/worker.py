"""Taking units from Kafka. A learner is a worker whose units are trainings."""

import logging
import re
from functools import lru_cache, partial

from grail.v1.events_pb2 import Unit
from grail_services.bus.bus import Malformed
from grail_services.bus.consuming import Consumer
from grail_services.bus.topics import Topic
from grail_services.jobs.kinds import open_order
from grail_services.jobs.live import is_live
from grail_services.jobs.order import OPEN_JOBS, Site
from grail_services.process import Process
from grail_services.storage.leases import lease
from grail_services.wire.chunks import STORED_NAME

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, process: Process, site: Site, topic: Topic) -> None:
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

"""Putting messages on Kafka, and telling ours from anything else."""

import itertools
import logging
import random
import time
from collections.abc import Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError

from grail.core.errors import GrailError
from grail.v1.events_pb2 import DeadLetter
from grail_services.bus import topics
from grail_services.bus.connection import client_options, create_topics
from grail_services.bus.topics import Topic
from grail_services.monitoring import metrics
from grail_services.settings import Kafka

HEADER = ("format_version", b"1")
FRAMING_BYTES = 1024
LONGEST_ERROR = 4000
Event = TypeVar("Event", bound=Message)

log = logging.getLogger(__name__)


class Malformed(GrailError):
    """No process of ours sent this, so it says nothing about any job."""

    reason = "malformed"


class Oversized(Malformed):
    reason = "oversized"


class Producer:
    """Sends a cluster's messages. It creates the topics that are missing."""

    def __init__(self, kafka: Kafka) -> None:
        self.kafka = kafka
        create_topics(kafka)
        # Readers drop duplicates, so the producer needs no state that a broker's crash could spoil.
        self._producer = KafkaProducer(
            **client_options(kafka),
            acks="all",
            enable_idempotence=False,
            max_in_flight_requests_per_connection=1,
            max_request_size=topics.LARGE,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )

    def send(self, topic: Topic, keyed: Sequence[tuple[str, Message]], *, spread: bool = False) -> None:
        """Returns once the brokers have them all, however long they are down.

        With `spread`, they are dealt to the partitions in turn. By key, one worker might get all.
        """
        records = [(key.encode(), message.SerializeToString()) for key, message in keyed]
        if (
            largest := max((len(value) for _, value in records), default=0)
        ) > topic.max_bytes - FRAMING_BYTES:
            raise GrailError(
                f"A message for {topic.name(self.kafka)} has {largest:,} bytes, and the limit is "
                f"{topic.max_bytes:,}. Use a smaller batch_size."
            )
        while True:
            try:
                return self._send(topic.name(self.kafka), records, spread)
            except KafkaError as error:
                if not (error.retriable or isinstance(error, KafkaTimeoutError)):
                    raise
                log.warning("Waiting for Kafka.", exc_info=True)
                time.sleep(1)

    def dead_letter(self, record: Any, reason: str, error: str, job_id: str = "", attempt: int = 0) -> None:
        """Gives up on a record, and says so on the topic of dead letters."""
        place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
        letter = DeadLetter(
            **place, reason=reason, error=error[:LONGEST_ERROR], job_id=job_id, attempt=attempt
        )
        if record.topic != topics.DEAD_LETTERS.name(self.kafka):
            self.send(topics.DEAD_LETTERS, [(job_id, letter)])
        metrics.DEAD_LETTERS.labels(record.topic, reason).inc()
        log.error("Dead letter", extra={"fields": place | {"reason": reason}})

    def _send(self, name: str, records: Sequence[tuple[bytes, bytes]], spread: bool) -> None:
        partitions = sorted(self._producer.partitions_for(name)) if spread else [None]
        turns = itertools.islice(itertools.cycle(partitions), random.randrange(len(partitions)), None)
        sent = [self._producer.send(name, value, key, [HEADER], next(turns)) for key, value in records]
        for receipt in sent:
            receipt.get()


def parse(record: Any, kind: type[Event], topic: Topic) -> Event:
    if len(record.value or b"") > topic.max_bytes:
        raise Oversized(f"It has {len(record.value):,} bytes.")
    if HEADER not in record.headers or not record.value:
        raise Malformed("It is empty, or its format_version is not 1.")
    try:
        return kind.FromString(record.value)
    except DecodeError as error:
        raise Malformed(f"It is not a {kind.__name__}.") from error

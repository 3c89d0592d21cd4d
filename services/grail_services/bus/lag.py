"""How far each group is behind. It is asked of the brokers, so it grows when no consumer is left to say."""

import logging
import time
from contextlib import closing

from kafka import KafkaAdminClient, OffsetSpec, TopicPartition
from kafka.errors import KafkaError

from grail.core.errors import GrailError
from grail_services.bus.connection import add_missing_topics, open_admin
from grail_services.bus.topics import TOPICS, Topic
from grail_services.monitoring import metrics
from grail_services.settings import Kafka

EVERY_SECONDS = 5

log = logging.getLogger(__name__)


def watch_lag(kafka: Kafka) -> None:
    while True:
        try:
            with closing(open_admin(kafka)) as admin:
                while True:
                    for topic in (topic for topic in TOPICS if topic.readers):
                        metrics.LAG.labels(topic.group(kafka), topic.name(kafka)).set(
                            _lag(admin, kafka, topic)
                        )
                    time.sleep(EVERY_SECONDS)
        except (KafkaError, GrailError):
            log.warning("Cannot measure the lag.", exc_info=True)
            metrics.LAG.clear()  # the last figures would pass for today's
            time.sleep(EVERY_SECONDS)


def is_drained(kafka: Kafka, topic: Topic) -> bool:
    """False also while Kafka cannot say."""
    try:
        with closing(open_admin(kafka)) as admin:
            add_missing_topics(admin, kafka)
            return not _lag(admin, kafka, topic)
    except (KafkaError, GrailError):
        log.warning("Cannot measure the lag.", exc_info=True)
        return False


def _lag(admin: KafkaAdminClient, kafka: Kafka, topic: Topic) -> int:
    name, group = topic.name(kafka), topic.group(kafka)
    described = admin.describe_topics([name])[0]["partitions"]
    partitions = [TopicPartition(name, one["partition_index"]) for one in described]
    committed = admin.list_group_offsets([group])[group]
    first, end = (
        admin.list_partition_offsets(dict.fromkeys(partitions, which))
        for which in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
    )
    return sum(
        end[one].offset - max(first[one].offset, committed.get(one, first[one]).offset) for one in partitions
    )

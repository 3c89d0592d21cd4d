"""Reading and writing a cluster's topics as a stranger would."""

from contextlib import closing

from kafka import KafkaProducer, TopicPartition

from grail_services.bus.connection import client_options, open_consumer
from grail_services.bus.producer import HEADER


def records(cluster, topic):
    """All that the topic holds now."""
    name, found = topic.name(cluster.settings.kafka), []
    with closing(open_consumer(cluster.settings.kafka)) as consumer:
        partitions = [TopicPartition(name, number) for number in consumer.partitions_for_topic(name)]
        consumer.assign(partitions)
        ends = consumer.end_offsets(partitions)
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            found += [record for some in consumer.poll(200).values() for record in some]
    return found


def messages(cluster, topic, kind, job_id):
    ours = (record for record in records(cluster, topic) if (record.key or b"").startswith(job_id.encode()))
    return [kind.FromString(record.value) for record in ours]


def put(cluster, topic, values, key=None, headers=(HEADER,), **options):
    """Gives the topic, partition and offset of each."""
    kafka = cluster.settings.kafka
    with closing(KafkaProducer(**client_options(kafka), max_request_size=2**25, **options)) as producer:
        receipts = [producer.send(topic.name(kafka), value, key, list(headers)).get() for value in values]
    return {(one.topic, one.partition, one.offset) for one in receipts}

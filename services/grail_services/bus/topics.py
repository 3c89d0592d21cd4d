"""The topics, who reads each, and how long it keeps its messages."""

from dataclasses import dataclass

from grail_services.settings import MEGABYTE, Kafka

HOUR = 3_600_000  # milliseconds
WEEK = 168 * HOUR
SMALL, LARGE = MEGABYTE, 16 * MEGABYTE


@dataclass(frozen=True)
class Topic:
    suffix: str
    readers: str | None  # the consumer group, if the work is shared out
    retention: int
    max_bytes: int
    is_partitioned: bool = True

    def name(self, kafka: Kafka) -> str:
        """The topic's name on the brokers, with the cluster's prefix."""
        return f"{kafka.prefix}.{self.suffix}"

    def group(self, kafka: Kafka) -> str:
        return f"{kafka.prefix}-{self.readers}"

    def configs(self) -> dict[str, str]:
        # The broker undoes an outsider's compression, whose codec we might lack and so never read past.
        values = {
            "retention.ms": self.retention,
            "max.message.bytes": self.max_bytes,
            "compression.type": "uncompressed",
        }
        return {name: str(value) for name, value in values.items()}


UNITS = Topic("units", "workers", -1, SMALL)

TRAININGS = Topic("trainings", "learners", -1, SMALL)

# The learner asks again for whatever expires from these three.
BATCHES = Topic("batches", "scorers", HOUR, LARGE)

SCORED = Topic("scored", "discriminators", HOUR, LARGE)

REWARDS = Topic("rewards", None, HOUR, LARGE)

POLICIES = Topic("policies", None, HOUR, SMALL, is_partitioned=False)

ROLLOUTS = Topic("rollouts", None, WEEK, SMALL)

DEAD_LETTERS = Topic("dead-letters", "coordinator", 4 * WEEK, SMALL, is_partitioned=False)
TOPICS = (UNITS, TRAININGS, BATCHES, SCORED, REWARDS, POLICIES, ROLLOUTS, DEAD_LETTERS)

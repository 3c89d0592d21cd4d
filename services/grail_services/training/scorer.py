"""A worker's part in training: the action service scores logged slates, and rolls the policy out."""

from functools import lru_cache

from grail.core.protocols import Environment, Policy
from grail.training.gail import Batch, Rollouts
from grail.v1.events_pb2 import Signal
from grail_services.bus.topics import BATCHES, REWARDS, SCORED, Topic
from grail_services.jobs.order import OPEN_JOBS, Site
from grail_services.process import Process
from grail_services.storage.ids import snapshot_version
from grail_services.training.station import Station
from grail_services.wire.signals import pack_collected


class Scorer(Station):
    topic = BATCHES

    def __init__(self, process: Process, site: Site) -> None:
        super().__init__(process, site)
        self._environment = lru_cache(OPEN_JOBS)(self._make_environment)

    def add_to(self, signal: Signal, task: Batch) -> Topic:
        terms, tables, settings = self.job(signal.job_id)

        def policy(version: int) -> Policy:
            return self.site.client.policy(
                snapshot_version(signal.job_id, signal.trainer, version), terms["data_id"], tables
            )

        batch, current = (task.choices.states, task.choices.slates), policy(signal.version)
        chances, reference = current.probabilities(*batch), None
        if signal.with_reference:
            reference = policy(0).probabilities(*batch) if signal.version else chances
        rollouts = task.roll_out(current, None if task.starts is None else self._environment(signal.job_id))
        signal.collected.CopyFrom(pack_collected(Rollouts(chances, reference, rollouts)))
        return SCORED if settings.uses_discriminator else REWARDS

    def _make_environment(self, job_id: str) -> Environment | None:
        # These load PyTorch, and only training on rollouts needs them.
        from grail.jobs.scenarios import training_environment
        from grail_services.jobs.training import TrainingOrder

        order = TrainingOrder(job_id, self.job(job_id)[0], self.site)
        return training_environment(order.config, order.dataset, order.terms["seed"], order.scenario)

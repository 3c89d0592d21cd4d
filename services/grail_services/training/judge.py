"""The discriminator's part in training: it learns from each scored batch, and rewards it."""

from dataclasses import dataclass

from grail.core.errors import InputError
from grail.features.encoder import Encoder, Encoding
from grail.training.gail import Batch, DiscriminatorTrainer, untrained_discriminator
from grail.v1.events_pb2 import Signal
from grail_services.bus.bus import Malformed
from grail_services.bus.topics import REWARDS, SCORED, Topic
from grail_services.jobs.order import Site
from grail_services.process import Process
from grail_services.training.station import Station
from grail_services.wire.signals import pack_verdict, read_collected, signal_key

OPEN_ADVERSARIES = 12


@dataclass(frozen=True)
class _Held:
    adversary: DiscriminatorTrainer
    next_step: int


class Judge(Station):
    """A step always starts from the stored state before it, so one that comes twice is learned once."""

    topic = SCORED

    def __init__(self, process: Process, site: Site) -> None:
        super().__init__(process, site)
        self._held: dict[str, _Held] = {}  # the last used is last

    def add_to(self, signal: Signal, task: Batch) -> Topic:
        try:
            collected = read_collected(signal, self.job(signal.job_id)[1])
        except (InputError, KeyError) as error:
            raise Malformed("It has not been scored.") from error
        course, key = self.course(signal), signal_key(signal)
        held = self._held.pop(key, None)
        adversary = held.adversary if held and signal.step else self._untrained(signal, task)
        if signal.step and not (held and held.next_step == signal.step):
            adversary.optimiser.restore(course.discriminator(signal.step))
        signal.verdict.CopyFrom(pack_verdict(adversary.step(task, collected)))
        course.write_discriminator(signal.step + 1, adversary.optimiser.state())
        self._held[key] = _Held(adversary, signal.step + 1)
        if len(self._held) > OPEN_ADVERSARIES:
            del self._held[next(iter(self._held))]
        return REWARDS

    def _untrained(self, signal: Signal, task: Batch) -> DiscriminatorTrainer:
        terms, _, settings = self.job(signal.job_id)
        encoder = Encoder(Encoding.parse(self.course(signal).plan()["encoding"], signal.job_id))
        discriminator = untrained_discriminator(settings, encoder, task.choices, terms["seed"])
        if discriminator is None:
            raise Malformed("Its job has no discriminator.")
        return DiscriminatorTrainer(discriminator, settings)

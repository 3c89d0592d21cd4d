"""The game service."""

import itertools
from collections.abc import Iterator

import grpc

from grail.core.records import batches
from grail.jobs.study import PEOPLE_PER_UNIT
from grail.studies.play import ModelSimulator
from grail.v1 import game_pb2 as pb
from grail_services.monitoring import metrics
from grail_services.stages.language_models import LanguageModels
from grail_services.wire.games import read_trials, result_message


class GameService:
    def __init__(self, models: LanguageModels) -> None:
        self._models = models

    def DescribeSimulator(
        self, request: pb.DescribeSimulatorRequest, context: grpc.ServicerContext
    ) -> pb.DescribeSimulatorResponse:
        return pb.DescribeSimulatorResponse(models=self._models.describe(with_critic=request.with_critic))

    def Play(self, request: pb.PlayRequest, context: grpc.ServicerContext) -> Iterator[pb.PlayResponse]:
        model, (studies, trials) = self._models.model(request.model_version), read_trials(request)
        speaks = any(question.free_text for study in studies.values() for question in study.questions)
        screens = speaks and any(trial.variant.consistency for trial in trials)
        simulator = ModelSimulator(model, self._models.critic[0] if screens else None)
        people = [list(own) for _, own in itertools.groupby(trials, lambda trial: trial.participant)]
        for rows in batches(len(people), PEOPLE_PER_UNIT):
            some = list(itertools.chain(*people[rows]))
            results = simulator.play(studies, some, request.seed)
            masses = [float(one.sum()) for decisions in results for one in decisions.masses.values()]
            metrics.count_answers("game", len(masses), sum(masses))
            messages = map(result_message, (studies[trial.variant.study_framing] for trial in some), results)
            yield pb.PlayResponse(model_version=self._models.version, results=messages)

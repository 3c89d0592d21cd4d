"""The persona binder and the game simulator, answered by their services."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from grail.core.protocols import Persona
from grail.studies.design import Decisions, Presentation
from grail.studies.study import Study
from grail.v1 import game_pb2, language_pb2, persona_pb2
from grail_services.rpc.channel import Channel
from grail_services.wire.games import play_request, read_result
from grail_services.wire.language import persona_message, read_persona


@dataclass(frozen=True)
class RemoteBinder:
    channel: Channel
    recipe: persona_pb2.PersonaRecipe

    def describe(self) -> persona_pb2.DescribeBinderResponse:
        return self.channel.call("DescribeBinder", persona_pb2.DescribeBinderRequest())

    def interview(self, persona_ids: Sequence[str], seed: int) -> list[Persona]:
        return self._ask(
            "Interview", persona_pb2.InterviewRequest(persona_ids=persona_ids, recipe=self.recipe), seed
        )

    def survey(self, personas: Sequence[Persona], seed: int) -> list[Persona]:
        return self._ask(
            "Survey",
            persona_pb2.SurveyRequest(personas=map(persona_message, personas), recipe=self.recipe),
            seed,
        )

    def _ask(
        self, method: str, request: persona_pb2.InterviewRequest | persona_pb2.SurveyRequest, seed: int
    ) -> list[Persona]:
        request.recipe.seed = seed
        return [
            read_persona(one) for reply in self.channel.collect(method, request) for one in reply.personas
        ]


@dataclass(frozen=True)
class RemoteSimulator:
    channel: Channel
    version: str

    def describe(self, *, with_critic: bool = False) -> language_pb2.LanguageModels:
        return self.channel.call(
            "DescribeSimulator", game_pb2.DescribeSimulatorRequest(with_critic=with_critic)
        ).models

    def play(
        self, studies: Mapping[str, Study], trials: Sequence[Presentation], seed: int
    ) -> list[Decisions]:
        request = play_request(studies, trials, seed)
        request.model_version = self.version
        return [read_result(one) for reply in self.channel.collect("Play", request) for one in reply.results]

"""The persona service."""

from collections.abc import Iterator

import grpc

from grail.core.errors import InputError
from grail.core.records import batches
from grail.personas.interview import Interview, ModelBinder, read_interview
from grail.v1 import persona_pb2 as pb
from grail_services.layout import MOST_ANSWER_TOKENS, MOST_ATTEMPTS
from grail_services.monitoring import metrics
from grail_services.stages.language_models import LanguageModels
from grail_services.wire.language import json_object, persona_message, read_persona


class PersonaService:
    def __init__(self, models: LanguageModels) -> None:
        self._models = models

    def DescribeBinder(
        self, request: pb.DescribeBinderRequest, context: grpc.ServicerContext
    ) -> pb.DescribeBinderResponse:
        return pb.DescribeBinderResponse(
            models=self._models.describe(with_critic=True), concurrency=self._models.settings.concurrency
        )

    def Interview(
        self, request: pb.InterviewRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.InterviewResponse]:
        binder, ids = self._binder(request.recipe), list(request.persona_ids)
        if not all(ids) or len(set(ids)) < len(ids):
            raise InputError("Give each persona an id of its own.")
        for rows in batches(len(ids), self._models.settings.concurrency):
            personas = binder.interview(ids[rows], request.recipe.seed)
            yield pb.InterviewResponse(
                model_version=self._models.version, personas=map(persona_message, personas)
            )

    def Survey(self, request: pb.SurveyRequest, context: grpc.ServicerContext) -> Iterator[pb.SurveyResponse]:
        binder, given = self._binder(request.recipe), [read_persona(one) for one in request.personas]
        if not all(persona.backstory for persona in given):
            raise InputError("Each persona needs a backstory.")
        for rows in batches(len(given), self._models.settings.concurrency):
            personas = binder.survey(given[rows], request.recipe.seed)
            masses = [mass for persona in personas for mass in persona.notes["valid_mass"].values()]
            metrics.count_answers("persona", len(masses), sum(masses))
            yield pb.SurveyResponse(
                model_version=self._models.version, personas=map(persona_message, personas)
            )

    def _binder(self, recipe: pb.PersonaRecipe) -> ModelBinder:
        model, script = self._models.model(recipe.model_version), read_interview()
        if recipe.interview_json:
            given = json_object(recipe.interview_json, "interview_json")
            script = Interview.parse(script.model_dump() | given, "interview_json")
        limits = {
            name: getattr(recipe, name) for name in ("answer_tokens", "attempts") if recipe.HasField(name)
        }
        binder = ModelBinder(model, self._models.critic[0], script, **limits)
        if not (1 <= binder.answer_tokens <= MOST_ANSWER_TOKENS and 1 <= binder.attempts <= MOST_ATTEMPTS):
            raise InputError(
                f"Give 1 to {MOST_ANSWER_TOKENS} answer_tokens, and 1 to {MOST_ATTEMPTS} attempts."
            )
        return binder

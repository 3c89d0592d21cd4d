"""The language models of the persona and game services."""

from functools import cached_property

from grail.api.personas import open_critic
from grail.core.errors import Unsupported
from grail.core.pretrained import digest
from grail.lm.backends import ask_server, local_identity, open_model, side_by_side
from grail.lm.interface import LanguageModel, ModelFacts
from grail.lm.settings import SERVERS, Budget, ModelSettings
from grail.personas.critic import ModelCritic
from grail.v1 import language_pb2
from grail_services.settings import Models
from grail_services.wire.language import facts_message


class LanguageModels:
    """The critic is opened when first needed, since that asks it questions and its server may be late."""

    def __init__(self, roles: Models) -> None:
        self._roles = roles
        persona, self._critic = roles.persona, roles.critic
        if persona and self._critic:
            persona, self._critic = side_by_side(persona, self._critic)
        self._model = open_model(persona) if persona else None
        identities = [one and local_identity(one) for one in (roles.persona, roles.critic)]
        self.version = f"{self._model and self._model.name}@{digest(identities)[:12]}"

    @property
    def is_in_process(self) -> bool:
        """Such a model keeps a cache of prefixes, and answers one call at a time."""
        return any(one and one.backend not in SERVERS for one in (self._roles.persona, self._roles.critic))

    @property
    def settings(self) -> ModelSettings:
        if self._roles.persona is None:
            raise Unsupported("This cluster has no persona model. Its operator can set models.persona.")
        return self._roles.persona

    def model(self, wanted_version: str = "") -> LanguageModel:
        assert self.settings and self._model
        if wanted_version not in ("", self.version):
            raise Unsupported(
                f"The models are now {self.version}, and not {wanted_version[:200]}. Submit the job again."
            )
        return self._model

    @cached_property
    def critic(self) -> tuple[ModelCritic, list[str]]:
        if self._critic is None:
            raise Unsupported(
                "This needs a critic, and the cluster has none. Its operator can set models.critic."
            )
        return open_critic(self._critic, None, Budget())

    def describe(self, *, with_critic: bool) -> language_pb2.LanguageModels:
        facts = ModelFacts.of(self.model(), self.settings.backend)
        critic, warnings = (self.critic[0].model.name, self.critic[1]) if with_critic else ("", [])
        used = [self._roles.persona, self._roles.critic if with_critic else None]
        asked = [ask_server(one) for one in used if one and one.backend in SERVERS]
        served = [
            language_pb2.ServedModel(listing=listing, log_probabilities=answers) for listing, answers in asked
        ]
        return language_pb2.LanguageModels(
            model_version=self.version,
            model=facts_message(facts),
            critic=critic,
            warnings=warnings,
            served=served,
        )

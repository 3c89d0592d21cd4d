"""The way in to each service."""

from typing import Self

from grail.core.records import Tables
from grail.personas.interview import Interview
from grail.v1.persona_pb2 import PersonaRecipe
from grail.v1.states_pb2 import ModelRef
from grail_services.client.coordinator import Coordinator
from grail_services.client.fitted import RemoteDiscriminator, RemotePolicy, RemotePredictor, RemoteRetriever
from grail_services.client.language import RemoteBinder, RemoteSimulator
from grail_services.layout import SERVICES
from grail_services.rpc.channel import Channel
from grail_services.settings import Cluster


class Client:
    """`model` is a deployed name, a training job's id, or a version, which also needs `data_id`.

    `tables` says that they are those of the log `data_id`. Batches over them then travel as arrays, which is
    much faster than describing each person.
    """

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.channels = {service: Channel(cluster or Cluster(), service) for service in SERVICES}
        self.coordinator = Coordinator(self.channels["coordinator"])

    def policy(
        self,
        model: str = "",
        data_id: str = "",
        tables: Tables | None = None,
        *,
        refit: int | None = None,
        baseline: str | None = None,
    ) -> RemotePolicy:
        return RemotePolicy(
            self.channels["action"], ModelRef(model=model, data_id=data_id), tables, refit, baseline
        )

    def retriever(self, model: str = "", data_id: str = "", tables: Tables | None = None) -> RemoteRetriever:
        return RemoteRetriever(self.channels["retrieval"], ModelRef(model=model, data_id=data_id), tables)

    def discriminator(
        self, model: str = "", data_id: str = "", tables: Tables | None = None
    ) -> RemoteDiscriminator:
        return RemoteDiscriminator(
            self.channels["discriminator"], ModelRef(model=model, data_id=data_id), tables
        )

    def predictor(self, model: str = "", data_id: str = "", tables: Tables | None = None) -> RemotePredictor:
        return RemotePredictor(self.channels["predictor"], ModelRef(model=model, data_id=data_id), tables)

    def binder(
        self,
        script: Interview | None = None,
        *,
        answer_tokens: int | None = None,
        attempts: int | None = None,
        version: str = "",
    ) -> RemoteBinder:
        """With `version`, a service that has since been given other models refuses."""
        recipe = PersonaRecipe(
            interview_json=script.model_dump_json() if script else "",
            answer_tokens=answer_tokens,
            attempts=attempts,
            model_version=version,
        )
        return RemoteBinder(self.channels["persona"], recipe)

    def simulator(self, *, version: str = "") -> RemoteSimulator:
        return RemoteSimulator(self.channels["game"], version)

    def close(self) -> None:
        for channel in self.channels.values():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

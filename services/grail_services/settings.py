"""The settings of a cluster's processes and clients. docs/reference/cluster-settings.md explains each."""

import ipaddress
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from grail.core.errors import InputError, Unsupported
from grail.core.pretrained import lasting_name
from grail.core.settings import Settings, merged, read_text
from grail.features.embeddings import DEFAULT_MODEL as DEFAULT_EMBEDDINGS
from grail.lm.settings import ModelSettings
from grail_services.layout import FIRST_PORT, METRICS_OFFSET, MOST_STALENESS, ROLES, SERVICES, Service

MEGABYTE = 2**20


def _checked_address(address: str) -> str:
    if not re.fullmatch(r"[^\s/@]+:\d{1,5}", address):
        raise ValueError("write it as HOST:PORT, such as 127.0.0.1:9092.")
    return address


Address = Annotated[str, pydantic.AfterValidator(_checked_address)]


class Tls(Settings):
    tls: bool = False
    cert_file: Path | None = None
    key_file: Path | None = None
    ca_file: Path | None = None

    @pydantic.model_validator(mode="after")
    def _certificates_are_complete(self) -> Self:
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("give both cert_file and key_file, or neither.")
        if not self.tls and (self.cert_file or self.ca_file):
            raise ValueError("certificates have no effect without TLS. Set tls = true.")
        return self


class Grpc(Tls):
    token_file: Path | None = None  # a server accepts every line, and a client sends the first
    named_tokens_file: Path | None = None  # lines of NAME RIGHT TOKEN, which servers also accept
    mutual_tls: bool = False
    server_name: str | None = None  # in the servers' certificate, where the address has another
    max_message_megabytes: int = pydantic.Field(default=16, ge=2, le=1024)
    concurrency: PositiveInt = 2
    queue: NonNegativeInt = 16
    queue_seconds: NonNegativeFloat = 3  # that a call waits for a place in a full queue
    deadline_seconds: PositiveFloat = 3600
    patience_seconds: NonNegativeFloat = 600  # for a service that is down or full
    grace_seconds: NonNegativeFloat = 20

    @pydantic.model_validator(mode="after")
    def _mutual_tls_is_complete(self) -> Self:
        if self.mutual_tls and not (self.cert_file and self.ca_file):
            raise ValueError("mutual_tls needs cert_file, key_file and ca_file, with tls = true.")
        return self

    @pydantic.model_validator(mode="after")
    def _cluster_has_a_token(self) -> Self:
        if self.named_tokens_file and not self.token_file:
            raise ValueError("named_tokens_file needs token_file, with which the processes call each other.")
        return self

    @property
    def max_message_bytes(self) -> int:
        return self.max_message_megabytes * MEGABYTE

    @property
    def most_cells(self) -> int:
        """People in a call, times its longest history, slate or ranking."""
        return self.max_message_bytes // 32

    def tokens(self) -> list[str]:
        if self.token_file is None:
            return []
        tokens = [line.strip() for line in read_text(self.token_file).splitlines() if line.strip()]
        # Were a comment split into words, each of them would let a caller in.
        if not tokens or not all(re.fullmatch(r"[!-~]+", token) and token[0] != "#" for token in tokens):
            raise InputError(
                f"{self.token_file} must hold tokens alone: one on each line, in ASCII, with no spaces."
            )
        return tokens


class Kafka(Tls):
    brokers: tuple[Address, ...] = pydantic.Field(default=("127.0.0.1:9092",), min_length=1)
    prefix: str = pydantic.Field(default="grail", pattern=r"^[A-Za-z0-9][A-Za-z0-9-]{0,99}$")
    partitions: PositiveInt = 12
    replication_factor: PositiveInt | None = None  # unset: the brokers' default
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = pydantic.Field(default=None, min_length=1)
    password_file: Path | None = None
    connect_seconds: PositiveFloat = 30
    session_seconds: float = pydantic.Field(default=15, ge=6)  # until a silent consumer's work moves on

    @pydantic.model_validator(mode="after")
    def _sasl_is_complete(self) -> Self:
        if len({value is None for value in (self.sasl_mechanism, self.username, self.password_file)}) > 1:
            raise ValueError("SASL needs all of sasl_mechanism, username and password_file.")
        return self


class Models(Settings):
    action: ModelSettings | None = None  # the base of language-model policies
    persona: ModelSettings | None = None  # tells life stories and plays games
    critic: ModelSettings | None = None
    allowed: tuple[str, ...] = ()  # other models that an upload or a job may name
    adapter_folder: Path | None = None  # the action model's vLLM must see it at the same path
    loaded: PositiveInt = 4  # model folders that a service keeps in memory

    @pydantic.model_validator(mode="after")
    def _action_is_on_vllm(self) -> Self:
        if self.action and self.action.backend != "vllm-server":
            raise ValueError('the action model needs backend = "vllm-server" and a base_url.')
        return self

    def check_serves(self, policy: str, base: str | None) -> None:
        """Refuses a policy that the action service cannot run. `base` is its language model, if any."""
        if policy == "reasoning":
            raise Unsupported(
                "A reasoning policy remembers its thoughts between steps, so the action service cannot "
                "run it. Use 'grail simulate --server'."
            )
        if base and not (self.action and lasting_name(self.action.name) == lasting_name(base)):
            ours = f"runs '{self.action.name}'" if self.action else "has no action model"
            raise Unsupported(f"The model is on '{base}', and this cluster {ours}. See models.action.")

    def permitted(self) -> list[str]:
        own = [model for model in (self.action, self.persona, self.critic) if model]
        names = [name for model in own for name in (model.name, model.tokenizer) if name]
        return [DEFAULT_EMBEDDINGS, *names, *self.allowed]


class Jobs(Settings):
    attempts: PositiveInt = 3  # at a unit, before it is a dead letter
    max_staleness: int = pydantic.Field(default=1, ge=0, le=MOST_STALENESS)
    max_upload_megabytes: PositiveInt = 16_384
    max_tokens: NonNegativeInt | None = None  # of language models, for each job
    max_cost: NonNegativeFloat | None = None


class Retention(Settings):
    """How long things are kept. What is unset is kept for ever."""

    jobs_days: NonNegativeFloat | None = None
    uploads_days: NonNegativeFloat | None = None
    parts_days: NonNegativeFloat | None = None
    topics_days: NonNegativeFloat | None = None
    rollbacks: NonNegativeInt | None = None  # earlier deployments of each name


class Cluster(Settings):
    """Where a cluster is and how it runs: the settings of `--cluster` files."""

    store: str = pydantic.Field(default="grail-store", min_length=1)  # a folder, or s3://bucket/prefix
    host: str = "127.0.0.1"
    allow_unauthenticated: bool = False
    first_port: int = pydantic.Field(default=FIRST_PORT, ge=1, le=65_000)
    addresses: dict[Service, Address] = pydantic.Field(default_factory=dict)
    grpc: Grpc = Grpc()
    kafka: Kafka = Kafka()
    models: Models = Models()
    jobs: Jobs = Jobs()
    retention: Retention = Retention()

    @classmethod
    def layered(cls, files: Sequence[str | Path] = (), **flags: Any) -> Self:
        """Reads settings. Later files go before earlier ones, and flags that are not None before both."""
        values: dict[str, Any] = {}
        for layer in (*map(cls.read_layer, files), _given(flags)):
            values = merged(values, layer)
        return cls.parse(values, " and ".join(map(str, files)) or "Settings")

    def address(self, service: Service) -> str:
        """Where a client finds the service."""
        return self.addresses.get(service) or f"127.0.0.1:{self.first_port + SERVICES.index(service)}"

    def port(self, service: Service) -> int:
        return int(self.address(service).rpartition(":")[2])

    def metrics_port(self, role: str) -> int:
        return self.first_port + METRICS_OFFSET + ROLES.index(role)

    def check_exposure(self) -> None:
        if is_loopback(self.host) or self.grpc.token_file or self.grpc.mutual_tls:
            return
        if not self.allow_unauthenticated:
            raise InputError(
                f"On {self.host}, anyone who can reach this machine could use the cluster and read its "
                "results. Set grpc.token_file or grpc.mutual_tls, or add --allow-unauthenticated."
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    values = {name: _given(value) if isinstance(value, dict) else value for name, value in flags.items()}
    return {name: value for name, value in values.items() if value not in (None, {})}

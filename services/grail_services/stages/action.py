"""The action service. A policy or respondent on a language model always runs on the cluster's own vLLM."""

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import islice
from typing import NoReturn, TypeVar

import grpc
import numpy as np

from grail.core import weights
from grail.core.answers import Answers
from grail.core.errors import InputError, NoSuchStage, Unsupported
from grail.core.protocols import Policy
from grail.core.records import Slates, batches
from grail.core.store import Store
from grail.jobs.answering import answerer
from grail.jobs.model import BASELINES, RESPONDENT, Model
from grail.logs.dataset import load_dataset
from grail.policies.compact import CompactPolicy
from grail.policies.registry import load_policy, policy_kind
from grail.policies.serving import Served
from grail.policies.unordered import as_stored
from grail.respondents.family import RESPONDENTS
from grail.respondents.model import RespondentModel
from grail.v1 import action_pb2 as pb
from grail.v1.states_pb2 import Batch
from grail_services.monitoring import metrics
from grail_services.process import Process
from grail_services.rpc.queue import give_way
from grail_services.rpc.server import Batching
from grail_services.settings import Models
from grail_services.stages.adapters import Vllm, VllmPolicy, adapter_files, vllm_respondent
from grail_services.stages.versions import LoadedModel, ModelCache
from grail_services.storage.deployments import Deployment
from grail_services.storage.ids import DATA, SNAPSHOT
from grail_services.storage.store import ClusterStore, TrainerStore, answers_of, is_tuned_respondent
from grail_services.wire.answers import (
    columns_given,
    question_message,
    read_questions,
    read_situations,
    read_table,
    situation_of,
)
from grail_services.wire.batches import check_cells, in_pieces, pack, read_choosers, slate_values

Which = int | str | None  # a refit, a baseline, or the policy itself
Request = TypeVar("Request")
Reply = TypeVar("Reply")
LANGUAGE_KINDS = ("language", "silicon", "reasoning")
# A piece of a call takes about as long as a single prediction, which may have to wait for it.
OPTIONS_AT_ONCE, DESCRIBED_AT_ONCE = 4096, 256
PAIRS_AT_ONCE = 2**22  # of an answer that is asked about, and one that it may see
PROMPTS_AT_ONCE = 128


@dataclass(frozen=True)
class Actors:
    """The policies and the respondent of one version. Each loads when it is first asked for."""

    policy: Callable[[Which], Policy]
    respondent: Callable[[], RespondentModel]
    can_decline: bool


class ActionService:
    def __init__(self, process: Process, storage: ClusterStore) -> None:
        self._models = ModelCache(process, storage, ActorLoader(process.cluster.models, storage).load, _warm)
        self._most_cells = process.cluster.grpc.most_cells
        self._shape = lru_cache(process.cluster.models.loaded)(lambda data_id: _shape(storage, data_id))
        self.computes = process.cluster.models.action is None
        self.batching = {
            "PredictChoices": Batching(self._batch_key, self._predict_together),
            "PredictAnswers": Batching(self._answers_key, self._answer_together),
        }
        self._on_vllm: deque[Hashable] = deque(maxlen=64)  # which makes batches of its own
        for family in RESPONDENTS:
            metrics.PREDICTED_ANSWERS.labels(family)

    def PredictChoices(
        self, request: pb.PredictChoicesRequest, context: grpc.ServicerContext
    ) -> pb.PredictChoicesResponse:
        loaded, policy = self._policy(request)
        slates, values = zip(*self._pieces(request.batch, loaded, policy, context), strict=True)
        if request.batch.HasField("packed"):
            return _response(request.batch, loaded, np.vstack(values), Slates.stacked(slates))
        reply = pb.PredictChoicesResponse()
        for piece in zip(values, slates, strict=True):
            reply.MergeFrom(_response(request.batch, loaded, *piece))
        return reply

    def StreamChoices(
        self, request: pb.StreamChoicesRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.StreamChoicesResponse]:
        batch, (loaded, policy) = request.request.batch, self._policy(request.request)
        for slates, values in self._pieces(batch, loaded, policy, context):
            yield pb.StreamChoicesResponse(piece=_response(batch, loaded, values, slates))

    def DescribeRespondent(
        self, request: pb.DescribeRespondentRequest, context: grpc.ServicerContext
    ) -> pb.DescribeRespondentResponse:
        deployment, actors = self._models.without_tables(request.model)
        respondent = actors.respondent()
        return pb.DescribeRespondentResponse(
            model_version=deployment.version,
            family=respondent.name,
            reads_text=respondent.reads_text,
            questions=map(question_message, respondent.questions),
        )

    def PredictAnswers(
        self, request: pb.PredictAnswersRequest, context: grpc.ServicerContext
    ) -> pb.PredictAnswersResponse:
        if request.HasField("table") == bool(request.situations):
            raise InputError("A request needs either situations or a table.")
        deployment, actors = self._models.without_tables(request.model)
        respondent, between = actors.respondent(), partial(give_way, context)
        if request.situations:
            return self._answer_described([request], deployment, respondent, between)[0]
        questions = read_questions(request.questions, respondent.questions)
        answers, rows = read_table(request.table, questions, self._most_cells)
        chances = self._chances(request, respondent, answers, rows, between)
        return pb.PredictAnswersResponse(
            model_version=deployment.version, packed=pack({"probabilities": chances})
        )

    def _answers_key(self, request: pb.PredictAnswersRequest) -> Hashable:
        model = _respondent_key(request)
        if not request.situations or request.HasField("table") or model in self._on_vllm:
            return None
        questions = tuple(one.SerializeToString() for one in request.questions)
        return model, request.unnormalised, questions, columns_given(request.situations)

    def _answer_together(
        self, requests: Sequence[pb.PredictAnswersRequest]
    ) -> list[pb.PredictAnswersResponse | Exception]:
        deployment, actors = self._models.without_tables(requests[0].model)
        respondent = actors.respondent()
        if respondent.reads_text:
            self._on_vllm.append(_respondent_key(requests[0]))
        answer = partial(self._answer_described, deployment=deployment, respondent=respondent)
        return _each_or_error(requests, answer, apart=respondent.reads_text)

    def _answer_described(
        self,
        requests: Sequence[pb.PredictAnswersRequest],
        deployment: Deployment,
        respondent: RespondentModel,
        between: Callable[[], None] = lambda: None,
    ) -> list[pb.PredictAnswersResponse]:
        """For requests with the same key."""
        questions = read_questions(requests[0].questions, respondent.questions)
        situations = [one for request in requests for one in request.situations]
        like = self._shape(deployment.data_id)
        answers, rows = read_situations(situations, questions, like, self._most_cells)
        answers = respondent.on_scale(answers)
        replies = [pb.PredictAnswersResponse(model_version=deployment.version) for _ in requests]
        senders = np.repeat(np.arange(len(requests)), [len(request.situations) for request in requests])
        sender = senders[situation_of(answers)]
        chances = self._chances(requests[0], respondent, answers, rows, between)
        for row, own in zip(rows, chances, strict=True):
            one = answers.questions[answers.question[row]]
            replies[sender[row]].answers.add(
                question=one.name, options=one.options, probabilities=own[: len(one.options)]
            )
        if unknown := respondent.unknown(answers):  # each caller hears only of what it sent
            for place, reply in enumerate(replies):
                found = respondent.unknown(answers.subset(sender == place)) if replies[1:] else unknown
                reply.warnings.extend(one["message"] for one in found)
        return replies

    def _chances(
        self,
        request: pb.PredictAnswersRequest,
        respondent: RespondentModel,
        answers: Answers,
        rows: np.ndarray,
        between: Callable[[], None],
    ) -> np.ndarray:
        """It calls `between` before each piece of the work."""
        check_cells(max(len(rows), len(answers.questions)), answers.sizes.max(), self._most_cells)
        asked = answerer(respondent) if request.unnormalised else respondent
        size = PAIRS_AT_ONCE // np.bincount(answers.unit).max() + 1
        pieces = []
        for some in batches(len(rows), min(size, PROMPTS_AT_ONCE) if respondent.reads_text else size):
            between()
            pieces.append(asked.probabilities(answers, rows[some]))
        metrics.PREDICTED_ANSWERS.labels(respondent.name).inc(len(rows))
        return np.vstack(pieces)

    def _policy(self, request: pb.PredictChoicesRequest) -> tuple[LoadedModel[Actors], Policy]:
        loaded = self._models.get(request.model)
        return loaded, loaded.stage.policy(_which(request))

    def _pieces(
        self, batch: Batch, loaded: LoadedModel[Actors], policy: Policy, context: grpc.ServicerContext
    ) -> Iterator[tuple[Slates, np.ndarray]]:
        prompts = getattr(policy, "batch_size", None)
        for part in [batch] if prompts else in_pieces(batch, DESCRIBED_AT_ONCE, self._most_cells):
            states, slates = read_choosers(part, loaded.tables, self._most_cells)
            for rows in batches(len(states), prompts or OPTIONS_AT_ONCE // slates.item.shape[1] + 1):
                yield slates[rows], policy.probabilities(states[rows], slates[rows])
                give_way(context)

    def _batch_key(self, request: pb.PredictChoicesRequest) -> Hashable:
        key = request.model.model, request.model.data_id, _which(request)
        is_described = request.batch.situations and not request.batch.HasField("packed")
        return key if is_described and key not in self._on_vllm else None

    def _predict_together(
        self, requests: Sequence[pb.PredictChoicesRequest]
    ) -> list[pb.PredictChoicesResponse | Exception]:
        loaded, policy = self._policy(requests[0])

        def answer(some: Sequence[pb.PredictChoicesRequest]) -> list[pb.PredictChoicesResponse]:
            batch = Batch(situations=[one for request in some for one in request.batch.situations])
            states, slates = read_choosers(batch, loaded.tables, self._most_cells)
            whole = _response(batch, loaded, policy.probabilities(states, slates), slates)
            version, rows = whole.model_version, iter(whole.probabilities)
            return [
                pb.PredictChoicesResponse(
                    model_version=version, probabilities=list(islice(rows, len(request.batch.situations)))
                )
                for request in some
            ]

        # A prompted policy's draws may depend on a person's row, so each request keeps its own rows.
        if is_prompted := bool(getattr(policy, "batch_size", None)):
            self._on_vllm.append(self._batch_key(requests[0]))
        return _each_or_error(requests, answer, apart=is_prompted)


class ActorLoader:
    """Loads a finished model, or a snapshot of a policy in training."""

    def __init__(self, models: Models, storage: ClusterStore) -> None:
        self._models, self._storage = models, storage
        # The versions of one trainer share its encoder, which remembers the log's vectors.
        self._untrained = lru_cache(16)(lambda location: CompactPolicy.load(Store(location)))
        self._snapshot = lru_cache(16)(self._read_snapshot)

    def load(self, version: str) -> Actors:
        if snapshot := re.fullmatch(SNAPSHOT, version):
            return self._snapshot(*snapshot.groups())
        model = self._storage.uploads.model(version)
        policy = cache(lambda which: self._stored(_folder(model, which)))
        return Actors(
            policy, cache(lambda: self._respondent(model)), model.manifest.get("can_decline", False)
        )

    @cached_property
    def _vllm(self) -> Vllm:
        return Vllm(self._models)

    def _respondent(self, model: Model) -> RespondentModel:
        if not is_tuned_respondent(model, self._models):
            return model.respondent
        with model.store.decoding(RESPONDENT):
            return vllm_respondent(model.folder(RESPONDENT), self._vllm)

    def _stored(self, folder: Store) -> Policy:
        if (kind := policy_kind(folder)) not in LANGUAGE_KINDS:
            return load_policy(folder, "cpu")
        served = Served(folder)
        self._models.check_serves(kind, served.base)
        adapter = None
        if kind == "language" and served.stored["settings"]["weights"] == "lora":
            adapter = adapter_files(folder / "weights")
        stored: Policy = as_stored(VllmPolicy(self._vllm, served, adapter), folder)
        return stored

    def _read_snapshot(self, job_id: str, trainer: str, version: str) -> Actors:
        store = TrainerStore(self._storage.jobs.work(job_id), int(trainer))
        trained = store.weights(int(version))
        policy: CompactPolicy | VllmPolicy
        if policy_kind(store.untrained) == "compact":
            untrained = self._untrained(store.untrained.location)
            policy = CompactPolicy(untrained.encoder, untrained.widths, untrained.can_decline)
            weights.set_weights(policy.network, trained)
        else:
            served = Served(store.untrained)
            self._models.check_serves("language", served.base)
            # In memory, PEFT names a weight after its adapter too.
            as_stored = {name.replace(".default.", "."): array for name, array in trained.items()}
            policy = VllmPolicy(self._vllm, served, adapter_files(store.untrained / "weights", as_stored))

        def get(which: Which) -> Policy:
            if which is not None:
                raise Unsupported("A policy has no refits or baselines until its training has ended.")
            return policy

        def respondent() -> NoReturn:
            raise NoSuchStage("A model has no respondent until its training has ended.")

        return Actors(get, respondent, policy.can_decline)


def _each_or_error(
    requests: Sequence[Request], answer: Callable[[Sequence[Request]], Sequence[Reply]], *, apart: bool
) -> list[Reply | Exception]:
    """A batch that fails is halved, until only the faulty requests get an error."""
    if len(requests) == 1 or not apart:
        try:
            return list(answer(requests))
        except Exception as error:
            if len(requests) == 1:
                return [error]
    halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
    return [reply for half in halves for reply in _each_or_error(half, answer, apart=apart)]


def _respondent_key(request: pb.PredictAnswersRequest) -> Hashable:
    return request.model.model, request.model.data_id, RESPONDENT


def _folder(model: Model, which: Which) -> Store:
    policy = model.folder("policy")
    if which is None:
        return policy
    if which in BASELINES:
        return model.store / f"baselines/{which}"
    if isinstance(which, int) and which < model.manifest["refits"]:
        return model.store / f"refits/{which}"
    raise InputError(
        f"The model has {model.manifest['refits']} refits, and the baselines {' and '.join(BASELINES)}."
    )


def _which(request: pb.PredictChoicesRequest) -> Which:
    return getattr(request, other) if (other := request.WhichOneof("other_policy")) else None


def _response(
    batch: Batch, loaded: LoadedModel[Actors], values: np.ndarray, slates: Slates
) -> pb.PredictChoicesResponse:
    fields = slate_values(batch, "probabilities", values, slates, loaded.stage.can_decline)
    return pb.PredictChoicesResponse(model_version=loaded.deployment.version, **fields)


def _shape(storage: ClusterStore, data_id: str) -> Answers:
    """A data set's answers without their rows: the types of its columns, and whether it has an order."""
    if not data_id:
        raise InputError("A model that is named by its version has no data set of its own. Give one.")
    return answers_of(load_dataset(storage.uploads.folder(data_id, DATA))).subset(np.arange(0))


def _warm(loaded: LoadedModel[Actors]) -> None:
    with suppress(NoSuchStage):
        loaded.stage.respondent()
    loaded.stage.policy(None).probabilities(*loaded.example())

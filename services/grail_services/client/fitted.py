"""The stages of a fitted model, answered by their services."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from grail.core.protocols import DIRECTIONS, MAGNITUDES, Outcomes
from grail.core.records import ABSENT, Slates, States, Tables, batches
from grail.core.retrieval import Query, Ranking
from grail.v1 import action_pb2, discriminator_pb2, predictor_pb2, retrieval_pb2
from grail.v1.states_pb2 import Batch, ModelRef, Situation
from grail_services.rpc.channel import Channel
from grail_services.wire.batches import read_slate_values
from grail_services.wire.describing import situations
from grail_services.wire.packed import batch_arrays, pack, unpack

if TYPE_CHECKING:
    import torch

DESCRIBED_OPTIONS = 2000  # in one call
REFITS_ALLOWED_FOR = 500  # in the size of a reply


@dataclass(eq=False)
class _Stage:
    channel: Channel
    model: ModelRef
    tables: Tables | None
    version: str = field(default="", init=False)  # of the last reply

    def _batches(
        self, states: States, slates: Slates | None = None, width: int = 1
    ) -> Iterator[tuple[slice, Batch]]:
        """Each fits one message, with its reply of `width` values for each person."""
        width = max(width, states.history.item.shape[1], slates.item.shape[1] if slates else 1)
        is_packed = states.tables is self.tables
        cells = self.channel.settings.most_cells if is_packed else DESCRIBED_OPTIONS
        for rows in batches(len(states), max(cells // (width + 1), 1)):
            some = states[rows], slates[rows] if slates else None
            yield (
                rows,
                Batch(packed=pack(batch_arrays(*some))) if is_packed else Batch(situations=situations(*some)),
            )


@dataclass(eq=False)
class RemotePolicy(_Stage):
    refit: int | None = None
    baseline: str | None = None
    batch_size: int | None = None

    def predict(self, people: Sequence[Situation]) -> action_pb2.PredictChoicesResponse:
        return self.channel.call("PredictChoices", self._request(Batch(situations=people)))

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        requests = (
            action_pb2.StreamChoicesRequest(request=self._request(batch))
            for _, batch in self._batches(states, slates)
        )
        pieces = [
            reply.piece for request in requests for reply in self.channel.collect("StreamChoices", request)
        ]
        self.version = pieces[-1].model_version
        return read_slate_values(pieces, "probabilities", slates.item.shape[1])

    def _request(self, batch: Batch) -> action_pb2.PredictChoicesRequest:
        return action_pb2.PredictChoicesRequest(
            model=self.model, batch=batch, refit=self.refit, baseline=self.baseline
        )


class RemoteDiscriminator(_Stage):
    def score(self, people: Sequence[Situation]) -> discriminator_pb2.ScoreChoicesResponse:
        return self._score(Batch(situations=people))

    def human_logits(self, states: States, slates: Slates) -> "torch.Tensor":
        import torch  # slow, and no other client needs it

        replies = [self._score(batch) for _, batch in self._batches(states, slates)]
        return torch.from_numpy(read_slate_values(replies, "human_logits", slates.item.shape[1])).float()

    def _score(self, batch: Batch) -> discriminator_pb2.ScoreChoicesResponse:
        reply = self.channel.call(
            "ScoreChoices", discriminator_pb2.ScoreChoicesRequest(model=self.model, batch=batch)
        )
        self.version = reply.model_version
        return reply


class RemoteRetriever(_Stage):
    def rank(self, people: Sequence[Situation], count: int) -> retrieval_pb2.RetrieveResponse:
        request = retrieval_pb2.RetrieveRequest(model=self.model, batch=Batch(situations=people), count=count)
        return self.channel.call("Retrieve", request)

    def retrieve(self, states: States, query: Query) -> Ranking:
        ids, shape = states.tables.items.index, (len(states), query.count)
        ranking, allowed = (
            Ranking(np.full(shape, ABSENT), np.full(shape, -np.inf)),
            query.allowed_of(len(ids)),
        )
        for rows, batch in self._batches(states, width=query.count) if allowed.any() else ():
            request = retrieval_pb2.RetrieveRequest(
                model=self.model, batch=batch, count=query.count, repeats=query.repeats
            )
            if batch.situations:
                request.allowed_item_ids.extend(ids[allowed])
            elif query.allowed is not None:
                request.allowed_mask = np.packbits(allowed).tobytes()
            reply = self.channel.call("Retrieve", request)
            self.version = reply.model_version
            if reply.HasField("packed"):
                ranking.put(rows, Ranking(**unpack(reply.packed)))
            for row, found in enumerate(reply.rankings, start=rows.start):
                best = Ranking(ids.get_indexer(list(found.item_ids)), np.array(found.scores))
                ranking.put((row, slice(len(best.item))), best)
        return ranking


class RemotePredictor(_Stage):
    def outcomes(self, people: Sequence[Situation]) -> predictor_pb2.PredictOutcomesResponse:
        request = predictor_pb2.PredictOutcomesRequest(model=self.model, batch=Batch(situations=people))
        return self.channel.call("PredictOutcomes", request)

    def predict(self, states: States, arms: np.ndarray | None = None) -> Outcomes:
        names = [] if arms is None else [arm if isinstance(arm, str) else "" for arm in arms]
        found: list[predictor_pb2.Outcome] = []
        for rows, batch in self._batches(states, width=len(DIRECTIONS + MAGNITUDES)):
            request = predictor_pb2.PredictOutcomesRequest(model=self.model, batch=batch, arms=names[rows])
            reply = self.channel.call("PredictOutcomes", request)
            self.version, found = reply.model_version, [*found, *reply.outcomes]
        prediction, low, high = np.array([(one.prediction, one.low, one.high) for one in found]).T
        return Outcomes(
            prediction,
            low,
            high,
            np.array([one.direction or [np.nan] * len(DIRECTIONS) for one in found]),
            np.array([one.magnitude or [np.nan] * len(MAGNITUDES) for one in found]),
        )

    def expected(self, states: States) -> np.ndarray:
        parts = []
        for rows, batch in self._batches(states, width=REFITS_ALLOWED_FOR):
            reply = self.channel.call(
                "ExpectOutcomes", predictor_pb2.ExpectOutcomesRequest(model=self.model, batch=batch)
            )
            self.version = reply.model_version
            parts.append(np.array(reply.expected).reshape(-1, rows.stop - rows.start))
        return np.hstack(parts)

"""A conditional logit on position, attributes and the person's earlier choices."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from grail.core.metrics import MANY_OPTIONS, like_sized
from grail.core.progress import track
from grail.core.records import Choices, Slates, States
from grail.core.store import Store
from grail.features.encoder import Encoder, shared_encoder
from grail.policies.curvature import Curvature, Terms
from grail.policies.registry import POLICIES, Context, Family

DENSE_CONSTANTS = 100  # those of further items are in the tail
MOST_ROUNDS, SETTLED = 40, 1e-5
MANY_TERMS = 600  # outside the tail. With these, or with wide slates, a round is costly.
SMALL_EVIDENCE = 0.1  # a gain in the log marginal likelihood that is not worth a costly round
OPTIONS_AT_ONCE = 20_000
MOST_KEPT = 2**26  # values of terms. A larger log is encoded again in each round.


@POLICIES.register("logit")
class LogitPolicy(Family):
    """A conditional logit in which each kind of term has a ridge penalty, chosen by marginal likelihood.

    With one penalty for all, many useless attributes would shrink the few useful ones, and a weak
    baseline flatters whatever is compared with it.
    """

    sees_order = False  # without positions, its encoding has none
    pooled = True

    def __init__(self, encoder: Encoder, coefficients: list[float], can_decline: bool) -> None:
        self.encoder = encoder
        self.penalties: np.ndarray | None = None  # that its fit chose. They are not stored.
        self.coefficients = np.array(coefficients, dtype=float)
        self.can_decline = can_decline

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Self:
        policy, start = cls(context.encoder(choices), [], choices.can_decline), context.start
        features = policy.encoder(choices.states[:1], choices.slates[:1])
        declining = [1, features.context.shape[1]] * choices.can_decline
        widths = [*features.option_kinds, *policy._flag_widths, *declining, *policy._tail_widths]
        kinds = np.arange(len(widths)).repeat(widths)
        best, penalties = np.zeros(len(kinds)), np.ones(len(kinds))
        if is_tuned := start is not None and start.penalties is not None:
            best, penalties = start.coefficients, start.penalties
        size = choices.slates.sizes.sum() * features.options.shape[2] + len(choices) * sum(declining)
        kept = list(policy._batches(choices)) if size <= MOST_KEPT else None
        is_costly = (
            len(kinds) - sum(policy._tail_widths) > MANY_TERMS or choices.slates.sizes.mean() > MANY_OPTIONS
        )
        policy.coefficients, lowest = best, np.inf
        for _ in track(range(MOST_ROUNDS), "Fitting the logit"):
            loss, gradient, curvature = policy._derivatives(kept or policy._batches(choices))
            current = policy.coefficients
            gain = lowest + penalties @ (best**2 - current**2) / 2 - loss
            if gain < -SETTLED * len(choices):  # Newton's step went too far
                policy.coefficients = (best + current) / 2
                continue
            best, lowest = current, loss
            if gain < SETTLED * len(choices) / 10:
                break
            if best.any() and not is_tuned:
                penalties, evidence = _likeliest_penalties(best, penalties, curvature, kinds)
                is_tuned = is_costly and evidence < SMALL_EVIDENCE
            policy.coefficients = best - curvature.solve(penalties, gradient + penalties * best)
        policy.coefficients, policy.penalties = best, penalties
        return policy

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        return np.exp(self._logs(self._terms(states, slates), slates.allowed(self.can_decline)))

    def save(self, store: Store) -> None:
        stored = {"coefficients": self.coefficients.tolist(), "can_decline": self.can_decline}
        store.write_json("logit.json", {"encoding": self.encoder.encoding.model_dump(), **stored})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored = store.read_json("logit.json")
        return cls(shared_encoder(stored.pop("encoding"), store.location), **stored)

    def _logs(self, terms: Terms, allowed: np.ndarray) -> np.ndarray:
        """[B, M + 1] the log probabilities."""
        logits = np.where(allowed, terms.times(self.coefficients), -np.inf)
        # Transposed, since a softmax over a short last axis is several times slower.
        return np.asarray(special.log_softmax(logits.T.copy(), axis=0).T.copy())

    @property
    def _flag_widths(self) -> list[int]:
        """How many positions and items have a flag."""
        return [self.encoder.encoding.places, min(len(self.encoder.encoding.items.known), DENSE_CONSTANTS)]

    @property
    def _tail_widths(self) -> list[int]:
        """How many terms of each kind: further constants, options' categories, and declining's."""
        options, context = self.encoder.encoding.tail_kinds
        constants = max(len(self.encoder.encoding.items.known) - DENSE_CONSTANTS, 0)
        return [constants, *options, *(context if self.can_decline else [])]

    def _terms(self, states: States, slates: Slates) -> Terms:
        features, (options, context) = self.encoder(states, slates), self.encoder.encoding.tail_kinds
        (count, size), (places, constants) = slates.item.shape, self._flag_widths
        rows, tails = np.arange(count * (size + 1)).reshape(count, size + 1, 1), features.tails
        place, slot = features.place[..., None], features.slot[..., None]
        flags = [
            (rows[:, :-1], place, 1.0, places),
            (rows[:, :-1], slot * (slot <= constants), 1.0, constants),
        ]
        tail: list[tuple[Any, Any, Any, int]] = [
            (rows[:, :-1], slot - DENSE_CONSTANTS, 1.0, self._tail_widths[0]),
            (rows[:, :-1], tails.options, 1.0, sum(options)),
        ]
        declining = np.zeros((count, 0), dtype=np.float32)
        if self.can_decline:
            declining = np.pad(features.context, ((0, 0), (1, 0)), constant_values=1)
            tail.append((rows[:, -1], tails.context, tails.weights, sum(context)))
        return Terms(features.options, _sparse(rows.size, flags), declining, _sparse(rows.size, tail))

    def _batches(self, choices: Choices) -> Iterator[tuple[Terms, np.ndarray, np.ndarray]]:
        """The terms, and [B, M + 1] which choices were open, and which were made."""
        for rows in like_sized(choices, OPTIONS_AT_ONCE):
            batch = choices[rows].trimmed()
            yield self._terms(batch.states, batch.slates), batch.allowed, batch.one_hot

    def _derivatives(
        self, batches: Iterable[tuple[Terms, np.ndarray, np.ndarray]]
    ) -> tuple[float, np.ndarray, Curvature]:
        """Of the summed log-loss."""
        loss, gradient, tail = 0.0, np.zeros_like(self.coefficients), sum(self._tail_widths)
        curvature = Curvature(len(gradient) - tail, tail)
        for terms, allowed, chosen in batches:
            logs = self._logs(terms, allowed)
            chances = np.exp(logs)
            loss -= float(logs[chosen].sum())
            gradient += terms.total(chances - chosen)
            curvature.add(chances, terms)
        return loss, gradient, curvature


def _sparse(height: int, parts: Iterable[tuple[Any, Any, Any, int]]) -> sparse.csr_array:
    """Blocks side by side. Each part holds rows, codes that count from 1, values, and the block's width."""
    cells, start = [(np.zeros(0, dtype=int), np.zeros(0, dtype=int), np.zeros(0))], 0
    for *part, width in parts:
        if width:
            row, code, value = np.broadcast_arrays(*part)
            kept = code > 0
            cells.append((row[kept], code[kept] + (start - 1), value[kept]))
            start += width
    row, column, value = map(np.concatenate, zip(*cells, strict=True))
    return sparse.csr_array((value, (row, column)), (height, start))


def _likeliest_penalties(
    coefficients: np.ndarray, penalties: np.ndarray, curvature: Curvature, kinds: np.ndarray
) -> tuple[np.ndarray, float]:
    """MacKay's update: the number of terms that the data determine, over their squared size.

    It also gives what that gains in the log marginal likelihood, to first order.
    """
    determined = 1 - penalties * curvature.variances(penalties)
    updated = (np.bincount(kinds, determined) + 1e-3) / (np.bincount(kinds, coefficients**2) + 1e-6)
    updated = updated.clip(1e-2, 1e4)[kinds]
    return updated, float((determined - penalties * coefficients**2) @ np.log(updated / penalties) / 2)

"""A regularised logit for each question, on traits, conditions and the answers that may be seen.

On an ordered scale it is an adjacent-categories logit: an input moves the answer along the scale, or towards
its ends. Where there are few questions, it may also favour one option, as a habit does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from grail.core.records import batches
from grail.core.store import Store
from grail.respondents.examples import BATCH, Batch, Examples, Supervised, log_losses
from grail.respondents.family import RESPONDENTS
from grail.respondents.inputs import LAST, Inputs
from grail.respondents.likelihood import Likelihood
from grail.respondents.links import Links

LINK_PRIOR = 0.3  # for a weight between two answers, as a share of the slope that each has alone
PRIORS = np.array([0.02, 0.06, 0.18])  # the standard deviations to try for a weight
SLOPE_PRIOR, CELL_PRIOR = 1.0, 0.25  # for a numeric condition, and for what is peculiar to a cell
CLEAR_GAIN = 2.0  # in log-likelihood, for a question to get a prior of its own
ITERATIONS = 25
MOST_WHITENED = 2**25  # scores times terms squared
AT_ONCE = 2**17  # examples whose terms are squared together

Transform = Callable[[torch.Tensor], torch.Tensor]


@RESPONDENTS.register("logit")
@dataclass(frozen=True, eq=False)
class Logit(Supervised):
    inputs: Inputs
    coefficients: np.ndarray  # [terms, S]
    intercepts: np.ndarray  # [T]
    losses: np.ndarray | None = None  # [priors, Q] on the people who were held out

    @classmethod
    def tune(cls, examples: Examples, held_out: Batch, settings: Any, seed: int) -> Self:
        inputs, fit, fits, losses = examples.inputs, _Fit(examples, seed), list[Self](), []
        for prior in PRIORS:
            fits.append(
                cls(inputs, *fit.under(np.full(len(inputs.sizes), prior), fits[-1] if fits else None))
            )
            logits = fits[-1].logits(held_out.inputs, held_out.example, held_out.question)
            loss = log_losses(logits, held_out.option) / held_out.repeats
            losses.append(np.bincount(held_out.question, loss, len(inputs.sizes)))
        best = _best_priors(np.array(losses))
        coefficients = np.choose(best[inputs.score_question], [one.coefficients for one in fits])
        intercepts = np.choose(best.repeat(inputs.sizes), [one.intercepts for one in fits])
        return cls(inputs, coefficients, intercepts, np.array(losses))

    @classmethod
    def refit(cls, examples: Examples, tuned: list[Self], settings: Any, seed: int) -> Self:
        best = _best_priors(np.sum([one.losses for one in tuned if one.losses is not None], axis=0))
        return cls(examples.inputs, *_Fit(examples, seed).under(PRIORS[best], tuned[0]))

    def logits(self, encoded: np.ndarray, example: np.ndarray, question: np.ndarray) -> np.ndarray:
        scores = _terms(self.inputs, encoded) @ self.coefficients
        logits = scores @ self.inputs.scores.T + self.inputs.log_shares + self.intercepts
        return self.inputs.padded(logits, example, question)

    def write(self, store: Store) -> None:
        store.write_arrays(
            "logit.safetensors", {"coefficients": self.coefficients, "intercepts": self.intercepts}
        )

    @classmethod
    def read(cls, store: Store, inputs: Inputs) -> Self:
        with store.decoding("logit.safetensors"):
            arrays = store.read_arrays("logit.safetensors")
            return cls(inputs, arrays["coefficients"], arrays["intercepts"])


class _Fit:
    """The posterior mode under normal priors, by L-BFGS."""

    def __init__(self, examples: Examples, seed: int) -> None:
        self.inputs = inputs = examples.inputs
        self.batch, self.likelihood = _with_terms(inputs, examples.sample(seed)), Likelihood(inputs)
        self.terms = torch.from_numpy(self.batch.inputs)
        answered = np.bincount(self.batch.question, minlength=len(inputs.sizes)) / self.batch.repeats
        self.counts = np.exp(inputs.log_shares) * answered.repeat(inputs.sizes)  # [T]
        self.information = inputs.scores.power(2).T @ self.counts
        self.linked = np.zeros(
            (self.terms.shape[1], len(self.information))
        )  # added to each weight's prior variance
        if inputs.survey:
            links = Links.of(examples)
            self.linked[inputs.answers] = (LINK_PRIOR * links.correlation / links.spread) ** 2
            self.linked[inputs.conditions] = (2 * links.effects) ** 2

    def under(self, priors: np.ndarray, start: Logit | None) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and intercepts, given [Q] standard deviations."""
        inputs = self.inputs
        fixed = _fixed_priors(inputs, len(self.linked))[:, None]
        prior = np.where(fixed > 0, fixed, priors[inputs.score_question])
        precision = torch.tensor(1 / (prior**2 + self.linked)).float()
        to_coefficients, from_coefficients = self._whitening(precision)
        unit = torch.tensor(self.counts + 1).float().rsqrt()
        begun = (
            (start.coefficients, start.intercepts) if start else (np.zeros(prior.shape), np.zeros(len(unit)))
        )
        weights = [from_coefficients(torch.tensor(begun[0]).float()), torch.tensor(begun[1]).float() / unit]
        weights = [one.contiguous().requires_grad_() for one in weights]
        optimiser = torch.optim.LBFGS(
            weights, max_iter=ITERATIONS, history_size=8, tolerance_change=0.05, line_search_fn="strong_wolfe"
        )

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            coefficients, intercepts = to_coefficients(weights[0]), weights[1] * unit
            losses = self.likelihood.losses(
                self.likelihood(self.terms @ coefficients) + intercepts, self.batch
            )
            penalty = ((coefficients.square() * precision).sum() + intercepts.square().sum()) / 2
            (total := losses.double().sum() / self.batch.repeats + penalty).backward()
            return total.detach()

        optimiser.step(loss)
        return to_coefficients(weights[0]).detach().contiguous().numpy(), (weights[1] * unit).detach().numpy()

    def _whitening(self, precision: torch.Tensor) -> tuple[Transform, Transform]:
        """To coefficients from units in which the loss is about round, and back.

        Cells and their conditions are collinear, and only the prior tells them apart. L-BFGS would stop long
        before it felt that, so there the units allow for the terms' correlations too.
        """
        information = torch.tensor(self.information).float()  # [S]
        parts, count = self.terms.split(AT_ONCE), len(self.terms)
        if not self.inputs.circumstances.cells or precision.numel() * len(precision) > MOST_WHITENED:
            power = torch.stack([part.square().sum(0) for part in parts]).sum(0) / count
            unit = (power[:, None] * information + precision).rsqrt()
            return (lambda weights: weights * unit), (lambda coefficients: coefficients / unit)
        moments = sum(part.T @ part for part in map(torch.Tensor.double, parts)) / count
        root = torch.linalg.cholesky(
            moments * information[:, None, None] + precision.T.diag_embed(), upper=True
        )
        inverse = root.inverse().float()  # [S, terms, terms]
        return partial(torch.einsum, "sij,js->is", inverse), partial(torch.einsum, "sij,js->is", root.float())


def _with_terms(inputs: Inputs, batch: Batch) -> Batch:
    """With the terms in place of the inputs, so that memory need not hold both."""
    terms = np.empty((len(batch.inputs), _terms(inputs, batch.inputs[:1]).shape[1]), np.float32)
    for part in batches(len(terms), BATCH):
        terms[part] = _terms(inputs, batch.inputs[part])
    return replace(batch, inputs=terms)


def _terms(inputs: Inputs, encoded: np.ndarray) -> np.ndarray:
    """In a survey, each answer counts for more when fewer are known.

    In a sequence, conditions have weights of their own for a first answer, and for each pair of last answers.
    """
    if inputs.survey:
        known = encoded[:, inputs.flags].mean(axis=1, keepdims=True)
        return np.hstack(
            [encoded[:, : inputs.answers.start], encoded[:, inputs.answers] / np.sqrt(known + 0.2)]
        )
    last = encoded[:, -LAST:] if inputs.groups else encoded[:, -LAST:-2]
    crossed = (last[:, :, None] * encoded[:, None, inputs.conditions]).reshape(len(encoded), -1)
    return np.hstack([encoded, last[:, :1] * encoded[:, inputs.traits], crossed])


def _fixed_priors(inputs: Inputs, terms: int) -> np.ndarray:
    """[terms] the standard deviations of conditions' weights if those come in cells, and otherwise 0.

    They are not tuned, since people who are held out say nothing of cells that are.
    """
    priors, circumstances = np.zeros(terms), inputs.circumstances
    if circumstances.cells:
        own = np.full(inputs.conditions.stop - inputs.conditions.start, CELL_PRIOR)
        own[: len(circumstances.conditions.columns.numbers)] = SLOPE_PRIOR
        own[len(circumstances.conditions.sources) : -len(circumstances.cells)] = SLOPE_PRIOR
        priors[inputs.conditions] = own
        if not inputs.survey:  # a first answer has only the conditions to go by
            crossed = np.r_[own, np.full(len(own) * (LAST - 1 if inputs.groups else 1), CELL_PRIOR)]
            priors[terms - len(crossed) :] = crossed
    return priors


def _best_priors(losses: np.ndarray) -> np.ndarray:
    """[Q] the prior that is best overall, except for a question that clearly does better with another."""
    return (losses - CLEAR_GAIN * (np.arange(len(PRIORS)) == losses.sum(axis=1).argmin())[:, None]).argmin(
        axis=0
    )

"""A regularised logit for each question, on traits, conditions and the answers that may be seen.

On an ordered scale it is an adjacent-categories logit: an input moves the answer along the scale, or towards
its ends. Where there are few questions, it may also favour one option, as a habit does.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from grail.core.store import Store
from grail.respondents.examples import Batch, Examples, Supervised, log_losses
from grail.respondents.family import RESPONDENTS
from grail.respondents.inputs import LAST, Inputs
from grail.respondents.likelihood import Likelihood
from grail.respondents.links import Links

LINK_PRIOR = 0.3  # for a weight between two answers, as a share of the slope that each has alone
PRIORS = np.array([0.02, 0.06, 0.18])  # the standard deviations to try for a weight
CONDITION_PRIOR = 0.25  # not tuned: people who are held out say nothing of conditions that are
CLEAR_GAIN = 2.0  # in log-likelihood, for a question to get a prior of its own
ITERATIONS = 25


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
        self.batch, self.likelihood = examples.sample(seed), Likelihood(inputs)
        self.terms = torch.from_numpy(_terms(inputs, self.batch.inputs))
        answered = np.bincount(self.batch.question, minlength=len(inputs.sizes)) / self.batch.repeats
        self.counts = np.exp(inputs.log_shares) * answered.repeat(inputs.sizes)  # [T]
        self.curvature = np.outer(self.terms.square().mean(0).numpy(), inputs.scores.power(2).T @ self.counts)
        self.linked = np.zeros_like(self.curvature)  # added to each weight's prior variance
        if inputs.survey:
            links = Links.of(examples)
            self.linked[inputs.answers] = (LINK_PRIOR * links.correlation / links.spread) ** 2
            self.linked[inputs.conditions] = (2 * links.effects) ** 2

    def under(self, priors: np.ndarray, start: Logit | None) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and intercepts, given [Q] standard deviations."""
        inputs = self.inputs
        prior = np.where(
            _of_conditions(inputs, len(self.linked))[:, None], CONDITION_PRIOR, priors[inputs.score_question]
        )
        precision = torch.tensor(1 / (prior**2 + self.linked)).float()
        # Each weight is in units of its rough standard error, or L-BFGS would take far more steps.
        units = [
            torch.tensor(one).float().rsqrt() for one in (self.curvature + precision.numpy(), self.counts + 1)
        ]
        begun = (start.coefficients, start.intercepts) if start else (0.0, 0.0)
        weights = [
            (torch.tensor(one) / unit).requires_grad_() for one, unit in zip(begun, units, strict=True)
        ]
        optimiser = torch.optim.LBFGS(
            weights, max_iter=ITERATIONS, history_size=8, tolerance_change=0.05, line_search_fn="strong_wolfe"
        )

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            coefficients, intercepts = weights[0] * units[0], weights[1] * units[1]
            losses = self.likelihood.losses(
                self.likelihood(self.terms @ coefficients) + intercepts, self.batch
            )
            penalty = ((coefficients.square() * precision).sum() + intercepts.square().sum()) / 2
            (total := losses.double().sum() / self.batch.repeats + penalty).backward()
            return total.detach()

        optimiser.step(loss)
        return (weights[0] * units[0]).detach().numpy(), (weights[1] * units[1]).detach().numpy()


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


def _of_conditions(inputs: Inputs, terms: int) -> np.ndarray:
    """[terms] whether each is a condition's, where conditions come in cells."""
    marked = np.zeros(terms, dtype=bool)
    if inputs.circumstances.cells:
        marked[inputs.conditions] = True
        crossed = 0 if inputs.survey else LAST if inputs.groups else LAST - 2
        marked[terms - crossed * (inputs.conditions.stop - inputs.conditions.start) :] = True
    return marked


def _best_priors(losses: np.ndarray) -> np.ndarray:
    """[Q] the prior that is best overall, except for a question that clearly does better with another."""
    return (losses - CLEAR_GAIN * (np.arange(len(PRIORS)) == losses.sum(axis=1).argmin())[:, None]).argmin(
        axis=0
    )

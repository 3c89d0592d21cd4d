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

PRIORS = np.array([0.02, 0.06, 0.18])  # the standard deviations to try for a weight
CONDITION_PRIOR = 0.25  # not tuned: people who are held out say nothing of conditions that are
CLEAR_GAIN = 2.0  # in log-likelihood, for a question to get a prior of its own
ITERATIONS = 40


@RESPONDENTS.register("logit")
@dataclass(frozen=True, eq=False)
class Logit(Supervised):
    inputs: Inputs
    coefficients: np.ndarray  # [terms, S]
    intercepts: np.ndarray  # [T]
    losses: np.ndarray | None = None  # [priors, Q] on the people who were held out

    @classmethod
    def tune(cls, examples: Examples, held_out: Batch, settings: Any, seed: int) -> Self:
        inputs, batch, fits, losses = examples.inputs, examples.sample(seed), [], []
        for prior in PRIORS:
            fits.append(
                cls._fit(inputs, batch, np.full(len(inputs.sizes), prior), fits[-1] if fits else None)
            )
            loss = log_losses(
                fits[-1].logits(held_out.inputs, held_out.example, held_out.question), held_out.option
            )
            losses.append(np.bincount(held_out.question, loss, len(inputs.sizes)) / held_out.repeats)
        best = _best_priors(np.array(losses))
        coefficients = np.choose(best[inputs.score_question], [fit.coefficients for fit in fits])
        intercepts = np.choose(best.repeat(inputs.sizes), [fit.intercepts for fit in fits])
        return cls(inputs, coefficients, intercepts, np.array(losses))

    @classmethod
    def refit(cls, examples: Examples, tuned: list[Self], settings: Any, seed: int) -> Self:
        best = _best_priors(np.sum([fit.losses for fit in tuned if fit.losses is not None], axis=0))
        return cls._fit(examples.inputs, examples.sample(seed), PRIORS[best], tuned[0])

    @classmethod
    def _fit(cls, inputs: Inputs, batch: Batch, priors: np.ndarray, start: Self | None) -> Self:
        terms, likelihood = torch.from_numpy(_terms(inputs, batch.inputs)), Likelihood(inputs)
        prior = np.where(
            _of_conditions(inputs, terms.shape[1])[:, None], CONDITION_PRIOR, priors[inputs.score_question]
        )
        # Each weight is in units of its rough standard error, or L-BFGS would take far more steps.
        answered = (np.bincount(batch.question, minlength=len(priors)) / batch.repeats)[inputs.score_question]
        power = np.asarray(inputs.scores.power(2).T @ np.exp(inputs.log_shares))
        curvature = np.outer(terms.square().mean(0).numpy(), answered * power)
        unit = torch.tensor((curvature + prior**-2.0) ** -0.5, dtype=torch.float32)
        precision = torch.tensor(prior**-2.0, dtype=torch.float32)
        counts = np.exp(inputs.log_shares) * (
            np.bincount(batch.question, minlength=len(priors)) / batch.repeats
        ).repeat(inputs.sizes)
        intercept_unit = torch.tensor((counts + 1) ** -0.5, dtype=torch.float32)
        weights = (
            torch.from_numpy(start.coefficients) / unit if start else torch.zeros_like(unit)
        ).requires_grad_()
        intercepts = (
            torch.from_numpy(start.intercepts) / intercept_unit if start else torch.zeros_like(intercept_unit)
        ).requires_grad_()
        optimiser = torch.optim.LBFGS(
            [weights, intercepts],
            max_iter=ITERATIONS,
            history_size=8,
            tolerance_change=0.05,
            line_search_fn="strong_wolfe",
        )

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            coefficients, shifts = weights * unit, intercepts * intercept_unit
            fit = (
                likelihood.losses(likelihood(terms @ coefficients) + shifts, batch).double().sum()
                / batch.repeats
            )
            total = fit + ((coefficients.square() * precision).sum() + shifts.square().sum()) / 2
            total.backward()
            return total.detach()

        optimiser.step(loss)
        return cls(inputs, (weights * unit).detach().numpy(), (intercepts * intercept_unit).detach().numpy())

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

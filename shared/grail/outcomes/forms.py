"""Bayesian linear regression, averaged over the forms that an outcome may take.

Each block of columns has a normal prior, whose variance is chosen by marginal likelihood. The main fit leaves
out the blocks that the log gives no evidence for. The refits let them all in, as large as they could be
without being noticed. So the refits' distance from the main fit covers the choice of form.

Variances are in units of the noise's. K counts the columns, N the people and R the fits.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, special

from grail.core.randomness import generator
from grail.outcomes.regression import FREE_PENALTY, Linear
from grail.outcomes.terms import FORMS, Block, Form

VARIANCES = 2.0 ** np.arange(-16, 7)
UNNOTICED = 10.0  # squared standard errors
MOST_UNNOTICED = 2.5  # the sum of the variances that are let in for one kind of block
MOST_ROUNDS = 40


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted sums of squares and products about the means. The last column is the target."""

    means: np.ndarray  # [K + 1]
    centred: np.ndarray  # [N, K + 1] times the roots of the weights
    products: np.ndarray  # [K + 1, K + 1]

    @classmethod
    def of(cls, table: np.ndarray, weights: np.ndarray) -> Self:
        means = weights @ table / weights.sum()
        centred = (table[weights > 0] - means) * np.sqrt(weights[weights > 0])[:, None]
        return cls(means, centred, centred.T @ centred)

    def solve(self, variances: np.ndarray, prior_mean: np.ndarray | float = 0.0) -> np.ndarray:
        """[1 + K] the intercept and the posterior mean."""
        used, slopes = np.flatnonzero(variances), np.zeros(len(variances))
        pull = self.products[used, -1] + np.broadcast_to(prior_mean, len(slopes))[used] / variances[used]
        slopes[used] = np.linalg.solve(self._precision(variances), pull)
        return np.append(self.means[-1] - self.means[:-1] @ slopes, slopes)

    def robust_score(self, variances: np.ndarray, raised: np.ndarray) -> float:
        """The squared score statistic for going from one fit to another, by each person's own error."""
        before, after = (self.centred[:, :-1] @ self.solve(one)[1:] for one in (variances, raised))
        scores = (after - before) * (self.centred[:, -1] - before)
        return scores.sum() ** 2 / max(scores @ scores, np.finfo(float).tiny)

    def covariance(self, variances: np.ndarray) -> np.ndarray:
        """[K, K] of the posterior mean, over samples whose errors are all alike."""
        used, covariance = np.ix_(variances > 0, variances > 0), np.zeros((len(variances),) * 2)
        inverse = np.linalg.inv(self._precision(variances))
        covariance[used] = inverse @ self.products[:-1, :-1][used] @ inverse
        return covariance

    def _precision(self, variances: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(variances)
        return self.products[np.ix_(used, used)] + np.diag(1 / variances[used])


class Prior:
    """The variances of one form, raised a block at a time while that raises the marginal likelihood."""

    def __init__(self, moments: Moments, people: float, blocks: Sequence[Block], form: Form) -> None:
        self._left, self._people = moments.products.copy(), people  # less what the blocks so far explain
        self._blocks = [one for one in blocks if one.form in (None, form) or one.kind == "exposure"]
        self.variances, self._log_determinant = np.zeros(len(moments.means) - 1), 0.0
        for block in self._blocks:
            if block.free and block.form in (None, form):
                self._raise(block, 1 / FREE_PENALTY)
        # Among many blocks, a few fit by chance.
        rivals = Counter(block.kind for block in self._blocks)
        hurdles = np.array([1 + np.log(rivals[block.kind]) for block in self._blocks])
        for _ in range(MOST_ROUNDS if self._blocks else 0):
            gains = np.array([self._gains(block) for block in self._blocks]) - hurdles[:, None]
            if gains.max() <= 0:
                break
            best, variance = np.unravel_index(gains.argmax(), gains.shape)
            raised = self.variances.copy()
            raised[self._blocks[best].columns] += VARIANCES[variance]
            # The likelihood takes errors to be normal, so a few outliers can raise it.
            if moments.robust_score(self.variances, raised) > 2 * (hurdles[best] + 1):
                self._raise(self._blocks[best], float(VARIANCES[variance]))
                hurdles[best] = 0.5
            else:
                hurdles[best] = np.inf

    @property
    def noise(self) -> float:
        """The variance of the noise, in the outcome's units."""
        return max(self._left[-1, -1] / self._people, np.finfo(float).tiny)

    @property
    def evidence(self) -> float:
        """The log of the marginal likelihood, but for a constant."""
        return -(self._log_determinant + self._people * np.log(self.noise)) / 2

    def widened(self) -> np.ndarray:
        """The variances, with every block let in."""
        widths: Counter[str] = Counter()
        for block in self._blocks:
            widths[block.kind] += len(block.columns)
        least = np.zeros(len(self.variances))
        for block in self._blocks:
            least[block.columns] = min(UNNOTICED / self._people, MOST_UNNOTICED / widths[block.kind])
        return np.maximum(self.variances, least)

    def _gains(self, block: Block) -> np.ndarray:
        """In evidence, from adding each of VARIANCES to the block's."""
        sizes, axes = np.linalg.eigh(self._left[np.ix_(block.columns, block.columns)])
        growth = 1 + VARIANCES[:, None] * sizes.clip(min=0)
        explained = VARIANCES * ((self._left[-1, block.columns] @ axes) ** 2 / growth).sum(axis=1)
        kept = (1 - explained / (self.noise * self._people)).clip(min=1e-12)
        return -(np.log(growth).sum(axis=1) + self._people * np.log(kept)) / 2

    def _raise(self, block: Block, variance: float) -> None:
        own = self._left[block.columns]
        growth = linalg.cho_factor(np.eye(len(own)) + variance * own[:, block.columns])
        self._left -= variance * own.T @ linalg.cho_solve(growth, own)
        self._log_determinant += 2 * np.log(growth[0].diagonal()).sum()
        self.variances[block.columns] += variance


def fit_forms(
    design: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    blocks: Sequence[Block],
    seed: int = 0,
) -> Linear:
    """`weights` [R, N] are the main fit's, then each bootstrap sample's."""
    table, people = np.column_stack([design, target]), weights[0].sum() ** 2 / np.sum(weights[0] ** 2)
    weights = weights * people / weights[0].sum()  # so that they add up to Kish's effective size
    moments = Moments.of(table, weights[0])
    priors = [Prior(moments, people, blocks, form) for form in FORMS]
    chances = special.softmax([prior.evidence for prior in priors])
    coefficients = [chances @ [moments.solve(prior.variances) for prior in priors]]
    draws = generator(seed, "predictor priors")
    turns = np.searchsorted(chances.cumsum(), (np.arange(1, len(weights)) - 0.5) / max(len(weights) - 1, 1))
    for turn, resampled in zip(turns, weights[1:], strict=True):
        # With a prior mean that is drawn, what the log cannot tell varies as much as the prior lets it.
        variances = priors[turn].widened()
        prior_mean = draws.normal(0, np.sqrt(priors[turn].noise * variances))
        coefficients.append(Moments.of(table, resampled).solve(variances, prior_mean))
    covariances = [prior.noise * moments.covariance(prior.variances) for prior in priors]
    # The block of people's attributes would give away how many people share each pair of them.
    first = sum(len(block.columns) for block in blocks if block.kind == "person")
    covariance = np.tensordot(chances, covariances, axes=1)[first:, first:]
    spent = 1 + sum(len(block.columns) for block in blocks if block.free and block.form != FORMS[-1])
    return Linear(np.array(coefficients), covariance, np.array(max(people - spent, 2.0)))

"""CR2 standard errors with Bell and McCaffrey's degrees of freedom. With one person a cluster, CR2 is HC2.

The model has a level for each cell, and a few slopes. There may be thousands of cells, so none gets a dense
column, and the hat matrix is never formed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse, stats

NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class RobustEstimate:
    """An estimate with its standard error and degrees of freedom, both NaN if the data give none."""

    value: float
    se: float = np.nan
    df: float = np.nan

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return float(stats.t.ppf(0.975, self.df) * self.se)

    @property
    def p(self) -> float:
        return float(2 * stats.t.sf(abs(self.value / self.se), self.df))


@dataclass(frozen=True, eq=False)
class CellModel:
    """Weighted least squares with a level for each cell. Rows are scaled by the root of their weight."""

    cells: np.ndarray  # [N] from 0, with none empty
    covariates: np.ndarray  # [N, K]
    weights: np.ndarray  # [N] above 0

    @cached_property
    def shares(self) -> np.ndarray:
        """Each row's share of its cell's weight."""
        return self.weights / np.bincount(self.cells, self.weights)[self.cells]

    @cached_property
    def within(self) -> np.ndarray:
        """[N, K] the scaled covariates, less their cells' means."""
        within = np.empty(self.covariates.shape)
        for place, column in enumerate(self.covariates.T):
            centred = self._centred(column)
            varies = np.abs(centred).max() > NEGLIGIBLE * np.abs(column).max()
            within[:, place] = centred * np.sqrt(self.weights) * varies
        return within

    @cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal columns that span `within`."""
        return linalg.orth(self.within) if self.within.any() else self.within[:, :0]

    @cached_property
    def slope_influence(self) -> np.ndarray:
        """[K, N] what turns the outcomes into the slopes."""
        return np.linalg.pinv(self.within, NEGLIGIBLE) * np.sqrt(self.weights)

    def residuals(self, outcomes: np.ndarray) -> np.ndarray:
        scaled = self._centred(outcomes) * np.sqrt(self.weights)
        return scaled - self.basis @ (self.basis.T @ scaled)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - np.bincount(self.cells, self.shares * values)[self.cells]


@dataclass(frozen=True, eq=False)
class LinearEstimator:
    """The sum of `influence` times the outcomes, which must be a combination of the model's coefficients."""

    model: CellModel
    influence: np.ndarray  # [N]
    clusters: np.ndarray  # [N] from 0

    def estimate(self, outcomes: np.ndarray) -> RobustEstimate:
        value = float(self.influence @ outcomes)
        if self._corrected is None:
            return RobustEstimate(value)
        se = np.linalg.norm(np.bincount(self.clusters, self._corrected * self.model.residuals(outcomes)))
        if se <= NEGLIGIBLE * np.linalg.norm(self.influence * outcomes):
            return RobustEstimate(value)
        return RobustEstimate(value, float(se), self.df)

    @cached_property
    def df(self) -> float:
        """Satterthwaite's degrees of freedom, as if all outcomes were equally noisy whatever their weight."""
        model, corrected = self.model, self._corrected
        if np.ptp(model.weights) > 0:
            model = CellModel(model.cells, model.covariates, np.ones(len(model.cells)))
            corrected = _corrected(model, self.influence, self.clusters)
        if corrected is None:
            return np.nan
        # The clusters' scores have the covariance diag(own) - fitted @ fitted.T.
        rows = np.arange(len(corrected))
        levels = sparse.csr_array((np.sqrt(model.shares), (rows, model.cells)))
        by_cluster = sparse.csr_array((corrected, (self.clusters, rows)))
        fitted = by_cluster @ sparse.hstack([levels, sparse.csr_array(model.basis)], format="csr")
        own, explained = np.bincount(self.clusters, corrected**2), fitted.power(2).sum(axis=1)
        between = (fitted.T @ fitted).power(2).sum() - np.sum(explained**2)
        return float(np.sum(own - explained) ** 2 / (np.sum((own - explained) ** 2) + between))

    @cached_property
    def _corrected(self) -> np.ndarray | None:
        return _corrected(self.model, self.influence / np.sqrt(self.model.weights), self.clusters)


def weighted_mean(weights: np.ndarray, clusters: np.ndarray) -> LinearEstimator:
    model = CellModel(np.zeros(len(weights), dtype=int), np.empty((len(weights), 0)), weights)
    return LinearEstimator(model, model.shares, clusters)


def _corrected(model: CellModel, influence: np.ndarray, clusters: np.ndarray) -> np.ndarray | None:
    """The influence times (I - H)^(-1/2), within each cluster.

    None if the estimate rests on something that one cluster alone shows, which leaves no residual.
    """
    small = np.sqrt(NEGLIGIBLE) * np.abs(influence).max()
    sizes = np.bincount(clusters)
    alone = sizes[clusters] == 1
    room = 1 - model.shares - np.sum(model.basis**2, axis=1)
    if (np.abs(influence[alone & (room < NEGLIGIBLE)]) > small).any():
        return None
    corrected = np.where(alone, influence / np.sqrt(np.where(room < NEGLIGIBLE, np.inf, room)), influence)
    order, ends = np.argsort(clusters, kind="stable"), sizes.cumsum()
    for cluster in np.flatnonzero(sizes > 1):
        rows = order[ends[cluster] - sizes[cluster] : ends[cluster]]
        cells = model.cells[rows]
        levels = (cells[:, None] == np.unique(cells)) * np.sqrt(model.shares[rows, None])
        directions, lengths, _ = np.linalg.svd(np.hstack([levels, model.basis[rows]]), full_matrices=False)
        along, room = directions.T @ influence[rows], 1 - lengths**2
        if (np.abs(along[room < NEGLIGIBLE]) > small).any():
            return None
        corrected[rows] += directions @ (along / np.sqrt(np.where(room < NEGLIGIBLE, np.inf, room)) - along)
    return corrected

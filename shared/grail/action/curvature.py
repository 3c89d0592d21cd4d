"""The Hessian of a conditional logit that has a few dense terms and any number of sparse ones."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

MOST_ITERATIONS = 200


class Curvature:
    """The dense terms come first. The block of the sparse ones is kept as factors, and never formed."""

    def __init__(self, dense: int, tail: int) -> None:
        self._width, self._dense = dense, torch.zeros(dense, dense).double()
        self._cross, self._diagonal = np.zeros((tail, dense)), np.zeros(tail)
        self._factors: list[tuple[sparse.csr_array, sparse.csr_array]] = []

    def add(self, chances: torch.Tensor, centred: torch.Tensor, tail: sparse.csr_array) -> None:
        """A batch: `chances` [B, M], the dense terms less their expectation [B, M, T], and [B × M, K]."""
        spread = (chances.sqrt()[..., None] * centred).flatten(0, 1)
        self._dense += spread.T @ spread
        if not tail.shape[1]:
            return
        roots, size = chances.sqrt().numpy().ravel(), chances.shape[1]
        ends = np.arange(0, len(roots) + 1, size)
        scaled = sparse.diags_array(roots) @ tail
        expected = sparse.csr_array((roots, np.arange(len(roots)), ends)) @ scaled
        self._cross += scaled.T @ spread.numpy()
        self._diagonal += scaled.power(2).sum(axis=0) - expected.power(2).sum(axis=0)
        self._factors.append((scaled, expected))

    def variances(self, penalties: torch.Tensor) -> torch.Tensor:
        """The diagonal of the penalised inverse, as if each sparse term were independent of the others."""
        tail = 1 / (torch.from_numpy(self._diagonal) + penalties[self._width :])
        return torch.cat([torch.linalg.inv(self._penalised(penalties)).diag(), tail])

    def solve(self, penalties: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """Newton's step. With sparse terms, conjugate gradients find it, and may fall a little short."""
        dense = self._penalised(penalties)
        if not self._factors:
            return torch.linalg.solve(dense, gradient)
        width, ridge, shape = self._width, penalties[self._width :].numpy(), (len(gradient),) * 2
        block, inverse = dense.numpy(), torch.linalg.inv(dense).numpy()

        def times(vector: np.ndarray) -> np.ndarray:
            first, rest = vector[:width], vector[width:]
            own = sum(one.T @ (one @ rest) - mean.T @ (mean @ rest) for one, mean in self._factors)
            return np.append(block @ first + rest @ self._cross, self._cross @ first + own + ridge * rest)

        def roughly_undo(vector: np.ndarray) -> np.ndarray:
            return np.append(inverse @ vector[:width], vector[width:] / (self._diagonal + ridge))

        hessian, preconditioner = LinearOperator(shape, times), LinearOperator(shape, roughly_undo)
        step, _ = cg(hessian, gradient.numpy(), rtol=1e-4, maxiter=MOST_ITERATIONS, M=preconditioner)
        return torch.from_numpy(step)

    def _penalised(self, penalties: torch.Tensor) -> torch.Tensor:
        return self._dense + penalties[: self._width].diag()

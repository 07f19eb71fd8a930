"""Linear models with no negative coefficient, so that more work never predicts less time."""

import numpy as np

from latpred.graph.structure import Array

_RIDGE = 1e-7


def fit_non_negative(terms: Array, times_ms: Array, weights: Array | None = None) -> Array:
    """The coefficients with the least weighted relative error."""
    from scipy.optimize import nnls

    root_weights = np.ones(len(times_ms)) if weights is None else np.sqrt(weights)
    rows = terms * (root_weights / times_ms)[:, None]
    norms = np.linalg.norm(rows, axis=0)
    norms[norms == 0] = 1
    rows /= norms
    # The normal equations are small, however many samples there are.
    factor = np.linalg.cholesky(rows.T @ rows + _RIDGE * np.eye(len(norms)))
    target = np.linalg.solve(factor, rows.T @ root_weights)
    coefficients: Array = nnls(factor.T, target, maxiter=100 * len(norms))[0] / norms
    return coefficients

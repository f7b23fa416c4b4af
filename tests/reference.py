"""Slow, obvious versions of what the package computes, sharing no code with it."""

import cvxpy as cp
import numpy as np
from sklearn.metrics.pairwise import rbf_kernel


def rbf_stack(X, views, Z=None, gamma=0.2):
    """One RBF kernel for each view, as (n_rows, n_train, n_views)."""
    Z = X if Z is None else Z
    return np.stack([rbf_kernel(X[:, c], Z[:, c], gamma=gamma) for c in views.values()], axis=-1)


def normalised(K, n_train, how):
    """A kernel on all rows, centred and scaled by its first n_train rows."""
    if how is None:
        return K
    share = np.r_[np.full(n_train, 1 / n_train), np.zeros(len(K) - n_train)]
    centring = np.eye(len(K)) - share
    K = centring @ K @ centring.T
    if how == "trace":
        return K / (share @ K.diagonal())
    return K / np.sqrt(np.outer(K.diagonal(), K.diagonal()))


def features(K):
    """Rows whose dot products are K."""
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-11 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def margin_risk(loss, strength, margins, weights):
    """A CVXPY expression for the weighted loss, and the constraints that it needs."""
    if loss == "med":
        slack = cp.Variable(margins.shape)
        risk = weights @ (strength * slack - 1 - cp.log(strength * slack))
        return risk, [slack >= 1 - margins]
    per_row = {
        "hinge": cp.pos(1 - margins),
        "squared_hinge": cp.square(cp.pos(1 - margins)),
        "squared_error": cp.square(1 - margins),
    }[loss]
    return strength * (weights @ per_row), []


def solve_primal(kernels, y, loss, strength, weights=None, p=None):
    """Training scores and objective. With p, the weights of the kernels are learned too."""
    blocks = [features(K) for K in kernels]
    parts, intercept = [cp.Variable(block.shape[1]) for block in blocks], cp.Variable()
    scores = sum(block @ part for block, part in zip(blocks, parts, strict=True)) + intercept
    weights = np.ones(len(y)) if weights is None else weights
    risk, constraints = margin_risk(loss, strength, cp.multiply(2.0 * y - 1, scores), weights)
    if p is None:
        size = sum(cp.sum_squares(part) for part in parts)
    else:
        size = cp.square(cp.pnorm(cp.hstack([cp.norm(part) for part in parts]), 2 * p / (p + 1)))
    problem = cp.Problem(cp.Minimize(size / 2 + risk), constraints)
    problem.solve(solver=cp.CLARABEL)
    return scores.value, problem.value

"""Calibrating held-out logits z: probabilities are softmax(sharpness z + offsets).

As in Platt's method the labels are doubted by about one row in n, so that a few perfectly
separated rows do not yield certainty. The doubt goes to the classes by their shares, which keeps
the mean probability of a rare class at its rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from kernelweave._arrays import Array

_LEAST_SHARPNESS, _MOST_SHARPNESS = 1e-3, 1e4  # for logits of unit spread
# The likelihood ratio statistic that scores of noise reach, once they have chosen weights and c.
_CHANCE = 9.0


@dataclass
class Softmax:
    """`loss` is the mean log loss, and `errors` its gradient in each row's calibrated logits."""

    sharpness: float
    offsets: Array
    loss: float
    errors: Array


def fit_softmax(
    logits: Array, codes: Array, weights: Array, with_offsets: bool, most: float = np.inf
) -> Softmax:
    """The sharpness, up to `most`, and the offsets or else zeros, that minimise the log loss."""
    n_rows, n_classes = logits.shape
    if not n_rows:
        return Softmax(1.0, np.zeros(n_classes), 0.0, logits)
    share, doubt = weights / weights.sum(), 2 / (n_rows + 2)
    prior = (np.bincount(codes, share, n_classes) + 0.1 / n_rows / n_classes) / (1 + 0.1 / n_rows)
    wanted = np.tile(doubt * prior, (n_rows, 1))
    wanted[np.arange(n_rows), codes] += 1 - doubt

    # Centred and of unit spread, the logits make the sharpness independent of the offsets.
    means = share @ logits * with_offsets
    logits = logits - means
    logits -= logits.max(axis=1, keepdims=True)
    if (spread := -share @ logits.mean(axis=1)) < 1e-12:
        logits, spread = np.zeros_like(logits), 1.0
    logits /= spread
    sharpest = np.clip(most * spread, _LEAST_SHARPNESS, _MOST_SHARPNESS)
    observed = np.append(share @ np.vecdot(wanted, logits), share @ wanted)

    def evaluate(x: Array) -> tuple[float, Array]:
        scores = x[0] * logits + x[1:]
        odds = np.exp(scores - (top := scores.max(axis=1, keepdims=True)))
        totals = odds.sum(axis=1, keepdims=True)
        return float(share @ (np.log(totals) + top)[:, 0] - observed @ x), odds / totals

    # Newton's method, on the sharpness followed by the offsets.
    x = np.append(min(1.0, sharpest), np.log(prior) * with_offsets)
    loss, probabilities = evaluate(x)
    for _ in range(60):
        step, gradient = _newton_step(logits, probabilities, share, observed, with_offsets)
        if (bounded := np.clip(x[0] + step[0], _LEAST_SHARPNESS, sharpest)) != x[0] + step[0]:
            fixed = bounded - x[0]
            step = _newton_step(logits, probabilities, share, observed, with_offsets, fixed)[0]
        if -gradient @ step < 1e-14:
            break
        while (tried := evaluate(x + step))[0] > loss + 1e-14:
            step /= 2
        x, (loss, probabilities) = x + step, tried
    sharpness = float(x[0] / spread)
    return Softmax(sharpness, x[1:] - sharpness * means, loss, probabilities - wanted)


def _newton_step(
    logits: Array,
    probabilities: Array,
    share: Array,
    observed: Array,
    with_offsets: bool,
    fixed: float | None = None,
) -> tuple[Array, Array]:
    """The step and the gradient. With `fixed`, that is the step of the sharpness."""
    means = np.vecdot(probabilities, logits)
    gradient = np.append(share @ means, share @ probabilities) - observed
    spread = probabilities * (logits - means[:, None])
    slope, curvature = gradient[0], share @ np.vecdot(spread, logits)
    solved = np.zeros((2, logits.shape[1]))
    if with_offsets:  # eliminated first; the ridge settles their common level
        across, weighted = share @ spread, share[:, None] * probabilities
        hessian = np.diag(weighted.sum(axis=0) + 1e-10) - weighted.T @ probabilities
        solved = np.linalg.solve(hessian, np.column_stack([gradient[1:], across])).T
        slope, curvature = slope - across @ solved[0], curvature - across @ solved[1]
    first = -slope / max(curvature, 1e-12) if fixed is None else fixed
    return np.append(first, -solved[0] - first * solved[1]), gradient


def effective_rows(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def credible_sharpness(fit: Softmax, codes: Array, weights: Array) -> float:
    """Less than the fit's if it hardly beats the classes' shares alone, and otherwise infinite."""
    prior_loss = entr(np.bincount(codes, weights / weights.sum())).sum()
    gain = prior_loss - fit.loss
    # The cap lets a model of few rows still count as good.
    chance = min(_CHANCE / 2 / effective_rows(weights), prior_loss / 4)
    if gain > 10 * chance:
        return np.inf
    return fit.sharpness * max(1 - (chance / max(gain, 1e-12)) ** 2, 0.1)

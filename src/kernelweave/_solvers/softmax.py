"""Calibrating held-out logits z: probabilities are softmax(sharpness z + offsets).

As in Platt's method the labels are doubted by about one row in n, so that a few perfectly
separated rows do not yield certainty. The doubt goes to the classes by their shares, which keeps
the mean probability of a rare class at its rate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from kernelweave._arrays import Array

_LEAST_SHARPNESS = 1e-3
_MOST_SHARPNESS = 1e4  # for logits of unit spread
# The likelihood ratio statistic that scores of noise reach, once they have chosen weights and c.
_CHANCE = 9.0


@dataclass
class Softmax:
    """A fitted calibration.

    `loss` is the mean log loss, and `errors` its gradient in each row's calibrated logits.
    """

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
    share = weights / weights.sum()
    doubt = 2 / (n_rows + 2)
    prior = (np.bincount(codes, share, n_classes) + 0.1 / n_rows / n_classes) / (1 + 0.1 / n_rows)
    wanted = np.tile(doubt * prior, (n_rows, 1))
    wanted[np.arange(n_rows), codes] += 1 - doubt

    # Centred and of unit spread, the logits make the sharpness independent of the offsets.
    means = share @ logits if with_offsets else np.zeros(n_classes)
    logits = logits - means
    logits -= logits.max(axis=1, keepdims=True)
    spread = -share @ logits.mean(axis=1)
    if spread < 1e-12:
        logits = np.zeros_like(logits)
        spread = 1.0
    logits /= spread
    sharpest = np.clip(most * spread, _LEAST_SHARPNESS, _MOST_SHARPNESS)
    observed = np.append(share @ np.vecdot(wanted, logits), share @ wanted)

    def evaluate(x: Array) -> tuple[float, Array]:
        """The loss and the probabilities."""
        scores = x[0] * logits + x[1:]
        top = scores.max(axis=1, keepdims=True)
        odds = np.exp(scores - top)
        totals = odds.sum(axis=1, keepdims=True)
        loss = share @ (np.log(totals) + top)[:, 0] - observed @ x
        return float(loss), odds / totals

    # Newton's method, on the sharpness followed by the offsets.
    first_offsets = np.log(prior) if with_offsets else np.zeros(n_classes)
    x = np.append(min(1.0, sharpest), first_offsets)
    loss, probabilities = evaluate(x)
    for _ in range(60):
        step, gradient = _newton_step(logits, probabilities, share, observed, with_offsets)
        bounded = np.clip(x[0] + step[0], _LEAST_SHARPNESS, sharpest)
        if bounded != x[0] + step[0]:
            fixed = bounded - x[0]
            step, _ = _newton_step(logits, probabilities, share, observed, with_offsets, fixed)
        if -gradient @ step < 1e-14:
            break
        new_loss, probabilities = evaluate(x + step)
        while new_loss > loss + 1e-14:
            step /= 2
            new_loss, probabilities = evaluate(x + step)
        x = x + step
        loss = new_loss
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
    slope = gradient[0]
    curvature = share @ np.vecdot(spread, logits)
    solved = np.zeros((2, logits.shape[1]))
    if with_offsets:  # eliminated first; the ridge settles their common level
        across = share @ spread
        weighted = share[:, None] * probabilities
        hessian = np.diag(weighted.sum(axis=0) + 1e-10) - weighted.T @ probabilities
        solved = np.linalg.solve(hessian, np.column_stack([gradient[1:], across])).T
        slope -= across @ solved[0]
        curvature -= across @ solved[1]
    first = -slope / max(curvature, 1e-12) if fixed is None else fixed
    return np.append(first, -solved[0] - first * solved[1]), gradient


def effective_rows(weights: Array) -> float:
    """Kish's effective sample size: how many equal rows would give as precise a mean."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def credible_sharpness(fit: Softmax, codes: Array, weights: Array) -> float:
    """The most sharpness that the evidence supports.

    It is below the fit's if that hardly beats the classes' shares alone, and otherwise infinite.
    """
    prior_loss = entr(np.bincount(codes, weights / weights.sum())).sum()
    gain = prior_loss - fit.loss
    # The cap lets a model of few rows still count as good.
    chance = min(_CHANCE / 2 / effective_rows(weights), prior_loss / 4)
    if gain > 10 * chance:
        return np.inf
    return fit.sharpness * max(1 - (chance / max(gain, 1e-12)) ** 2, 0.1)

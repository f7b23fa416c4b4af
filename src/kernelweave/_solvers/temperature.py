"""Probabilities from scores by one softmax temperature, which cannot change the winning class."""

import numpy as np

from kernelweave._arrays import Array


def fit_sharpness(logits: Array, codes: Array, weights: Array) -> tuple[float, float]:
    """The factor on held-out logits that minimises their log loss, and that loss.

    As in Platt's method the labels are doubted by about one row in n, so that a few perfectly
    separated rows do not yield certainty.
    """
    if not len(codes):
        return 1.0, 0.0
    share, doubt = weights / weights.sum(), 2 / (len(codes) + 2)
    logits = logits - logits.max(axis=1, keepdims=True)
    spread = -share @ logits.mean(axis=1)
    if spread < 1e-12:
        return 1.0, float(np.log(logits.shape[1]))
    logits /= spread
    observed = (1 - doubt) * (share @ logits[np.arange(len(codes)), codes]) - doubt
    low, high, sharpness = 1e-3, 1e4, 2.0
    for _ in range(60):
        odds = np.exp(sharpness * logits)
        totals = odds.sum(axis=1)
        loss = share @ np.log(totals) - sharpness * observed
        odds *= logits
        means = odds.sum(axis=1) / totals
        slope = share @ means - observed
        curvature = share @ (np.vecdot(odds, logits) / totals - means**2)
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        step = slope / max(curvature, 1e-300)
        if abs(step) < 1e-7 * sharpness or high < low * (1 + 1e-7):
            break
        sharpness = sharpness - step if low < sharpness - step < high else np.sqrt(low * high)
    return float(sharpness / spread), float(loss)

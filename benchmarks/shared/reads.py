"""Simulated read counts, and studies in which one class was sequenced to half the depth."""

import numpy as np

N_MARKERS = 10
CLEAR_FOLD = 8.0


def simulated_reads(rng, n_rows=80, width=100, depth=3000, spread=1.0):
    """Counts of a few common and many rare kinds. `spread` is the deviation of a log share."""
    levels = rng.normal(scale=2, size=width) + rng.normal(scale=spread, size=(n_rows, width))
    shares = np.exp(levels) / np.exp(levels).sum(axis=1, keepdims=True)
    return rng.multinomial((depth * rng.lognormal(sigma=0.3, size=n_rows)).astype(int), shares)


def two_depths(rng, reads, fold=1.0):
    """These reads under random labels, with the second class thinned to half its depth.

    In that class, `N_MARKERS` of the most widespread columns lose a further `fold` of their reads.
    """
    y = rng.permutation(len(reads)) % 2
    kept = np.full(reads.shape[1], 0.5)
    widespread = np.argsort(-np.count_nonzero(reads, axis=0), kind="stable")[: 3 * N_MARKERS]
    kept[rng.choice(widespread, N_MARKERS, replace=False)] /= fold
    return np.where(y[:, None] == 1, rng.binomial(reads, kept), reads), y

"""Simulated studies of two classes whose rows are not independent.

Each design takes a generator, a `gap` and a `width`. The second class lies `gap` standard
deviations of the noise higher in the first `N_MARKERS` columns, so with a gap of 0 there is nothing
to find. Every group shifts every column by an amount of its own.
"""

from dataclasses import dataclass

import numpy as np

N_MARKERS = 4
CLEAR_GAP = 2.0


@dataclass
class Simulated:
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray


def measured(rng, y, groups, gap, width):
    shifts = rng.normal(size=(groups.max() + 1, width))
    X = shifts[groups] + rng.normal(size=(len(y), width))
    X[:, :N_MARKERS] += gap * y[:, None]
    return Simulated(X, y, groups)


def sites(rng, sizes, shares, gap, width):
    """Sites of these sizes, each with its share of the second class."""
    labels = [np.arange(size) < share * size for size, share in zip(sizes, shares, strict=True)]
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return measured(rng, np.concatenate(labels).astype(int), groups, gap, width)


def unequal_sites(rng, gap, width=20):
    return sites(rng, [25, 40, 55], [0.5, 0.5, 0.5], gap, width)


def two_sites(rng, gap, width=20):
    return sites(rng, [60, 60], [0.5, 0.5], gap, width)


def confounded_sites(rng, gap, width=20):
    return sites(rng, [50, 50, 60], [0.2, 0.8, 0.5], gap, width)


def repeated_subjects(rng, gap, width=20):
    """Forty subjects of one class each, with two to five rows."""
    groups = np.repeat(np.arange(40), rng.integers(2, 6, size=40))
    return measured(rng, groups % 2, groups, gap, width)


def pairs(rng, gap, width=20):
    """Forty subjects with one row of each class."""
    rows = np.arange(80)
    return measured(rng, rows % 2, rows // 2, gap, width)


DESIGNS = {
    "unequal sites": unequal_sites,
    "two sites": two_sites,
    "label confounded with the site": confounded_sites,
    "repeated subjects": repeated_subjects,
    "pairs": pairs,
}

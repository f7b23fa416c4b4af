"""One row's reads: recovering them from its values, and thinning them to a common depth."""

from zlib import crc32

import numpy as np

from kernelweave._arrays import Array

_ROUNDING = 0.03  # of one read
_SAME = 1e-4  # values that are relatively nearer than this differ only by rounding
_SEARCHED_VALUES = 64
_CHECKED_VALUES = 8
_DIVISORS = np.arange(1, 17)
_MOSTLY = 0.7
_MOST_READS = 10**9 - 1  # that NumPy can draw from


def as_reads(values: Array) -> Array | None:
    """The whole numbers of reads behind a row's positive values, or None if they show none.

    Counts, shares and counts per million are all multiples of one step, which is a single read. So
    multiplying a row by any factor leaves its reads as they are.
    """
    step = _one_read(values) if len(values) else None
    if step is None:
        return None
    reads = np.rint(values / step)
    return reads.astype(np.int64) if reads.sum() <= _MOST_READS else None


def _one_read(values: Array) -> float | None:
    if _are_whole(values / values.min()).all():
        return float(values.min())
    smallest = np.unique(values)[:_SEARCHED_VALUES]
    gaps = np.diff(smallest, prepend=0)
    steps = gaps[gaps > _SAME * smallest].min() / _DIVISORS
    checked = smallest[:_CHECKED_VALUES]
    steps = checked[-1] / np.rint(checked[-1] / steps)  # which has more digits than a gap
    fits = _are_whole(checked / steps[:, None]).all(axis=1)
    if fits.any():
        return float(steps[fits.argmax()])
    # Some tools share a read out among the genes that it may come from.
    return 1.0 if np.mean(values == np.rint(values)) > _MOSTLY else None


def _are_whole(values: Array) -> Array:
    return np.abs(values - np.rint(values)) < _ROUNDING


def depth_of(row: Array) -> float:
    """The number of reads in a row, or NaN if its values show none."""
    reads = as_reads(row[row > 0])
    return np.nan if reads is None else float(reads.sum())


def thinned(values: Array, depth: int) -> Array:
    """A row's positive values as `depth` of its reads, drawn without replacement, if it has more.

    The row is its own seed, so it gives the same draw in any batch.
    """
    reads = as_reads(values)
    if reads is None or reads.sum() <= depth:
        return values
    random = np.random.default_rng(crc32(reads.astype("<i8").tobytes()))
    return random.multivariate_hypergeometric(reads, depth)

"""Whether the views that a sample lacks give its label away."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array

_SIGNIFICANCE, _LEAST_PER_PATTERN = 0.01, 5


def warn_if_missingness_predicts(present: Array, y: Array, regression: bool) -> None:
    """`present` is (n_views, n_rows)."""
    _, patterns, counts = np.unique(present.T, axis=0, return_inverse=True, return_counts=True)
    patterns = np.where(counts[patterns] < _LEAST_PER_PATTERN, -1, patterns).ravel()
    kinds, sizes = np.unique(patterns, return_counts=True)
    if (sizes >= _LEAST_PER_PATTERN).sum() < 2 or len(pd.unique(y)) < 2:
        return
    kept = np.isin(patterns, kinds[sizes >= _LEAST_PER_PATTERN])
    if regression:
        chance = stats.kruskal(*(y[patterns == kind] for kind in np.unique(patterns[kept]))).pvalue
    else:
        chance = stats.chi2_contingency(pd.crosstab(patterns[kept], y[kept])).pvalue
    if chance < _SIGNIFICANCE:
        warnings.warn(
            f"The pattern of missing views alone predicts the label (p = {chance:.1g}), so these "
            "scores may reflect how the data was collected. Check them on the complete samples.",
            stacklevel=2,
        )

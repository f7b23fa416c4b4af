"""A warning for data in which the views that a sample lacks give its label away."""

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import warn
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._outcomes.outcome import Outcome

_SIGNIFICANCE = 0.01
_LEAST_PER_PATTERN = 5


def warn_if_missingness_predicts(present: Array, outcome: Outcome, values: Array) -> None:
    """Test the labels against the pattern of views in `present`, which is (n_views, n_rows)."""
    _, patterns, counts = np.unique(present.T, axis=0, return_inverse=True, return_counts=True)
    patterns = patterns.ravel()
    # The rare patterns count as one, and are left out if that is rare too.
    patterns[counts[patterns] < _LEAST_PER_PATTERN] = -1
    distinct, counts = np.unique(patterns, return_counts=True)
    common = distinct[counts >= _LEAST_PER_PATTERN]
    if len(common) < 2 or len(np.unique(values)) < 2:
        return
    kept = np.isin(patterns, common)
    p_value = scorer_for(outcome).independence(values[kept], patterns[kept])
    if p_value < _SIGNIFICANCE:
        warn(
            f"The pattern of missing views alone predicts the label (p = {p_value:.1g}), so these "
            "scores may reflect how the data was collected. Check them on the complete samples."
        )

"""The thirds of held-out risk, and whether their survival differs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array
from kernelweave._outcomes.censoring import log_rank_trend

NAMES = np.array(["low risk", "medium risk", "high risk"])
# A row's outcome is tested in one split and shapes the others' risks, so each pair of rows enters
# the statistic twice. On shuffled outcomes that raises its variance by up to this factor.
_SHARED_TRAINING = 1.75


@dataclass
class RiskGroups:
    """The labels of each tested row, once however often it was tested, and its third of risk.

    `p_value` is that of the one-sided log-rank test that events come sooner in each higher third,
    whose variance was multiplied by `inflation`.
    """

    values: Array
    thirds: Array
    p_value: float
    inflation: float

    @classmethod
    def of(
        cls, values: Array, tested: Sequence[Array], risks: Sequence[Array], groups: Array | None
    ) -> Self:
        """From each split's `risks` for the rows that it `tested`."""
        # The models of different splits have risks on different scales.
        quantiles = np.concatenate([_quantiles(of_split) for of_split in risks])
        by_row = pd.Series(quantiles).groupby(np.concatenate(tested)).mean()
        rows = by_row.index.to_numpy()
        thirds = (len(NAMES) * _quantiles(by_row.to_numpy())).astype(int)
        z = log_rank_trend(values[rows], thirds, None if groups is None else groups[rows])
        inflation = _SHARED_TRAINING if len(tested) > 1 else 1
        return cls(values[rows], thirds, float(stats.norm.sf(z / inflation**0.5)), inflation)


def _quantiles(risks: Array) -> Array:
    """Each risk's place among the others, from 0 to 1."""
    return (stats.rankdata(risks) - 0.5) / len(risks)

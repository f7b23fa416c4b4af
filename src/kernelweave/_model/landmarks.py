"""The rows of a clustering that others are measured from, and the distance to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from kernelweave._arrays import Array, Table, all_finite, dense, entries, reciprocal
from kernelweave._data.sample import Sample
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.representation import Representation
from kernelweave._model.row_expansion import operand_of, squared_distances

_CACHES = "operands", "gaps"
_TINY = 1e-12


@dataclass
class Landmarks:
    """Rows to measure from: d(x, z) = Σ over views v of weights[v] d_v(x, z).

    d_v is the sum over the view's `representations` of `gammas` times the squared distance, and is
    about 1 on average. So exp(−d) is a product of Gaussian kernels. The sum is over the views that
    x has, and one that z lacks counts as its average. So it is with the columns of a dense view,
    whose `spreads` are their parts of that average. Without those, a gap counts as the mean.
    """

    representations: list[Representation]
    gammas: Array
    weights: Array
    sample: Sample
    spreads: list[Array] | None = None

    def __len__(self) -> int:
        return len(self.sample)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _CACHES}

    @cached_property
    def operands(self) -> list[Operand]:
        return [operand_of(one, self.sample.tables[one.source]) for one in self.representations]

    @cached_property
    def gaps(self) -> list[Array | None]:
        return [_gaps(one, self.sample) for one in self.representations]

    def coverage(self) -> Array:
        """The share of the distance that each landmark has the views and the columns for."""
        known = self.sample.present.astype(np.float64)
        for k, (one, gaps) in enumerate(zip(self.representations, self.gaps, strict=True)):
            if gaps is not None and self.spreads is not None:
                known[one.source] -= self.gammas[k] * (gaps @ self.spreads[k])
        return self.weights @ known

    def view_distances(self, view: int, rows: Sample | Array | slice) -> Array:
        """d_v from a sample's rows to the landmarks, or else among some of the landmarks."""
        terms = (self._term(k, rows) for k in self._kernels_of(view))
        total = next(terms)
        for term in terms:
            total += term
        return total

    def _kernels_of(self, view: int) -> list[int]:
        return [k for k, one in enumerate(self.representations) if one.source == view]

    def _term(self, k: int, rows: Sample | Array | slice) -> Array:
        """The part of d_v from one of the view's representations."""
        representation = self.representations[k]
        right = self.operands[k]
        right_gaps = self.gaps[k]
        if isinstance(rows, Sample):
            left = operand_of(representation, rows.tables[representation.source])
            left_gaps = _gaps(representation, rows)
        else:
            right = right[rows]
            right_gaps = None if right_gaps is None else right_gaps[rows]
            left = right
            left_gaps = right_gaps
        if self.spreads is None or (left_gaps is None and right_gaps is None):
            return self.gammas[k] * squared_distances(left, right)
        distances = _on_shared_columns(left, left_gaps, right, right_gaps, self.spreads[k])
        distances *= self.gammas[k]
        return distances

    def distances(self, sample: Sample | None = None) -> Array:
        """d from the sample's rows, or from the landmarks themselves, to the landmarks."""
        ours = self.sample.present
        theirs = ours if sample is None else sample.present
        # Views of weight 0 count only for the rows that have no other.
        weights = self.weights[:, None] * theirs
        weights = np.where(weights.any(axis=0), weights, theirs)
        weights /= weights.sum(axis=0)
        total = np.zeros((theirs.shape[1], len(self)))
        for view in np.flatnonzero(weights.any(axis=1)).tolist():
            term = self.view_distances(view, slice(None) if sample is None else sample)
            term -= 1
            term *= weights[view, :, None]
            term[:, ~ours[view]] = 0
            total += term
        # A pair that shares fewer views varies less, and would otherwise never be neighbours.
        total /= np.sqrt(np.maximum(weights.T @ ours, _TINY))
        total += 1
        return np.maximum(total, 0, out=total)


def _gaps(representation: Representation, sample: Sample) -> Array | None:
    """A mask of the gaps in the rows that have a dense view, or None if there are none."""
    table = cast(Table, sample.tables[representation.source])
    if representation.is_sparse or all_finite(entries(table)):
        return None
    gaps = np.isnan(dense(table[:, representation.kept_columns]))
    gaps[~sample.present[representation.source]] = False
    return gaps if gaps.any() else None


def _on_shared_columns(
    left: Operand, left_gaps: Array | None, right: Operand, right_gaps: Array | None, spreads: Array
) -> Array:
    """Squared distances from the columns that both rows have, each with the mean `spreads`.

    Filling the gaps would move rows with many to the centre, where they would be a cluster. Here
    every pair's distance has the same mean and about the same variance, however much it shares.
    """
    has_left = np.ones(left.table.shape) if left_gaps is None else 1.0 - left_gaps
    has_right = np.ones(right.table.shape) if right_gaps is None else 1.0 - right_gaps
    x = left.table * has_left
    z = right.table * has_right
    excess = (x * x - has_left * spreads) @ has_right.T
    excess += has_left @ (z * z).T
    excess -= 2 * x @ z.T
    shared = (has_left * spreads) @ has_right.T
    shared *= (has_left @ spreads)[:, None]
    excess *= reciprocal(np.sqrt(shared, out=shared))
    excess += 1
    excess *= spreads.sum()
    return np.maximum(excess, 0, out=excess)

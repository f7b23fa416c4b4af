"""Linear kernels, collapsed from their support rows to one normal vector for each score."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Table, row_chunks
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.representation import Representation
from kernelweave._kernels.tiles import SCALE


@dataclass
class Planes:
    """The scores of linear kernels. For kernel k, `normals[k]` is (n_columns, n_scores).

    `absent[k]` is what a row that lacks the view scores: the mean of the training rows' scores.
    """

    kernels: KernelSet
    normals: list[Array]
    absent: Array

    @staticmethod
    def collapsible(gram: Gram, used: Array, coef: Array) -> Array:
        """A mask of the kernels whose vectors would be smaller than their support rows."""
        kernels = gram.kernels
        n_support = np.count_nonzero(coef.any(axis=1))
        mask = np.zeros(len(kernels), bool)
        for k, base in enumerate(kernels.base_kernels):
            if not used[k] or type(base.formula) is not Linear:
                continue
            representation = kernels.representation_of(k)
            fill = 4 * representation.density if representation.is_sparse else 1
            is_smaller = coef.shape[1] <= n_support * fill
            is_complete = gram.sample.present[representation.source].all()
            mask[k] = is_smaller and (kernels.centred or is_complete)
        return mask

    @classmethod
    def of(cls, gram: Gram, chosen: Array, weights: Array, coef: Array) -> Self:
        """The planes of the kernels in the mask `chosen`, under a fit's weights and coef."""
        kernels, kept = gram.kernels.select(chosen)
        support = np.flatnonzero(coef.any(axis=1))
        scales = gram.rows(chosen).terms[SCALE]
        reference = gram.reference
        normals = []
        absent = np.zeros((len(kept), coef.shape[1]))
        for position, k in enumerate(kept):
            representation = kernels.representation_of(position)
            factors = coef[support] * scales[k, support, None] * weights[:, k]
            normal = weighted_sum(representation, gram.sample.take(support), factors)
            normals.append(normal)
            if not kernels.centred:
                shares = reference.weights[:, None] / reference.weights.sum()
                mean = weighted_sum(representation, reference.sample, shares)[:, 0]
                absent[position] = kernels.factors[position] * mean @ normal
        return cls(kernels, normals, absent)

    def parts(self, sample: Sample) -> Iterator[tuple[int, Array]]:
        """Each kernel's position and its part of the scores, (n_rows, n_scores)."""
        kernels = self.kernels
        operands = kernels.operands(sample, np.float64)
        scales = kernels.factors  # for the rows that have the view
        if kernels.normalize == "sphere":
            scales = kernels.rows(sample, operands, None, np.float64).terms[SCALE, :, :, None]
        for group, operand in zip(kernels.groups, operands, strict=True):
            representation = kernels.representations[group.representation]
            for k in group.positions:
                if operand is None:
                    yield k, np.tile(self.absent[k], (len(sample), 1))
                    continue
                scores = operand.table @ self.normals[k]
                if representation.is_sparse and representation.shift is not None:
                    scores -= representation.shift @ self.normals[k]
                scores *= scales[k]
                if not sample.is_plain_row:
                    scores[~sample.present[representation.source]] = self.absent[k]
                yield k, scores


def weighted_sum(representation: Representation, sample: Sample, factors: Array) -> Array:
    """Σ_t factors[t] times the scaled row t, as (n_columns, n_factors)."""
    table: Table = sample.tables[representation.source]
    total = np.zeros((representation.width, factors.shape[1]))
    for rows in row_chunks(table):
        total += representation.transform(table[rows], np.float64).T @ factors[rows]
    if representation.is_sparse and representation.shift is not None:
        total -= np.outer(representation.shift, factors.sum(axis=0))
    return total

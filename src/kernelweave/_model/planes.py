"""Linear kernels, each collapsed to one weight vector for each score."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array, Table, row_chunks
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet


@dataclass
class Planes:
    """For kernel k, `normals[k]` is (n_columns, n_scores), and `absent[k]` is what a row that
    lacks the view scores: the mean of the training rows' scores.
    """

    kernels: KernelSet
    normals: list[Array]
    absent: Array

    @staticmethod
    def collapsible(gram: Gram, used: Array, coef: Array) -> Array:
        """A mask of the kernels whose vectors would be smaller than their support rows."""
        kernels, n_support = gram.kernels, np.count_nonzero(coef.any(axis=1))
        mask = np.zeros(len(kernels), bool)
        for k, member in enumerate(kernels.members):
            channel = kernels.channels[member.channel]
            if used[k] and type(member.formula) is Linear:
                smaller = coef.shape[1] <= n_support * (
                    4 * channel.density if channel.is_sparse else 1
                )
                mask[k] = smaller and (kernels.centred or gram.sample.present[channel.source].all())
        return mask

    @classmethod
    def of(cls, gram: Gram, chosen: Array, weights: Array, coef: Array) -> Self:
        kernels, kept = gram.kernels.select(chosen)
        support, reference = np.flatnonzero(coef.any(axis=1)), gram.reference
        scales, normals, absent = gram.rows(chosen).terms[0], [], []
        for member, k in zip(kernels.members, kept, strict=True):
            channel = kernels.channels[member.channel]
            factors = coef[support] * scales[k, support, None] * weights[:, k]
            normals.append(_weighted_sum(channel, gram.sample.take(support), factors))
            if kernels.centred:
                absent.append(np.zeros(coef.shape[1]))
            else:
                share = reference.weights[:, None] / reference.weights.sum()
                mean = _weighted_sum(channel, reference.sample, share)[:, 0]
                absent.append(gram.kernels.factors[k] * mean @ normals[-1])
        return cls(kernels, normals, np.array(absent))

    def parts(self, sample: Sample) -> Iterator[tuple[int, Array]]:
        """Each kernel's position and its part of the scores, (n_rows, n_scores)."""
        kernels = self.kernels
        operands = kernels.operands(sample, np.float64)
        scales = kernels.rows(sample, operands, None, np.float64).terms[0]
        for group, operand in zip(kernels.groups, operands, strict=True):
            channel = kernels.channels[group.channel]
            for k in group.members:
                part = np.outer(~sample.present[channel.source], self.absent[k])
                if operand is not None:
                    products = operand.values @ self.normals[k]
                    if channel.is_sparse and channel.shift is not None:
                        products -= channel.shift @ self.normals[k]
                    part += scales[k, :, None] * products
                yield k, part


def _weighted_sum(channel: Channel, sample: Sample, factors: Array) -> Array:
    """Σ_t factors[t] times the scaled row t, as (n_columns, n_factors)."""
    table: Table = sample.tables[channel.source]
    total = sum(
        channel.transform(table[rows], np.float64).T @ factors[rows] for rows in row_chunks(table)
    )
    if channel.is_sparse and channel.shift is not None:
        total -= np.outer(channel.shift, factors.sum(axis=0))
    return np.asarray(total)

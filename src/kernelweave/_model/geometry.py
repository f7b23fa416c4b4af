"""A model's combined kernel, as a way to compare any rows with its own and with each other."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._gram.tiling import combined_block, rows_at_once
from kernelweave._kernels.tiles import CARRIER, OFFSET, SCALE, Rows
from kernelweave._model.basis import Basis
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

_FLOAT64 = np.dtype(np.float64)


class Geometry:
    """The kernel Σ mix[k] K_k of a basis, in float64.

    A row's centring may be left out where it cancels. It then adds a constant to that row's values
    and twice that to its own, which changes neither a distance nor a model with an intercept.
    """

    def __init__(self, basis: Basis, mix: Array) -> None:
        self.basis = basis
        self.mix = mix

    @cached_property
    def centres(self) -> Rows:
        return self.basis.centre_rows(slice(None), _FLOAT64)

    def rows(self, sample: Sample, resources: Resources) -> Rows:
        """Transformed rows, ready for `between` and `diagonal`."""
        self.basis.prepare(_FLOAT64, resources)
        return self.basis.new_rows(sample, _FLOAT64, resources)

    def blocks(self, sample: Sample, resources: Resources) -> Iterator[Rows]:
        """The same, in parts whose values against all the centres fit the budget."""
        height = sizes.block_rows(resources, len(self.basis.centres), sizes.TILE_EDGE)
        for part in spans(len(sample), min(height, rows_at_once(sample, resources))):
            resources.check()
            yield self.rows(sample.take(part), resources)

    def between(self, left: Rows, right: Rows, resources: Resources) -> Array:
        out = resources.memory.empty((len(left), len(right)), _FLOAT64, "The combined kernel")
        return combined_block(self.basis.kernels, left, right, self.mix, out, resources)

    def diagonal(self, rows: Rows) -> Array:
        """Each row's value with itself."""
        kernels = self.basis.kernels
        terms = rows.terms
        bases = terms[SCALE] ** 2 * kernels.diagonals(rows.operands, len(rows))
        if rows.carries:
            bases += 2 * terms[OFFSET] * terms[CARRIER]
        return self.mix @ np.array([bases[part].prod(axis=0) for part in kernels.parts])


def doubly_centred(matrix: Array) -> Array:
    """A kernel matrix, changed in place to be that of its rows less their mean."""
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix

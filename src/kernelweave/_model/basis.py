"""The training rows that a model compares new rows with."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, all_finite, spans
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import representative_rows
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import Reference, combined_tile, kernel_edge, row_means, rows_at_once
from kernelweave._kernels.device_tiles import DeviceRows
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._runtime.resources import Resources

# Where the mean only stands in for a view that a new row lacks, a rough one will do.
_ROWS_FOR_STAND_IN = 500


@dataclass
class Basis:
    """The kernels of nonzero weight, and the training rows that new rows are compared with.

    `means` holds each centre's mean kernel value against the training rows. A new row's own mean
    needs `reference`, which is None where that mean cancels out of every score.
    """

    kernels: KernelSet
    centres: Sample
    means: Array | None
    reference: Reference | None

    def __post_init__(self) -> None:
        self._prepared: dict[np.dtype, tuple[Rows | None, Any]] = {}
        self._plain: dict[np.dtype, Rows] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def of(cls, gram: Gram, rows: Array, used: Array, *, cancels: bool) -> tuple[Self, Array]:
        """The basis on some of a Gram's rows, and the positions of the kernels that it keeps.

        `cancels` says that the coefficients of each score will sum to zero.
        """
        kernels, kept = gram.kernels.select(used)
        centres = gram.sample.only(kernels.sources).take(rows)
        means = (
            None if gram.means is None else gram.means[kept[: len(kernels.base_kernels)]][:, rows]
        )
        reference = Reference(gram.reference.sample.only(kernels.sources), gram.reference.weights)
        if means is None and len(gram.sample.tables) > 1:  # a new row may lack a view
            chosen = representative_rows(reference.sample, _ROWS_FOR_STAND_IN, 0)
            few = Reference(reference.sample.take(chosen), reference.weights[chosen])
            dtype, shares = gram.dtype, few.shares(kernels)
            operands, others = (kernels.operands(one, dtype) for one in (centres, few.sample))
            means = row_means(kernels, operands, others, shares, len(rows), dtype, gram.resources)

        complete = centres.present[kernels.sources].all()
        if kernels.centred:
            # A centred linear kernel works on centred rows, whose means are all zero.
            explicit = all(type(base.formula) is Linear for base in kernels.base_kernels)
            plain = kernels.normalize == "trace" and not kernels.products
            needless = explicit or (cancels and complete and plain)
        else:
            needless = complete
        reference.sample = reference.sample if needless else reference.sample.detached()
        basis = cls(kernels, centres.detached(copy=False), means, None if needless else reference)
        return basis, kept

    @np.errstate(all="ignore")  # the results are checked
    def prepare(self, dtype: np.dtype, resources: Resources) -> Rows | None:
        """Scale the centres once for all later calls, if the budget has room to keep them so.

        Returns them for `blocks`. The model keeps nothing on a device between calls.
        """
        kernels, reference = self.kernels, self.reference
        if dtype not in self._prepared:
            size = kernels.bytes_for(self.centres, dtype, np.ones(len(kernels.base_kernels), bool))
            has_room = resources.memory.allows(2 * size)
            rows = self._rows(slice(None), dtype, resources.device.is_host) if has_room else None
            others = None if reference is None else kernels.operands(reference.sample, dtype)
            self._prepared[dtype] = rows, others
        rows = self._prepared[dtype][0]
        return None if rows is None else kernels.hold(rows, resources.device)

    def _rows(self, part: slice, dtype: np.dtype, by_column: bool = False) -> Rows:
        centres = self.centres.take(part)
        means = None if self.means is None else self.means[:, part]
        operands = self.kernels.operands(centres, dtype, by_column=by_column)
        return self.kernels.rows(centres, operands, means, dtype)

    def blocks(
        self, prepared: Rows | None, dtype: np.dtype, width: int, resources: Resources
    ) -> Iterator[tuple[slice, Rows]]:
        """The centres on the device, ready for tiles, at most `width` at a time."""
        device = resources.device
        if prepared is None or not (device.is_host or isinstance(prepared, DeviceRows)):
            width = min(width, rows_at_once(self.centres, resources))
        elif width >= len(prepared):
            yield slice(0, len(prepared)), prepared
            return
        for part in spans(len(self.centres), width):
            rows = self._rows(part, dtype) if prepared is None else prepared[part]
            yield part, self.kernels.put(rows, device)

    def embed(self, sample: Sample, dtype: np.dtype, resources: Resources) -> Rows:
        kernels, means = self.kernels, None
        operands = kernels.operands(sample, dtype)
        if self.reference is not None:
            others, shares = self._prepared[dtype][1], self.reference.shares(kernels)
            means = row_means(kernels, operands, others, shares, len(sample), dtype, resources)
        elif sample.is_plain_row and kernels.normalize != "sphere":  # all such have the same terms
            if dtype not in self._plain:
                self._plain[dtype] = kernels.rows(sample, [], None, dtype)
            plain = self._plain[dtype]
            return kernels.put(Rows(operands, plain.terms, plain.carries), resources.device)
        return kernels.put(kernels.rows(sample, operands, means, dtype), resources.device)

    def combined(self, sample: Sample, weights: Array, resources: Resources) -> Array:
        """The weighted sum of the kernels between these rows and the centres."""
        dtype, edge = np.dtype(np.float64), kernel_edge(self.kernels, resources)
        out = resources.memory.empty((len(sample), len(self.centres)), dtype, "The combined kernel")
        prepared = self.prepare(dtype, resources)

        @np.errstate(all="ignore")
        def fill(rows: slice) -> None:
            block = self.embed(sample.take(rows), dtype, resources)
            for columns, centres in self.blocks(prepared, dtype, edge, resources):
                out[rows, columns] = combined_tile(self.kernels, block, centres, weights, resources)

        resources.map(fill, spans(len(sample), min(edge, rows_at_once(sample, resources))))
        return refuse_overflow(out)


def refuse_overflow(values: Array, rows: Array | None = None) -> Array:
    """`rows` are the values' positions in the caller's data, if they are only some of it."""
    if not all_finite(values):
        row = np.isfinite(values).reshape(len(values), -1).all(axis=1).argmin()
        row = row if rows is None else rows[row]
        raise ValueError(f"Row {row} is on a far larger scale than the training rows.")
    return values


@dataclass
class CombinedKernel:
    """shift + Σ mix[k] K_k between new rows and every training row. At low rank the basis has only
    the landmarks, and `onto` takes their kernel values to those of the training rows.
    """

    basis: Basis
    mix: Array
    onto: Array | None
    shift: float = 0.0

    def attributes(self) -> dict[str, Any]:
        return {}

    def scores(self, sample: Sample, resources: Resources) -> Array:
        values = self.basis.combined(sample, self.mix, resources)
        if self.onto is not None:
            shape = (len(sample), self.onto.shape[1])
            out = resources.memory.empty(shape, np.float64, "The combined kernel")
            with resources.threaded_blas(shape[1]):
                values = np.matmul(values, self.onto, out=out)
        return np.add(values, self.shift, out=values)

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        raise TypeError("KernelFusion has no scores to explain.")

"""The training rows that a model compares new rows with."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kernelweave._arrays import Array, all_finite, spans
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import representative_rows
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import Reference, combined_tile, kernel_edge, row_means, rows_at_once
from kernelweave._kernels.device_tiles import DeviceRows
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.tiles import Rows
from kernelweave._runtime.resources import Resources

# Where the mean only stands in for a view that a new row lacks, a rough one will do.
_ROWS_FOR_STAND_IN = 500


@dataclass
class _Prepared:
    """The scaled centres, if there was room for them, and the reference rows with their shares."""

    centres: Rows | None
    reference: list[Operand | None]
    shares: Array | None = None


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
        # By precision: what `prepare` keeps, and the terms that all plain rows share.
        self._prepared: dict[np.dtype, _Prepared] = {}
        self._plain: dict[np.dtype, Rows] = {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def of(
        cls, gram: Gram, rows: Array, used: Array, *, cancels: bool, twin: "Basis | None" = None
    ) -> tuple[Self, Array]:
        """The basis on some of a Gram's rows, and the positions of the kernels that it keeps.

        `cancels` says that the coefficients of each score will sum to zero. A `twin` is a basis on
        the same rows. The two share their tables, so that memory and files hold them once.
        """
        kernels, kept = gram.kernels.select(used)
        sample = gram.sample.only(kernels.sources)
        centres = sample.detached(rows, None if twin is None else twin.centres)
        reference = Reference(gram.reference.sample.only(kernels.sources), gram.reference.weights)
        means = None
        if gram.means is not None:
            means = gram.means[kept[: len(kernels.base_kernels)]][:, rows]
        elif len(gram.sample.tables) > 1:  # a new row may lack a view
            means = _rough_means(kernels, sample.take(rows), reference, gram)
        stored = None
        if _needs_reference(kernels, centres, cancels):
            shared = twin.reference.sample if twin and twin.reference else None
            every_row = np.arange(len(reference.sample))
            stored = Reference(reference.sample.detached(every_row, shared), reference.weights)
        return cls(kernels, centres, means, stored), kept

    @np.errstate(all="ignore")  # the results are checked
    def prepare(self, dtype: np.dtype, resources: Resources) -> Rows | None:
        """Scale the centres once for all later calls, if the budget has room to keep them so.

        Returns them for `blocks`. The model keeps nothing on a device between calls.
        """
        kernels = self.kernels
        if dtype not in self._prepared:
            prepared = _Prepared(centres=None, reference=[])
            size = kernels.bytes_for(self.centres, dtype, np.ones(len(kernels.base_kernels), bool))
            has_room = resources.memory.allows(2 * size)
            by_column = has_room and resources.device.is_host
            if has_room:
                prepared.centres = self.centre_rows(slice(None), dtype, by_column)
            if self.reference is not None:
                others = self.reference.sample
                prepared.reference = kernels.operands(others, dtype, by_column=by_column)
                prepared.shares = self.reference.shares(kernels)
            self._prepared[dtype] = prepared
        rows = self._prepared[dtype].centres
        return None if rows is None else kernels.hold(rows, resources.device)

    def centre_rows(self, part: slice, dtype: np.dtype, by_column: bool = False) -> Rows:
        """Some of the centres on the host, ready for tiles."""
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
            rows = self.centre_rows(part, dtype) if prepared is None else prepared[part]
            yield part, self.kernels.put(rows, device)

    def reference_blocks(
        self, dtype: np.dtype, width: int
    ) -> Iterator[tuple[slice, list[Operand | None]]]:
        """The reference rows' operands, at most `width` at a time, once `prepare` has them."""
        assert self.reference is not None
        operands = self._prepared[dtype].reference
        parts = spans(len(self.reference.sample), width)
        for part in parts:
            yield part, [one if one is None or len(parts) == 1 else one[part] for one in operands]

    def embed(
        self, sample: Sample, dtype: np.dtype, resources: Resources, cancels: bool = False
    ) -> Rows:
        """New rows on the device, ready for tiles. `prepare` must have been called.

        `cancels` says that the tiles will only meet coefficients that sum to zero.
        """
        return self.kernels.put(self.new_rows(sample, dtype, resources, cancels), resources.device)

    def new_rows(
        self, sample: Sample, dtype: np.dtype, resources: Resources, cancels: bool = False
    ) -> Rows:
        """As `embed`, on the host."""
        kernels = self.kernels
        operands = kernels.operands(sample, dtype)
        if self.reference is not None:
            others = self._prepared[dtype].reference
            shares = self._prepared[dtype].shares
            assert shares is not None
            wanted = operands
            if cancels:
                pairs = zip(operands, self._cancelling, strict=True)
                wanted = [None if is_idle else operand for operand, is_idle in pairs]
            means = row_means(kernels, wanted, others, shares, len(sample), dtype, resources)
            rows = kernels.rows(sample, operands, means, dtype)
        elif sample.is_plain_row and kernels.normalize != "sphere":  # all such have the same terms
            if dtype not in self._plain:
                self._plain[dtype] = kernels.rows(sample, [], None, dtype)
            plain = self._plain[dtype]
            rows = Rows(operands, plain.terms, plain.carries)
        else:
            rows = kernels.rows(sample, operands, None, dtype)
        return rows

    @cached_property
    def _cancelling(self) -> list[bool]:
        """For each group, whether a row's mean is only an offset: so it is, outside products."""
        kernels = self.kernels
        is_complete = self.centres.present[kernels.sources].all()
        is_offset = bool(kernels.centred and kernels.normalize == "trace" and is_complete)
        factors = {k for product in kernels.products for k in product}
        return [is_offset and factors.isdisjoint(group.positions) for group in kernels.groups]

    def combined(self, sample: Sample, weights: Array, resources: Resources) -> Array:
        """The weighted sum of the kernels between these rows and the centres."""
        dtype = np.dtype(np.float64)
        edge = kernel_edge(self.kernels, resources)
        out = resources.memory.empty((len(sample), len(self.centres)), dtype, "The combined kernel")
        prepared = self.prepare(dtype, resources)

        @np.errstate(all="ignore")
        def fill(rows: slice) -> None:
            block = self.embed(sample.take(rows), dtype, resources)
            for columns, centres in self.blocks(prepared, dtype, edge, resources):
                out[rows, columns] = combined_tile(self.kernels, block, centres, weights, resources)

        resources.map(fill, spans(len(sample), min(edge, rows_at_once(sample, resources))))
        return refuse_overflow(out)


def _rough_means(kernels: KernelSet, centres: Sample, reference: Reference, gram: Gram) -> Array:
    """The centres' mean kernel values against a few of the reference rows."""
    chosen = representative_rows(reference.sample, _ROWS_FOR_STAND_IN, 0)
    few = Reference(reference.sample.take(chosen), reference.weights[chosen])
    operands = kernels.operands(centres, gram.dtype)
    others = kernels.operands(few.sample, gram.dtype)
    shares = few.shares(kernels)
    return row_means(kernels, operands, others, shares, len(centres), gram.dtype, gram.resources)


def _needs_reference(kernels: KernelSet, centres: Sample, cancels: bool) -> bool:
    """Whether a new row's mean kernel value against the training rows enters its scores."""
    is_complete = centres.present[kernels.sources].all()
    if not kernels.centred:
        return not is_complete
    if all(type(base.formula) is Linear for base in kernels.base_kernels):
        return False  # a centred linear kernel works on centred rows, whose means are all zero
    is_only_an_offset = kernels.normalize == "trace" and not kernels.products
    return not (cancels and is_complete and is_only_an_offset)


def refuse_overflow(values: Array, rows: Array | None = None) -> Array:
    """The values, unless a row of them is not finite.

    `rows` are their positions in the caller's data, if they are only some of it.
    """
    if all_finite(values):
        return values
    row = np.isfinite(values).reshape(len(values), -1).all(axis=1).argmin()
    if rows is not None:
        row = rows[row]
    raise ValueError(f"Row {row} is on a far larger scale than the training rows.")


@dataclass
class CombinedKernel:
    """The kernel shift + Σ mix[k] K_k, between new rows and every training row.

    At low rank the basis has only the landmarks, and `onto` takes their kernel values to those of
    the training rows.
    """

    basis: Basis
    mix: Array
    onto: Array | None
    shift: float = 0.0

    def attributes(self) -> dict[str, Array]:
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

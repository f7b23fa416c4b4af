"""The kernel matrices of the training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from kernelweave._arrays import Array, scratch
from kernelweave._data.sample import Lookup, Sample
from kernelweave._gram.interleaved import fill_stack
from kernelweave._gram.matrix import Matrix, StoredMatrix, SumOf, TiledMatrix, fill_symmetric
from kernelweave._gram.tiling import Reference, kernel_edge, row_means, upper_tiles
from kernelweave._kernels.device_tiles import turn
from kernelweave._kernels.kernel_set import KernelSet, Rows
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

Result = TypeVar("Result")

_STACK_SHARE = 0.5  # of the free memory: the rest is for the combined matrix and factorisations
_MATRIX_SHARE = 0.6
# Past this size, computing just the rows that the solver asks for beats computing them all.
_MOST_STORED_ROWS = 5000
_FEW_COLUMNS = 8


class Gram:
    """m normalised kernels on n rows, none of which has to be in memory.

    Operations on single kernels walk the upper tiles of all m. Those tiles are kept from the
    first such walk on, if the budget allows; a fit at fixed weights never makes one.
    """

    def __init__(
        self,
        kernels: KernelSet,
        sample: Sample,
        reference: Reference,
        dtype: np.dtype,
        resources: Resources,
        rows: Rows | None = None,
        means: Array | None = None,
    ) -> None:
        self.kernels, self.sample, self.reference = kernels, sample, reference
        self.dtype, self.resources = dtype, resources
        self._rows, self.means = rows, means
        self._ready = np.full(len(kernels.base_kernels), rows is not None)
        self._stacks: dict[tuple[int, int], Array] | None = None
        self._places: list[tuple[slice, slice]] = []
        self._last: tuple[Array, Matrix] | None = None
        self._derived: tuple[object, Any] | None = None
        self._several: tuple[Array, list[Matrix]] | None = None
        resources.memory.on_shortage(self._shed)

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def n_kernels(self) -> int:
        return len(self.kernels)

    @property
    def uses_labels(self) -> Array:
        """A mask of the kernels that must be learned again to hold labels out."""
        kernels = self.kernels
        bases = np.array([base.uses_labels for base in kernels.base_kernels])
        bases &= self.sample.present[kernels.sources].any(axis=1)
        in_products = any(bases[product].any() for product in kernels.products)
        # A product needs all of its factors in one Gram.
        return np.append(bases, np.zeros(len(kernels.products), bool)) | in_products

    def take(self, rows: Array, sample: Sample | None = None) -> Self:
        """The same kernels on some of the rows, which `sample` holds if it is given."""
        prepared = None
        if (whole := self._rows) is not None and self._ready.all():
            size = whole.nbytes * len(rows) // len(self)
            prepared = self.resources.memory.held(size, "The scaled views", lambda: whole[rows])
        means = None if prepared is None or self.means is None else self.means[:, rows]
        sample = self.sample.take(rows) if sample is None else sample
        return type(self)(
            self.kernels, sample, self.reference, self.dtype, self.resources, prepared, means
        )

    def with_products(self, products: list[list[int]]) -> Self:
        kernels = replace(self.kernels, products=products)
        prepared = self._rows if self._ready.all() else None
        return type(self)(
            kernels, self.sample, self.reference, self.dtype, self.resources, prepared, self.means
        )

    def release(self) -> None:
        """Give back the memory of stored kernels."""
        self._stacks = self._last = self._derived = self._several = None

    def _shed(self) -> None:
        """As `release`, and the kernels are not stored again."""
        self._last = self._derived = None
        self._stacks = self._stacks and {}

    def rows(self, used: Array) -> Rows:
        """The rows, ready for at least these kernels."""
        bases = self.kernels.bases_of(used)
        if self._rows is None or not self._ready[bases].all():
            self._rows, self._ready = None, self._ready | bases
            size = self.kernels.bytes_for(self.sample, self.dtype, self._ready)
            self._rows = self.resources.memory.held(size, "The scaled views", self._prepare)
        return self._rows

    def _prepare(self) -> Rows:
        kernels, sample, dtype = self.kernels, self.sample, self.dtype
        operands = kernels.operands(sample, dtype, self._ready)
        if kernels.centred or not sample.present.all():
            reference, others = self.reference.sample, operands
            if reference is not sample:
                others = kernels.operands(reference, dtype, self._ready)
            shares = self.reference.shares(kernels)
            self.means = row_means(
                kernels, operands, others, shares, len(self), dtype, self.resources
            )
        return kernels.rows(sample, operands, self.means, dtype)

    def combine(self, weights: Array) -> Matrix:
        """Σ weights[k] K_k."""
        last = self._last  # another thread may shed it
        if last is None or not np.array_equal(last[0], weights):
            self._last = self._derived = last = None  # free its memory first
            self._last = last = weights.copy(), self._combine(weights)
        return last[1]

    def derived(self, weights: Array, key: object, make: Callable[[Matrix], Result]) -> Result:
        """make(Σ weights[k] K_k), which is kept until the weights or the key change."""
        matrix, derived = self.combine(weights), self._derived
        if derived is None or derived[0] != key:
            self._derived = derived = None
            self._derived = derived = key, make(matrix)
        return derived[1]

    def matrix(self, weights: Array) -> Array:
        """Σ weights[k] K_k as an (n, n) array, which must not be changed."""
        return self.combine(weights).square()

    def combine_each(self, weights: Array) -> list[Matrix]:
        """A combined kernel for each row of weights, all alive at once."""
        if self._several is None or not np.array_equal(self._several[0], weights):
            self._several = None
            self.rows(weights.sum(axis=0) > 0)
            self._several = weights.copy(), [self._combine(row) for row in weights]
        return self._several[1]

    def _combine(self, weights: Array) -> Matrix:
        if (own := self._callers_matrix(weights)) is not None:
            return StoredMatrix(own, self.resources)
        tiled = TiledMatrix(self.kernels, self.rows(weights != 0), weights, self.resources)
        fits = self.resources.memory.allows(len(self) ** 2 * self.dtype.itemsize / _MATRIX_SHARE)
        if not fits or (len(self) > _MOST_STORED_ROWS and not self._stacks):
            return tiled.with_room_for_copies()
        if not (stacks := self._stacks):
            return StoredMatrix(tiled.square(), self.resources)
        used = np.flatnonzero(weights)
        factors = weights[used].astype(self.dtype)

        def tile(rows: slice, columns: slice) -> Array:
            stack = stacks[rows.start, columns.start]
            out = scratch("combined", stack.shape[1:], self.dtype)
            out.fill(0)
            compiled.tiles.add_rows(out.ravel(), stack.reshape(len(stack), -1), used, factors, 0)
            return out

        out = self.resources.memory.empty((len(self), len(self)), self.dtype, "A kernel matrix")
        return StoredMatrix(fill_symmetric(out, tile, self._places, self.resources), self.resources)

    def _callers_matrix(self, weights: Array) -> Array | None:
        """The caller's own array, where that already is the combined kernel."""
        table = self.sample.tables[0]
        if not isinstance(table, Lookup) or table.matrix is None or self.kernels.normalize:
            return None
        whole = np.array_equal(table.rows, np.arange(len(table.matrix)))
        usable = whole and table.matrix.flags.c_contiguous and self.sample.present.all()
        return table.matrix if usable and weights.tolist() == [1] else None

    def keep(self) -> None:
        """Store every kernel if the budget allows, as many mixes of them are about to be needed."""
        if self._stacks is not None:
            return
        edge = kernel_edge(self.kernels, self.resources, len(self.kernels.base_kernels) + 4)
        if len(self) <= 1200:  # small enough to skip the lower half
            edge = min(edge, max(len(self) // 3 + 1, 128))
        self._places = upper_tiles(len(self), edge)
        sizes = [(a.stop - a.start) * (b.stop - b.start) * self.n_kernels for a, b in self._places]
        self._stacks = {}
        if self.resources.memory.allows(sum(sizes) * self.dtype.itemsize / _STACK_SHARE):
            block = self.resources.memory.empty((sum(sizes),), self.dtype, "Storing the kernels")
            jobs = list(zip(self._places, np.split(block, np.cumsum(sizes)[:-1]), strict=True))
            self.rows(np.ones(self.n_kernels, bool))
            stacks = self.resources.map(lambda job: self._stack(*job[0], job[1]), jobs)
            self._stacks = {
                (a.start, b.start): stack
                for (a, b), stack in zip(self._places, stacks, strict=True)
            }

    def _stack(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        everything = np.ones(self.n_kernels, bool)
        left, right = self.rows(everything)[rows], self.rows(everything)[columns]
        shape = (self.n_kernels, len(left), len(right))
        out = np.empty(shape, self.dtype) if out is None else out.reshape(shape)
        if fill_stack(out, self.kernels, left, right):
            return out
        device = self.resources.device
        with turn(self.kernels, device):
            right, in_place = self.kernels.put(right, device), out if device.is_host else None
            for k, tile in self.kernels.each(left, right, everything, in_place):
                if in_place is None:
                    out[k] = device.get(tile)
                self.resources.check()
        return out

    def total(self, term: Callable[[Array, slice, slice], Array]) -> Array:
        """The sum over all tiles of term(stack, rows, columns), where stack is (m, rows, columns).

        The term must be the same for a tile and its mirror image, as only one of them is visited.
        """

        def mirrored(stack: Array, rows: slice, columns: slice) -> Array:
            return np.asarray(term(stack, rows, columns), np.float64) * (1 + (rows != columns))

        sums: list[Array] = []
        self._walk(mirrored, lambda value, *_: sums.append(value + sums.pop() if sums else value))
        return sums[0]

    def _walk(
        self,
        compute: Callable[[Array, slice, slice], Result],
        collect: Callable[[Result, slice, slice], None],
    ) -> None:
        """Compute on threads, and collect in a fixed order so that rounding is reproducible."""
        self.keep()
        self.rows(np.ones(self.n_kernels, bool))
        stacks = self._stacks

        def visit(place: tuple[slice, slice]) -> Result:
            stack = stacks[place[0].start, place[1].start] if stacks else self._stack(*place)
            return compute(stack, *place)

        batch = 8 * self.resources.n_threads
        for start in range(0, len(self._places), batch):
            places = self._places[start : start + batch]
            for place, value in zip(places, self.resources.map(visit, places), strict=True):
                collect(value, *place)

    def inner(self, other: Array) -> Array:
        """<K_k, other> for each kernel, where other is a symmetric (n, n) array."""
        return self.total(lambda stack, a, b: self._against(stack, other[a, b]))

    def quadratic(self, coef: Array) -> Array:
        """Σ over the columns a of coef of a'K_k a, for each kernel."""
        return self.total(lambda stack, a, b: self._against(stack, coef[a] @ coef[b].T))

    def _against(self, stack: Array, tile: Array) -> Array:
        return stack.reshape(len(stack), -1) @ tile.astype(self.dtype).ravel()

    def times(self, coef: Array, kernels: Array | None = None) -> Array:
        """K_k @ coef for each kernel, or for those at these positions, as (m, n, n_columns)."""
        coef = coef.astype(self.dtype)
        chosen = np.arange(self.n_kernels)[slice(None) if kernels is None else kernels].copy()
        out = self.resources.memory.empty(
            (len(chosen), *coef.shape), np.float64, "Learning weights"
        )
        out[:] = 0

        def multiply(stack: Array, rows: slice, columns: slice) -> tuple[Array, Array]:
            """Both as (m, n_columns, n_rows)."""
            left, right = coef[rows].T.copy(), coef[columns].T.copy()
            if len(left) > _FEW_COLUMNS:
                across = stack.reshape(-1, stack.shape[2]) @ right.T  # one call, not one a kernel
                return across.reshape(*stack.shape[:2], -1).mT[chosen], (left @ stack)[chosen]
            across, down = (
                np.zeros((len(chosen), *one.shape), self.dtype) for one in (left, right)
            )
            compiled.tiles.fill_stack_products(across, down, stack, chosen, left, right)
            return across, down

        def add(products: tuple[Array, Array], rows: slice, columns: slice) -> None:
            out[:, rows] += products[0].mT
            if rows != columns:
                out[:, columns] += products[1].mT

        self._walk(multiply, add)
        return out


class FoldGram(Gram):
    """A Gram whose kernels that saw the labels are those of `refitted`, in combined matrices."""

    def __init__(self, shared: Gram, refitted: Gram) -> None:
        rows = shared.sample, shared.reference, shared.dtype, shared.resources
        super().__init__(shared.kernels, *rows)
        self._shared, self.refitted = shared, refitted

    def combine_each(self, weights: Array) -> list[Matrix]:
        return [self._combine(row) for row in weights]

    def _combine(self, weights: Array) -> Matrix:
        stale = self.uses_labels
        parts = [(self._shared, weights * ~stale), (self.refitted, weights[stale])]
        matrices = [gram.combine(mix) for gram, mix in parts if mix.any()]
        self.refitted.release()
        return matrices[0] if len(matrices) == 1 else SumOf.of(*matrices)

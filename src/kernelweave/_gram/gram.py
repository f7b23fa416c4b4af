"""The kernel matrices of the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Self, TypeVar, cast

import numpy as np

from kernelweave._arrays import Array, scratch
from kernelweave._data.sample import Lookup, Sample
from kernelweave._gram.interleaved import fill_stack
from kernelweave._gram.matrix import Matrix, StoredMatrix, SumOf, fill_symmetric
from kernelweave._gram.tiled_matrix import TiledMatrix
from kernelweave._gram.tiling import Reference, kernel_edge, row_means, tile_size, upper_tiles
from kernelweave._kernels.device_tiles import turn
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.tiles import Rows
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

Result = TypeVar("Result")

_STACK_SHARE = 0.5  # of the free memory: the rest is for the combined matrix and factorisations
_MATRIX_SHARE = 0.6
# Past this size, computing just the rows that the solver asks for beats computing them all.
_MOST_STORED_ROWS = 5000
_FEW_COLUMNS = 8  # of coefficients, which one pass over a tile serves sooner than BLAS does
_FEW_ROWS = 1200
_THREADED_ENTRIES = 8 * 10**6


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
        self.kernels = kernels
        self.sample = sample
        self.reference = reference
        self.dtype = dtype
        self.resources = resources
        self.means = means  # each row's mean raw kernel value against the reference
        self._rows = rows
        self._ready = np.full(len(kernels.base_kernels), rows is not None)
        # Every kernel's tile at each of `_places`, by its corner. It is None until `keep` has
        # decided, and empty if there was no room.
        self._stacks: dict[tuple[int, int], Array] | None = None
        self._places: list[tuple[slice, slice]] = []
        # The latest results of `combine`, `derived` and `combine_each`, after their arguments.
        self._last: tuple[Array, Matrix] | None = None
        self._derived: tuple[object, object] | None = None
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
        if any(bases[product].any() for product in kernels.products):
            return np.ones(len(kernels), bool)  # a product needs all of its factors in one Gram
        return np.append(bases, np.zeros(len(kernels.products), bool))

    def take(self, rows: Array, sample: Sample | None = None) -> Self:
        """The same kernels on some of the rows, which `sample` holds if it is given."""
        whole = self._rows
        prepared = None
        means = None
        if whole is not None and self._ready.all():
            size = whole.nbytes * len(rows) // len(self)
            prepared = self.resources.memory.held(size, "The scaled views", lambda: whole[rows])
            if self.means is not None:
                means = self.means[:, rows]
        if sample is None:
            sample = self.sample.take(rows)
        return type(self)(
            self.kernels, sample, self.reference, self.dtype, self.resources, prepared, means
        )

    def with_products(self, products: list[list[int]]) -> Self:
        """The same base kernels, followed by these products of them."""
        kernels = replace(self.kernels, products=products)
        prepared = self._rows if self._ready.all() else None
        return type(self)(
            kernels, self.sample, self.reference, self.dtype, self.resources, prepared, self.means
        )

    def release(self) -> None:
        """Give back the memory of stored kernels."""
        self._stacks = None
        self._last = None
        self._derived = None
        self._several = None

    def _shed(self) -> None:
        """Give back memory that other work needs. The kernels are not stored again."""
        self._last = None
        self._derived = None
        if self._stacks:
            self._stacks = {}

    def rows(self, used: Array) -> Rows:
        """The rows, ready for at least these kernels."""
        bases = self.kernels.bases_of(used)
        if self._rows is None or not self._ready[bases].all():
            self._rows = None  # free their memory first
            self._ready = self._ready | bases
            size = self.kernels.bytes_for(self.sample, self.dtype, self._ready)
            self._rows = self.resources.memory.held(size, "The scaled views", self._prepare)
        return self._rows

    def _prepare(self) -> Rows:
        kernels = self.kernels
        sample = self.sample
        dtype = self.dtype
        operands = kernels.operands(sample, dtype, self._ready)
        if kernels.centred or not sample.present.all():
            others = operands
            if self.reference.sample is not sample:
                others = kernels.operands(self.reference.sample, dtype, self._ready)
            shares = self.reference.shares(kernels)
            self.means = row_means(
                kernels, operands, others, shares, len(self), dtype, self.resources
            )
        return kernels.rows(sample, operands, self.means, dtype)

    def combine(self, weights: Array) -> Matrix:
        """Σ weights[k] K_k."""
        last = self._last  # another thread may shed it
        if last is not None and np.array_equal(last[0], weights):
            return last[1]
        del last  # free its memory first
        self._last = None
        self._derived = None
        matrix = self._combine(weights)
        self._last = (weights.copy(), matrix)
        return matrix

    def derived(self, weights: Array, key: object, make: Callable[[Matrix], Result]) -> Result:
        """make(Σ weights[k] K_k), which is kept until the weights or the key change."""
        matrix = self.combine(weights)
        last = self._derived
        if last is not None and last[0] == key:
            return cast(Result, last[1])
        del last
        self._derived = None
        result = make(matrix)
        self._derived = (key, result)
        return result

    def matrix(self, weights: Array) -> Array:
        """Σ weights[k] K_k as an (n, n) array, which must not be changed."""
        return self.combine(weights).square()

    def combine_each(self, weights: Array) -> list[Matrix]:
        """A combined kernel for each row of weights, all alive at once."""
        if self._several is None or not np.array_equal(self._several[0], weights):
            self._several = None
            self.rows(weights.sum(axis=0) > 0)
            self._several = (weights.copy(), [self._combine(row) for row in weights])
        return self._several[1]

    def _combine(self, weights: Array) -> Matrix:
        own = self._callers_matrix(weights)
        if own is not None:
            return StoredMatrix(own, self.resources)
        tiled = TiledMatrix(self.kernels, self.rows(weights != 0), weights, self.resources)
        if not self.resources.memory.allows(len(self) ** 2 * self.dtype.itemsize / _MATRIX_SHARE):
            return tiled.with_room_for_copies()
        stacks = self._stacks
        if stacks:
            return StoredMatrix(self._mixed(stacks, weights), self.resources)
        if len(self) > _MOST_STORED_ROWS:
            return tiled.with_room_for_copies()
        return StoredMatrix(tiled.square(), self.resources)

    def _mixed(self, stacks: dict[tuple[int, int], Array], weights: Array) -> Array:
        """The combined matrix, from stored kernels."""
        used = np.flatnonzero(weights)
        factors = weights[used].astype(self.dtype)

        def tile(rows: slice, columns: slice) -> Array:
            stack = stacks[rows.start, columns.start]
            out = scratch("combined", stack.shape[1:], self.dtype)
            out.fill(0)
            compiled.tiles.add_rows(out.ravel(), stack.reshape(len(stack), -1), used, factors, 0)
            return out

        out = self.resources.memory.empty((len(self), len(self)), self.dtype, "A kernel matrix")
        threads = self._repays_threads(len(used))
        return fill_symmetric(out, tile, self._places, self.resources, threads)

    def _repays_threads(self, n_kernels: int) -> bool:
        """Whether a pass over this many stored kernels outlasts waking another thread."""
        return len(self) ** 2 * n_kernels > _THREADED_ENTRIES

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
        if len(self) <= _FEW_ROWS:  # small enough to skip the lower half
            edge = min(edge, max(len(self) // 3 + 1, 128))
        self._places = upper_tiles(len(self), edge)
        self._stacks = {}
        ends = np.cumsum([tile_size(place) * self.n_kernels for place in self._places])
        size = int(ends[-1])
        if not self.resources.memory.allows(size * self.dtype.itemsize / _STACK_SHARE):
            return
        block = self.resources.memory.empty((size,), self.dtype, "Storing the kernels")
        rooms = np.split(block, ends[:-1])
        self.rows(np.ones(self.n_kernels, bool))

        def store(k: int) -> Array:
            rows, columns = self._places[k]
            return self._stack(rows, columns, rooms[k])

        stacks = self.resources.map(store, range(len(rooms)))
        corners = [(rows.start, columns.start) for rows, columns in self._places]
        self._stacks = dict(zip(corners, stacks, strict=True))

    def _stack(self, rows: slice, columns: slice, out: Array | None = None) -> Array:
        """Every kernel's tile at this place, as (n_kernels, n_rows, n_columns)."""
        everything = np.ones(self.n_kernels, bool)
        prepared = self.rows(everything)
        left = prepared[rows]
        right = prepared[columns]
        shape = (self.n_kernels, len(left), len(right))
        out = np.empty(shape, self.dtype) if out is None else out.reshape(shape)
        if fill_stack(out, self.kernels, left, right):
            return out
        device = self.resources.device
        if device.is_host:
            for _ in self.kernels.each(left, right, everything, out):
                self.resources.check()
            return out
        with turn(self.kernels, device):
            for k, tile in self.kernels.each(left, self.kernels.put(right, device), everything):
                out[k] = device.get(tile)
                self.resources.check()
        return out

    def total(self, term: Callable[[Array, slice, slice], Array]) -> Array:
        """The sum over all tiles of term(stack, rows, columns), where stack is (m, rows, columns).

        The term must be the same for a tile and its mirror image, as only one of them is visited.
        """
        total = np.zeros(())
        for value, rows, columns in self._walk(term):
            copies = 1 if rows == columns else 2
            total = total + copies * np.asarray(value, np.float64)
        return total

    def _walk(
        self, compute: Callable[[Array, slice, slice], Result]
    ) -> Iterator[tuple[Result, slice, slice]]:
        """compute(stack, rows, columns) for each upper tile, with its rows and columns.

        The work is on threads, but comes in a fixed order so that rounding is reproducible.
        """
        self.keep()
        self.rows(np.ones(self.n_kernels, bool))
        stacks = self._stacks

        def visit(place: tuple[slice, slice]) -> tuple[Result, slice, slice]:
            rows, columns = place
            stack = stacks[rows.start, columns.start] if stacks else self._stack(rows, columns)
            return compute(stack, rows, columns), rows, columns

        batch = 8 * self.resources.n_threads
        threads = not stacks or self._repays_threads(self.n_kernels)
        for start in range(0, len(self._places), batch):
            places = self._places[start : start + batch]
            yield from self.resources.map(visit, places, threads=threads)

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
        chosen = np.arange(self.n_kernels)
        if kernels is not None:
            chosen = chosen[kernels]
        shape = (len(chosen), *coef.shape)
        out = self.resources.memory.empty(shape, np.float64, "Learning weights")
        out[:] = 0

        def multiply(stack: Array, rows: slice, columns: slice) -> tuple[Array, Array]:
            """The tile's products and its mirror image's, both as (m, n_columns, n_rows)."""
            left = coef[rows].T.copy()
            right = coef[columns].T.copy()
            if len(left) > _FEW_COLUMNS:
                n_kernels, height, width = stack.shape
                across = stack.reshape(-1, width) @ right.T  # one call, not one for each kernel
                across = across.reshape(n_kernels, height, -1).mT
                return across[chosen], (left @ stack)[chosen]
            across = np.zeros((len(chosen), *left.shape), self.dtype)
            down = np.zeros((len(chosen), *right.shape), self.dtype)
            compiled.tiles.fill_stack_products(across, down, stack, chosen, left, right)
            return across, down

        for (across, down), rows, columns in self._walk(multiply):
            out[:, rows] += across.mT
            if rows != columns:
                out[:, columns] += down.mT
        return out


class FoldGram(Gram):
    """A Gram whose kernels that saw the labels are those of `refitted`, in combined matrices."""

    def __init__(self, shared: Gram, refitted: Gram) -> None:
        super().__init__(
            shared.kernels, shared.sample, shared.reference, shared.dtype, shared.resources
        )
        self._shared = shared
        self.refitted = refitted

    def combine_each(self, weights: Array) -> list[Matrix]:
        return [self._combine(row) for row in weights]

    def _combine(self, weights: Array) -> Matrix:
        stale = self.uses_labels
        parts = [(self._shared, weights * ~stale), (self.refitted, weights[stale])]
        matrices = [gram.combine(mix) for gram, mix in parts if mix.any()]
        self.refitted.release()
        return reduce(SumOf.of, matrices)

"""EMKL's basis functions, and the fitted model that sums them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from kernelweave._arrays import Array, Table, reciprocal, size_of, spans
from kernelweave._data.sample import Sample
from kernelweave._kernels.base_kernels import BaseKernel, KernelList
from kernelweave._kernels.formulas import RBF, Exponential
from kernelweave._kernels.kernel import Values
from kernelweave._kernels.measures import Dot, Measure
from kernelweave._kernels.operand import Operand
from kernelweave._kernels.representation import Representation
from kernelweave._model.basis import refuse_overflow
from kernelweave._runtime import sizes
from kernelweave._runtime.devices import Device, DeviceArray
from kernelweave._runtime.elementwise import Number
from kernelweave._runtime.resources import Resources

# Squared distances below this share of the rows' squared lengths are rounding error.
_ROUNDING = 1e-13
# Smaller values add nothing, and their products would be subnormal numbers, which are slow.
_LEAST_VALUE = float(np.exp(-100))


def operand_of(
    representation: Representation, table: Table, measure: Measure | None = None
) -> Operand:
    """Raw rows, ready for a measure, which by default is that of `squared_distances`."""
    values = representation.transform(table, np.float64)
    return representation.operand(values, measure or Dot(), np.float64)


def squared_distances(left: Operand, right: Operand) -> Array:
    """A tile of squared Euclidean distances, valid until this thread asks for another."""
    products = Dot().pairs(left, right)
    products *= -2
    products += (1 - _ROUNDING) * left.diag[:, None]
    products += (1 - _ROUNDING) * right.diag
    return np.clip(products, 0, None, out=products)


def distances(measure: Measure, left: Operand, right: Operand) -> Array:
    """A tile of distances, in the units of the columns and so of a kernel's width."""
    if isinstance(measure, Dot):
        return np.sqrt(squared_distances(left, right))
    return measure.pairs(left, right).copy()


def gammas_of(kernel: Exponential, widths: Array) -> Array:
    """The values of gamma at which a kernel falls to 1/e at these distances."""
    return widths ** -float(kernel._measure.power)


def kernel_values(
    kernel: Exponential, measure: Values, left_diag: Values, right_diag: Values, gammas: Values
) -> Values:
    """The kernel's formula with a gamma for each centre. It is exactly 1 for equal rows."""
    shrunk = [cast(Number, diag) * (1 - _ROUNDING) for diag in (left_diag, right_diag)]
    formula: Callable[..., Number] = kernel._formula
    return cast(Values, formula(measure, *shrunk, gammas))


@dataclass
class RowBasis:
    """EMKL's basis functions, one for each centre:

    k_i(x) = Σ over views v of shares[v] kernels[v](x_v, centre_iv), at the width widths[v, i]

    A view that centre i lacks adds nothing to k_i. A view that x lacks adds `means[v, i]`, its
    term's mean over the training rows. `shares` sum to 1, and are equal if None.
    The `kernels` have no gamma of their own, and are Gaussian if None.
    """

    representations: list[Representation]
    centres: Sample
    widths: Array
    means: Array
    shares: Array | None = None
    kernels: list[Exponential] | None = None

    @property
    def view_kernels(self) -> list[Exponential]:
        return self.kernels or [RBF()] * len(self.representations)

    @property
    def view_shares(self) -> Array:
        count = len(self.representations)
        return np.full(count, 1 / count) if self.shares is None else self.shares

    def __len__(self) -> int:
        return len(self.centres)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "operands"}

    @cached_property
    def operands(self) -> list[Operand]:
        return list(map(self.operand, range(len(self.representations)), self.centres.tables))

    def operand(self, view: int, table: Table) -> Operand:
        """A view's raw rows, ready for the measure of its kernel."""
        return operand_of(self.representations[view], table, self.view_kernels[view]._measure)

    def stretched(self, views: Array, factor: float) -> Self:
        """The same centres, with the widths of the masked views multiplied."""
        wider = replace(self, widths=self.widths * np.where(views, factor, 1)[:, None])
        wider.operands = self.operands
        return wider

    def block_rows(self, resources: Resources) -> int:
        """How many rows a thread may compare with the centres at a time."""
        n_columns = len(self) + max(one.width for one in self.representations)
        if resources.device.is_host:
            return sizes.block_rows(resources, n_columns)
        return sizes.block_rows(resources, n_columns, resources.device.block_rows(n_columns))

    def learn_means(
        self, sample: Sample, rows: Array, weights: Array, resources: Resources
    ) -> None:
        """Set `means` from these rows of the sample, which have these weights."""
        if len(self.representations) == 1:  # a row must have some view
            return

        device = resources.device
        placed = PlacedBasis(self, device)

        def sums(block: slice) -> Array:
            part = sample.take(rows[block])
            by_view = zip(
                device.put(weights[block] * part.present), placed.terms(part), strict=True
            )
            return np.array([device.get(shares @ term) for shares, term in by_view])

        total = np.zeros_like(self.means)
        blocks = spans(len(rows), self.block_rows(resources))
        for batch in spans(len(blocks), 4 * resources.n_threads):
            total += sum(resources.map(sums, blocks[batch]))
        masses = [weights[present[rows]].sum() for present in sample.present]
        self.means = total * reciprocal(np.array(masses))[:, None]


class PlacedBasis:
    """A basis on a device for the length of one call. Sparse views stay on the host."""

    def __init__(self, basis: RowBasis, device: Device) -> None:
        self._basis = basis
        self._device = device
        sent = {
            view: basis.operands[view].table
            for view, representation in enumerate(basis.representations)
            if not device.is_host and not representation.is_sparse
        }
        self._room = device.memory.reserve(sum(map(size_of, sent.values())), "EMKL's centres")
        self._diags = device.put(np.array([operand.diag for operand in basis.operands]))
        self._centres = {
            view: Operand(device.put(table), self._diags[view]) for view, table in sent.items()
        }
        self._gammas = device.put(np.array(list(map(gammas_of, basis.view_kernels, basis.widths))))
        self._means = device.put(basis.means)
        self._shares = device.put(basis.centres.present * basis.view_shares[:, None])

    def terms(self, sample: Sample) -> Iterator[DeviceArray]:
        """Each view's part in the basis functions' values, as (n_rows, n_centres)."""
        for view, (table, present) in enumerate(zip(sample.tables, sample.present, strict=True)):
            if table is None or not self._basis.view_shares[view]:
                yield self._means[np.full(len(sample), view)]
                continue
            with np.errstate(over="ignore", invalid="ignore"):
                term = self._kernel_values(view, table)
            term *= self._shares[view]
            if not present.all():
                term[np.flatnonzero(~present)] = self._means[view]
            yield term

    def _kernel_values(self, view: int, table: Table) -> DeviceArray:
        device = self._device
        kernel = self._basis.view_kernels[view]
        left = self._basis.operand(view, table)
        diag = device.put(left.diag)
        if view in self._centres:
            placed = Operand(device.put(left.table), diag)
            measure = kernel._measure.device_pairs(placed, self._centres[view], device)
        else:
            measure = device.put(kernel._measure.pairs(left, self._basis.operands[view]))
        values = kernel_values(
            kernel, measure, diag[:, None], self._diags[view], self._gammas[view]
        )
        return device.xp.clip(values, _LEAST_VALUE, None, out=values)

    def values(self, sample: Sample, rows: Array, resources: Resources) -> DeviceArray:
        """S, with S[j, i] = k_i(x_j), on these rows of the sample."""
        out = self._device.zeros((len(rows), len(self._basis)))

        def fill(block: slice) -> None:
            for term in self.terms(sample.take(rows[block])):
                out[block] += term

        resources.map(fill, spans(len(rows), self._basis.block_rows(resources)))
        return out


@dataclass
class RowExpansion:
    """EMKL's scores: score_c(x) = Σ_i coef[i, c] k_i(x) + intercept[c]"""

    basis: RowBasis
    coef: Array
    intercept: Array

    @property
    def kernel_sets(self) -> list[KernelList]:
        """Each view's kernel. It has no one gamma, as each centre has its own width."""
        pairs = enumerate(zip(self.representations, self.basis.view_kernels, strict=True))
        base_kernels = [BaseKernel(one.view_name, view, kernel) for view, (one, kernel) in pairs]
        return [KernelList(self.representations, base_kernels)]

    @property
    def representations(self) -> list[Representation]:
        return self.basis.representations

    def attributes(self) -> dict[str, Array]:
        widths = np.where(self.basis.centres.present, self.basis.widths, np.nan).T
        return {"intercept_": self.intercept.copy(), "bandwidth_": widths}

    def scores(self, sample: Sample, resources: Resources) -> Array:
        """The scores, as (n_rows, n_scores)."""
        return self._sums(sample, 1, resources)[:, 0] + self.intercept

    def contributions(self, sample: Sample, n_views: int, resources: Resources) -> Array:
        """Each view's part, as (n_rows, n_views, n_scores), without the intercepts."""
        return self._sums(sample, n_views, resources)

    def _sums(self, sample: Sample, n_parts: int, resources: Resources) -> Array:
        """The scores in one part, or in a part for each view."""
        out = np.zeros((len(sample), n_parts, self.coef.shape[1]))
        device = resources.device
        placed = PlacedBasis(self.basis, device)
        coef = device.put(self.coef)

        def add(rows: slice) -> None:
            for view, term in enumerate(placed.terms(sample.take(rows))):
                part = view if n_parts > 1 else 0
                out[rows, part] += device.get(term @ coef)

        resources.map(add, spans(len(sample), self.basis.block_rows(resources)))
        return refuse_overflow(out)

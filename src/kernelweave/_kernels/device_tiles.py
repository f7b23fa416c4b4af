"""The tiles of `tiles.py`, made by PyTorch on a device.

Only the built-in measures and formulas run there. Sparse views, precomputed kernels and a user's
kernels are computed on the host and uploaded.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._kernels import formulas
from kernelweave._kernels.measures import ColumnSum, Dot, Measure, Operand
from kernelweave._kernels.members import Group, KernelList
from kernelweave._kernels.tiles import Rows
from kernelweave._runtime.devices import Device, DeviceArray


def _same(kernel: Any, measure: DeviceArray, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    return measure.clone()


def _power(kernel: Any, measure: DeviceArray, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    return (measure * kernel.gamma).add_(kernel.coef0).pow_(kernel.degree)


def _cosine(_: Any, measure: DeviceArray, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    return (measure * _reciprocal(left.sqrt())).mul_(_reciprocal(right.sqrt()))


def _tanimoto(_: Any, measure: DeviceArray, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    return _reciprocal((left - measure).add_(right)).mul_(measure)


def _exp(kernel: Any, measure: DeviceArray, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    slope, rows, columns = kernel._exponent(left, right)
    return rows.add(measure, alpha=slope).add_(columns).clamp_(max=0).exp_()


def _reciprocal(values: DeviceArray) -> DeviceArray:
    return values.reciprocal().masked_fill_(values <= 0, 0)


# By exact type, as a subclass may have changed the formula. Each returns a new tile.
_FORMULAS: dict[type, Callable[..., DeviceArray]] = {
    formulas.Linear: _same,
    formulas.HistogramIntersection: _same,
    formulas.Polynomial: _power,
    formulas.Cosine: _cosine,
    formulas.Tanimoto: _tanimoto,
    formulas.RBF: _exp,
    formulas.Laplacian: _exp,
    formulas.ChiSquared: _exp,
}


def _measure(measure: Measure, left: Operand, right: Operand, device: Device) -> DeviceArray:
    import torch

    first, second = left.values, right.values
    if not isinstance(measure, ColumnSum):
        return first @ second.T
    if measure.term == "MANHATTAN":
        return torch.cdist(first, second, p=1)
    out = first.new_zeros((len(first), len(second)))
    for columns in spans(first.shape[1], device.tile_size() // max(out.numel(), 1) // 2):
        x, z = first[:, None, columns], second[None, :, columns]
        if measure.term == "MINIMUM":
            out += x.minimum(z).sum(dim=2)
        else:
            out += (x - z).square_().div_((x + z).clamp_(min=1e-30)).sum(dim=2)
    return out


def runs_on(kernels: KernelList, group: Group, device: Device) -> bool:
    """Whether this group's work leaves the host."""
    return (
        not (device.is_host or kernels.channels[group.channel].is_sparse)
        and type(group.measure) in (Dot, ColumnSum)
        and all(type(kernels.members[k].formula) in _FORMULAS for k in group.members)
    )


def put_operand(
    kernels: KernelList,
    group: Group,
    operand: Operand,
    device: Device,
    tables: dict[int, DeviceArray],
) -> Operand:
    """The operand where its group's work is done. `tables` remembers what has been uploaded."""
    if not runs_on(kernels, group, device):
        return operand
    if id(operand.values) not in tables:
        tables[id(operand.values)] = device.put(operand.values)
    return Operand(tables[id(operand.values)], device.put(operand.own))


def is_on_host(operand: Operand) -> bool:
    return isinstance(operand.own, np.ndarray)


def raw_tiles(
    kernels: KernelList,
    group: Group,
    wanted: list[int],
    left: Operand,
    right: Operand,
    device: Device,
) -> Iterator[tuple[int, DeviceArray]]:
    """The position of each wanted kernel of a group, and a new tile of it before normalisation."""
    if is_on_host(left):
        measure = group.measure.pairs(left, right)
        for k in wanted:
            values = kernels.members[k].formula._values(measure, left.own[:, None], right.own)
            yield k, device.put(values, left.own.dtype)
        return
    measure = _measure(group.measure, left, right, device)
    for k in wanted:
        formula = kernels.members[k].formula
        yield k, _FORMULAS[type(formula)](formula, measure, left.own[:, None], right.own)


@dataclass
class DeviceRows(Rows):
    """Rows whose terms are on a device, as are the operands that it can work on."""

    terms: DeviceArray
    device: Device
    host_dtype: np.dtype

    @property
    def dtype(self) -> np.dtype:
        return self.host_dtype

    def __getitem__(self, rows: Index) -> Self:
        there = rows if isinstance(rows, slice) else self.device.put(rows, np.int64)
        taken: dict[int, Any] = {}
        operands = [
            None if one is None else one.take(rows if is_on_host(one) else there, taken)
            for one in self.operands
        ]
        return replace(self, operands=operands, terms=self.terms[:, :, there])


def put(kernels: KernelList, rows: Rows, device: Device) -> DeviceRows:
    if isinstance(rows, DeviceRows):
        return rows
    tables: dict[int, DeviceArray] = {}  # groups on one channel go on sharing their values
    operands = [
        None if operand is None else put_operand(kernels, group, operand, device, tables)
        for group, operand in zip(kernels.groups, rows.operands, strict=True)
    ]
    return DeviceRows(operands, device.put(rows.terms), rows.carries, device, rows.dtype)


def _raw(
    kernels: KernelList, left: DeviceRows, right: DeviceRows, bases: Array
) -> Iterator[tuple[int, DeviceArray | None]]:
    """Each of these base kernels before normalisation; None if a side lacks its whole view."""
    for group, first, second in zip(kernels.groups, left.operands, right.operands, strict=True):
        wanted = [k for k in group.members if bases[k]]
        if first is None or second is None:
            yield from ((k, None) for k in wanted)
        elif wanted:
            yield from raw_tiles(kernels, group, wanted, first, second, right.device)


def _carried(left: DeviceArray, right: DeviceArray) -> DeviceArray:
    """Σ offset(x) carrier(z) + carrier(x) offset(z), from terms of any number of kernels."""
    return left[1:].flatten(0, -2).T @ right[1:].flip(0).flatten(0, -2)


def combined(kernels: KernelList, left: Rows, right: DeviceRows, weights: Array) -> DeviceArray:
    device, n_bases = right.device, len(kernels.members)
    left, used = put(kernels, left, device), weights[:n_bases] != 0
    weighted = left.terms * device.put(weights[:n_bases, None], left.dtype)
    if left.carries or right.carries:
        chosen = device.put(np.flatnonzero(used))
        out = _carried(weighted[:, chosen], right.terms[:, chosen])
    else:
        out = weighted.new_zeros((len(left), len(right)))
    for k, tile in _raw(kernels, left, right, used):
        if tile is not None:
            out.addcmul_(tile.mul_(right.terms[0, k]), weighted[0, k, :, None])
    if weights[n_bases:].any():
        products = (weights != 0) & (np.arange(len(kernels)) >= n_bases)
        for k, tile in each(kernels, left, right, products):
            out.add_(tile, alpha=float(weights[k]))
    return out


def each(
    kernels: KernelList, left: Rows, right: DeviceRows, used: Array, out: DeviceArray | None = None
) -> Iterator[tuple[int, DeviceArray]]:
    left, n_bases = put(kernels, left, right.device), len(kernels.members)
    factors = kernels.bases_of(used & (np.arange(len(kernels)) >= n_bases))
    kept = {}
    for k, raw in _raw(kernels, left, right, kernels.bases_of(used)):
        tile = _carried(left.terms[:, k], right.terms[:, k])
        if raw is not None:
            tile.addcmul_(raw.mul_(right.terms[0, k]), left.terms[0, k, :, None])
        if factors[k]:
            kept[k] = tile
        if used[k]:
            yield k, tile if out is None else out[k].copy_(tile)
    for k in (np.flatnonzero(used[n_bases:]) + n_bases).tolist():
        first, *others = kernels.products[k - n_bases]
        tile = kept[first].clone() if out is None else out[k].copy_(kept[first])
        for base in others:
            tile *= kept[base]
        yield k, tile

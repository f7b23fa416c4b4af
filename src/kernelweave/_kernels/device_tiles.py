"""The tiles of `tiles.py`, made by PyTorch on a device.

Only the built-in measures and formulas run there. Sparse views, precomputed kernels and a user's
kernels are computed on the host and uploaded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Index, spans
from kernelweave._kernels import formulas
from kernelweave._kernels.base_kernels import Group, KernelList
from kernelweave._kernels.measures import ColumnSum, Dot, Measure, Operand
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
    if measure.term == "MINIMUM":  # 2 min(x, z) = x + z − |x − z|
        return torch.cdist(first, second, p=1).sub_(left.diag[:, None]).sub_(right.diag).mul_(-0.5)
    # Blocks of pairs with all their columns, so that each entry of the tile is written once.
    out = first.new_empty((len(first), len(second)))
    n_pairs = max(device.tile_size() // max(first.shape[1], 1), 1)
    for rows in spans(len(first), n_pairs // max(len(second), 1)):
        for columns in spans(len(second), n_pairs):
            x, z = first[rows, None], second[None, columns]
            out[rows, columns] = (x - z).square_().div_((x + z).clamp_(min=1e-30)).sum(dim=2)
    return out


def runs_on(kernels: KernelList, group: Group, device: Device) -> bool:
    """Whether this group's work leaves the host."""
    return (
        not (device.is_host or kernels.representations[group.representation].is_sparse)
        and type(group.measure) in (Dot, ColumnSum)
        and all(type(kernels.base_kernels[k].formula) in _FORMULAS for k in group.positions)
    )


def makes_all(kernels: KernelList, device: Device) -> bool:
    """Whether the host has no part in these kernels' tiles, so its threads would add nothing."""
    return not device.is_host and all(runs_on(kernels, group, device) for group in kernels.groups)


@contextmanager
def turn(kernels: KernelList, device: Device) -> Iterator[None]:
    """To be held while a tile is on the device. Threads that take turns can have larger tiles."""
    with device.lock if makes_all(kernels, device) else nullcontext():
        yield


def put_operands(
    kernels: KernelList, groups: list[Group], operands: list[Any], device: Device
) -> list[Any]:
    """Each group's operand, uploaded if the group runs on the device. None stays None."""
    tables: dict[
        int, DeviceArray
    ] = {}  # lets groups on one representation keep sharing their values
    placed = list(operands)
    for k, (group, operand) in enumerate(zip(groups, operands, strict=True)):
        if operand is not None and runs_on(kernels, group, device):
            if id(operand.values) not in tables:
                tables[id(operand.values)] = device.put(operand.values)
            placed[k] = Operand(tables[id(operand.values)], device.put(operand.diag))
    return placed


def is_on_host(operand: Operand) -> bool:
    return isinstance(operand.diag, np.ndarray)


def raw_tiles(
    kernels: KernelList, group: Group, left: Operand, right: Operand, device: Device
) -> Iterator[tuple[int, DeviceArray]]:
    """The position of each kernel of a group, and a new tile of it before normalisation."""
    on_host, diags = is_on_host(left), (left.diag[:, None], right.diag)
    pairs = group.measure.pairs if on_host else partial(_measure, group.measure, device=device)
    measure = pairs(left, right)
    for k in group.positions:
        formula = kernels.base_kernels[k].formula
        if on_host:
            yield k, device.put(formula._values(measure, *diags), left.diag.dtype)
        else:
            yield k, _FORMULAS[type(formula)](formula, measure, *diags)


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
    operands = put_operands(kernels, kernels.groups, rows.operands, device)
    return DeviceRows(operands, device.put(rows.terms), rows.carries, device, rows.dtype)


def _raw(
    kernels: KernelList, left: DeviceRows, right: DeviceRows, bases: Array
) -> Iterator[tuple[int, DeviceArray | None]]:
    """Each of these base kernels before normalisation; None if a side lacks its whole view."""
    for group, first, second in zip(kernels.groups, left.operands, right.operands, strict=True):
        wanted = [k for k in group.positions if bases[k]]
        if first is None or second is None:
            yield from ((k, None) for k in wanted)
        elif wanted:
            part = replace(group, positions=wanted)
            yield from raw_tiles(kernels, part, first, second, right.device)


def _carried(left: DeviceArray, right: DeviceArray) -> DeviceArray:
    """Σ offset(x) carrier(z) + carrier(x) offset(z), from terms of any number of kernels."""
    return left[1:].flatten(0, -2).T @ right[1:].flip(0).flatten(0, -2)


def combined(kernels: KernelList, left: Rows, right: DeviceRows, weights: Array) -> DeviceArray:
    device, used = right.device, weights != 0
    left = put(kernels, left, device)
    weighted = left.terms * device.put(weights[:, None], left.dtype)
    if left.carries or right.carries:
        chosen = device.put(np.flatnonzero(used))
        out = _carried(weighted[:, chosen], right.terms[:, chosen])
    else:
        out = weighted.new_zeros((len(left), len(right)))
    for k, tile in _raw(kernels, left, right, used):
        if tile is not None:
            out.addcmul_(tile.mul_(right.terms[0, k]), weighted[0, k, :, None])
    return out


def base_tiles(
    kernels: KernelList, left: Rows, right: DeviceRows, bases: Array, out: DeviceArray | None
) -> Iterator[tuple[int, DeviceArray]]:
    left = put(kernels, left, right.device)
    for k, raw in _raw(kernels, left, right, bases):
        tile = _carried(left.terms[:, k], right.terms[:, k])
        if raw is not None:
            tile.addcmul_(raw.mul_(right.terms[0, k]), left.terms[0, k, :, None])
        yield k, tile if out is None else out[k].copy_(tile)

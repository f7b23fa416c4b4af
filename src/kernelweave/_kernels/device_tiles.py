"""The tiles of `tiles.py`, made by PyTorch on a device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelweave._arrays import Array, Index
from kernelweave._kernels.device_formulas import is_on_host, put_operand, raw_tiles
from kernelweave._kernels.members import KernelList
from kernelweave._kernels.tiles import Rows
from kernelweave._runtime.devices import Device, DeviceArray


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

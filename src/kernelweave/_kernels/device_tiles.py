"""The tiles of `tiles.py`, made by PyTorch on a device.

The formulas run there as they are written. Sparse views, precomputed kernels and a user's kernels
are computed on the host and uploaded.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import TYPE_CHECKING, Self

import numpy as np

from kernelweave._arrays import Array, Index
from kernelweave._kernels.base_kernels import Group, KernelList
from kernelweave._kernels.operand import Operand, Taken
from kernelweave._kernels.tiles import OFFSET_AND_CARRIER, SCALE, Rows, wanted_groups
from kernelweave._runtime.devices import Device, DeviceArray

if TYPE_CHECKING:
    from torch import Tensor


def runs_on(kernels: KernelList, group: Group, device: Device) -> bool:
    """Whether this group's work leaves the host."""
    if device.is_host or kernels.representations[group.representation].is_sparse:
        return False
    return group.measure.is_arithmetic


def makes_all(kernels: KernelList, device: Device) -> bool:
    """Whether the host has no part in these kernels' tiles, so its threads would add nothing."""
    return not device.is_host and all(runs_on(kernels, group, device) for group in kernels.groups)


@contextmanager
def turn(kernels: KernelList, device: Device) -> Iterator[None]:
    """One thread's turn at the device, to be held while its tile is there.

    Threads that take turns can have larger tiles.
    """
    with device.lock if makes_all(kernels, device) else nullcontext():
        yield


def _is_on_host(operand: Operand) -> bool:
    return isinstance(operand.diag, np.ndarray)


@dataclass
class DeviceRows(Rows):
    """Rows whose terms are on a device, as are the operands that it can work on."""

    terms: "Tensor"
    device: Device
    host_dtype: np.dtype

    @property
    def dtype(self) -> np.dtype:
        return self.host_dtype

    def __getitem__(self, rows: Index) -> Self:
        there = rows if isinstance(rows, slice) else self.device.put(rows, np.int64)
        taken: Taken = {}

        def take(operand: Operand) -> Operand:
            return operand.take(rows if _is_on_host(operand) else there, taken)

        operands = [None if one is None else take(one) for one in self.operands]
        return replace(self, operands=operands, terms=self.terms[:, :, there])


def put_operand(operand: Operand, device: Device, uploaded: dict[int, DeviceArray]) -> Operand:
    """The operand on a device. Through `uploaded`, those that share a table go on sharing one."""
    key = id(operand.values)
    if key not in uploaded:
        uploaded[key] = device.put(operand.table)
    return Operand(uploaded[key], device.put(operand.diag))


def put(kernels: KernelList, rows: Rows, device: Device) -> DeviceRows:
    """The rows on a device, but for the operands of groups that run on the host."""
    if isinstance(rows, DeviceRows):
        return rows
    uploaded: dict[int, DeviceArray] = {}
    operands = list(rows.operands)
    for k, (group, operand) in enumerate(zip(kernels.groups, rows.operands, strict=True)):
        if operand is not None and runs_on(kernels, group, device):
            operands[k] = put_operand(operand, device, uploaded)
    return DeviceRows(operands, device.put(rows.terms), rows.carries, device, rows.dtype)


def raw_tiles(
    kernels: KernelList, group: Group, left: Operand, right: Operand, device: Device
) -> Iterator[tuple[int, "Tensor"]]:
    """Each kernel of a group before normalisation: its position, and a new tile."""
    on_host = _is_on_host(left)
    measure: Tensor
    if on_host:
        measure = group.measure.pairs(left, right)
    else:
        measure = group.measure.device_pairs(left, right, device)
    for k in group.positions:
        formula = kernels.base_kernels[k].formula
        tile: Tensor = formula._values(measure, left.diag[:, None], right.diag)
        if on_host:
            yield k, device.put(tile, left.diag.dtype)
        else:
            yield k, tile.clone() if tile is measure else tile


def _wanted_tiles(
    kernels: KernelList, left: DeviceRows, right: DeviceRows, bases: Array
) -> Iterator[tuple[int, "Tensor | None"]]:
    """Each of these base kernels before normalisation; None if a side lacks its whole view."""
    for group, wanted, first, second in wanted_groups(kernels, left, right, bases):
        if first is None or second is None:
            yield from ((k, None) for k in wanted)
        else:
            part = replace(group, positions=wanted)
            yield from raw_tiles(kernels, part, first, second, right.device)


def _offsets(left: "Tensor", right: "Tensor") -> "Tensor":
    """Σ offset(x) carrier(z) + carrier(x) offset(z), from terms of any number of kernels."""
    by_row = left[OFFSET_AND_CARRIER].flatten(0, -2)
    by_column = right[OFFSET_AND_CARRIER].flip(0).flatten(0, -2)
    return by_row.T @ by_column


def _base_tile(k: int, left: DeviceRows, right: DeviceRows, raw: "Tensor | None") -> "Tensor":
    """The normalised tile of the base kernel at position k. It overwrites `raw`."""
    tile = _offsets(left.terms[:, k], right.terms[:, k])
    if raw is not None:
        tile.addcmul_(raw.mul_(right.terms[SCALE, k]), left.terms[SCALE, k, :, None])
    return tile


def combined(kernels: KernelList, left: Rows, right: DeviceRows, weights: Array) -> "Tensor":
    """The tile of Σ weights[k] K_k."""
    device = right.device
    n_bases = len(kernels.base_kernels)
    left = put(kernels, left, device)
    weighted = left.terms * device.put(weights[:n_bases, None], left.dtype)
    if left.carries or right.carries:
        chosen = device.put(np.flatnonzero(weights[:n_bases]))
        out = _offsets(weighted[:, chosen], right.terms[:, chosen])
    else:
        out = weighted.new_zeros((len(left), len(right)))

    products = kernels.weighted_products(weights)
    wanted_as_factors = {k for _, product in products for k in product}
    factors = {}
    for k, raw in _wanted_tiles(kernels, left, right, kernels.bases_of(weights != 0)):
        if k in wanted_as_factors:
            factors[k] = _base_tile(k, left, right, None if raw is None else raw.clone())
        if weights[k] and raw is not None:
            out.addcmul_(raw.mul_(right.terms[SCALE, k]), weighted[SCALE, k, :, None])
    for weight, product in products:
        out += weight * reduce(mul, (factors[k] for k in product))
    return out


def base_tiles(
    kernels: KernelList, left: Rows, right: DeviceRows, bases: Array
) -> Iterator[tuple[int, "Tensor"]]:
    """The position and the tile of each of these base kernels."""
    left = put(kernels, left, right.device)
    for k, raw in _wanted_tiles(kernels, left, right, bases):
        yield k, _base_tile(k, left, right, raw)

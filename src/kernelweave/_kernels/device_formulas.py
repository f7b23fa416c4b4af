"""The built-in measures and formulas on PyTorch's tensors, whose methods need no import.

What is not listed here is computed on the host and uploaded: sparse views, precomputed kernels
and a user's own.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelweave._arrays import spans
from kernelweave._kernels import formulas
from kernelweave._kernels.measures import ColumnSum, Dot, Measure, Operand
from kernelweave._kernels.members import Group, KernelList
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

"""Handing a fitted model the larger matrices that have taken the place of its own."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import TypeVar, cast

from kernelweave._kernels.cells import leaves_for
from kernelweave._kernels.kernel import Kernel
from kernelweave._kernels.similarity import FittedSimilarity, Similarity
from kernelweave._model.model import Model

Part = TypeVar("Part")


def with_larger_matrices(model: Model, before: object, after: object) -> Model:
    """The model, once its estimator's `kernels` have changed from `before` to `after`."""
    changes = [
        (view, old.matrix, new.matrix)
        for view in model.layout.cells
        for old, new in zip(leaves_for(before, view), leaves_for(after, view), strict=False)
        if isinstance(old, Similarity) and isinstance(new, Similarity)
        if old.matrix is not new.matrix
    ]

    def updated(kernel: Kernel) -> Kernel:
        if isinstance(kernel, FittedSimilarity):
            for view, old, new in changes:
                if kernel.view == view and _are_same(kernel.matrix, old):
                    return kernel.with_matrix(new)
        return kernel

    return _with_kernels(model, updated) if changes else model


def _are_same(matrix: object, other: object) -> bool:
    """A model that was loaded has a frame of its own."""
    return matrix is other or (hasattr(matrix, "equals") and matrix.equals(other))


def _with_kernels(part: Part, change: Callable[[Kernel], Kernel]) -> Part:
    """A part of a model with each of its kernels changed. What holds none is left as it is."""
    if isinstance(part, Kernel):
        return cast(Part, part._mapped(change))
    if isinstance(part, list):
        items = [_with_kernels(item, change) for item in part]
        is_same = all(new is old for new, old in zip(items, part, strict=True))
        return cast(Part, part if is_same else items)
    if not is_dataclass(part) or isinstance(part, type):
        return part
    values = {one.name: _with_kernels(getattr(part, one.name), change) for one in fields(part)}
    changed = {name: value for name, value in values.items() if value is not getattr(part, name)}
    return replace(part, **changed) if changed else part

"""Whether the parts of a model that came from a file fit one another.

Anyone can give a file a right checksum, and compiled loops check no bounds. So every position is
held to what it points into, and every array to the width of its view.
"""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Lookup, Sample
from kernelweave._estimators.base import Regressor
from kernelweave._estimators.classifier import Classifier
from kernelweave._estimators.emkl import EMKLEstimator
from kernelweave._estimators.fusion import KernelFusion
from kernelweave._estimators.kernel_machine import KernelMachine
from kernelweave._fit.low_rank.features import Features
from kernelweave._fit.low_rank.reservoir import Reservoir
from kernelweave._gram.tiling import Reference
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.formulas import Precomputed
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._model.basis import Basis
from kernelweave._model.expansion import Expansion
from kernelweave._model.planes import Planes
from kernelweave._model.row_expansion import RowBasis, RowExpansion
from kernelweave._outcomes.schemes import Scheme
from kernelweave._transforms.scaling import Quantile

_FLAGS, _WHOLE, _REAL, _NUMBERS = "b", "iu", "f", "biuf"
# Which estimators need which attribute to predict, and its type.
_ATTRIBUTES: list[tuple[Any, str, Any]] = [
    (object, "_layout", Layout),
    (KernelMachine, "_expansion", Expansion),
    (EMKLEstimator, "_expansion", RowExpansion),
    (KernelFusion, "_basis", Basis),
    (KernelFusion, "_mix", np.ndarray),
    (KernelFusion, "_onto", np.ndarray | None),
    (Classifier, "_scheme", Scheme),
    (Classifier, "_sharpness", float | None),
    (Regressor, "_flat", bool),
]


def check_parts(model: Any, parts: Iterable[Any]) -> None:
    """`parts` holds every object within the model, the inner ones first."""
    for kinds, name, expected in _ATTRIBUTES:
        if isinstance(model, kinds):
            _need(isinstance(getattr(model, name), expected), name.strip("_"))
    checker = _Checker(model)
    for part in parts:
        checker.check(part)


class _Checker:
    """`widths` has the number of columns of each table in a sample."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.layout = layout = model._layout
        self.precomputed = isinstance(layout, KernelLayout)
        _need(layout.width == model.n_features_in_ and layout.width > 0, "width")
        _need(0 < len(layout.names) == len(set(layout.names)) == len(layout.columns), "views")
        _need(layout.column_names is None or len(layout.column_names) == layout.width, "names")
        size = layout.n_kernels if self.precomputed else layout.width
        counts = [_count(columns, size) for columns in layout.columns]
        n_tables = sum(counts) if self.precomputed else len(counts)
        _shaped(model._always_present, (n_tables,), _FLAGS, "present views")
        self.widths = [layout.width] * n_tables if self.precomputed else counts
        if self.precomputed and layout.absent is not None:
            _shaped(layout.absent, (size, layout.width), _FLAGS, "absent kernels")

    def check(self, part: Any) -> None:
        match part:
            case Sample():
                self._sample(part)
            case Channel():
                self._channel(part)
            case KernelSet():
                self._kernels(part)
            case Reference():
                _shaped(part.weights, (len(part.sample),), _NUMBERS, "rows' weights")
            case Basis() if part.means is not None:
                _shaped(part.means, (len(part.kernels.members), len(part.centres)), _REAL, "means")
            case Planes():
                self._planes(part)
            case Expansion():
                n_scores = len(part.intercept)
                _need(len(part.weights) in (1, n_scores), "kernel weights")
                _need(part.planes is None or part.planes.absent.shape[1] == n_scores, "planes")
                _shaped(part.intercept, (n_scores,), _REAL, "intercepts")
            case RowBasis():
                sources = [channel.source for channel in part.channels]
                _need(sources == list(range(len(self.widths))), "channels")
                for values in (part.widths, part.means):
                    _shaped(values, (len(sources), len(part)), _REAL, "widths and means")
            case RowExpansion():
                _shaped(part.coef, (len(part.basis), len(part.intercept)), _REAL, "coefficients")
            case Features():
                _shaped(part.mixes, (1, len(part.basis.kernels)), _REAL, "kernel weights")
                _need([len(own) for own in part.whiteners] == [part.n_landmarks], "whiteners")
            case Reservoir():
                rows = (part.values, part.rows, part.hashes, part.shown, part.once)
                _need(all(len(own) == len(part.sample) for own in rows), "reservoir")
            case Scheme():
                _need(self.model.classes_.shape == (part.n_classes,), "classes")
            case Layout():
                _need(part is self.layout, "layout")

    def _sample(self, sample: Sample) -> None:
        _shaped(sample.present, (len(self.widths), len(sample)), _FLAGS, "present views")
        for table, width in zip(sample.tables, self.widths, strict=True):
            if self.precomputed and table is not None:
                _need(isinstance(table, Lookup) and table.matrix is None, "training rows")
                _need(_count(table.rows, width) == len(sample), "training rows")
            elif table is not None:
                _need(isinstance(table, np.ndarray) or sparse.issparse(table), "training rows")
                _shaped(table, (len(sample), width), _NUMBERS, "training rows")

    def _channel(self, channel: Channel) -> None:
        _need(channel.view in range(len(self.layout.names)), "channel's view")
        _need(channel.source in range(len(self.widths)), "channel's table")
        _need((channel.fill is None) == self.precomputed, "channel's fill")
        columns = (self.widths[channel.source],)
        for values in (channel.fill, channel.shift):
            if values is not None:
                _shaped(values, columns, _REAL, "columns' means")
        if channel.unseen is not None:
            _shaped(channel.unseen, columns, _FLAGS, "unseen columns")
        scaling = channel.scaling
        shape = (*columns, scaling.knots.shape[1]) if isinstance(scaling, Quantile) else columns
        for field in fields(scaling):
            _shaped(getattr(scaling, field.name), shape, _REAL, "scaling")

    def _kernels(self, kernels: KernelSet) -> None:
        bases = range(len(kernels.members))
        for member in kernels.members:
            _need(member.channel in range(len(kernels.channels)), "kernel's channel")
            _need(isinstance(member.formula, Precomputed) == self.precomputed, "kernel's formula")
            _need(None not in member.formula.get_params().values(), "kernel's parameters")
            member.formula._check()
        _need(all(own and all(k in bases for k in own) for own in kernels.products), "products")
        for values in (kernels.grand_means, kernels.factors):
            _shaped(values, (len(bases),), _REAL, "kernels' statistics")

    def _planes(self, planes: Planes) -> None:
        sources, n_scores = planes.kernels.sources, planes.absent.shape[-1]
        _shaped(planes.absent, (len(sources), n_scores), _REAL, "planes")
        for normal, source in zip(planes.normals, sources, strict=True):
            _shaped(normal, (self.widths[source], n_scores), _REAL, "planes")


def _count(positions: Any, size: int) -> int:
    """How many of `size` things a slice or an array picks, without listing them."""
    if isinstance(positions, slice):
        return len(range(size)[positions])
    _shaped(positions, (len(positions),), _WHOLE, "positions")
    _need(((positions >= 0) & (positions < size)).all(), "positions")
    return len(positions)


def _shaped(values: Any, shape: tuple[int, ...], kinds: str, what: str) -> None:
    _need(values.shape == shape and values.dtype.kind in kinds, what)


def _need(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"the rest of the model disagrees with its {what}")

"""How sure a regression is of new rows: its intervals, and its Gaussian process."""

from typing import cast

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample
from kernelweave._kernels.base_kernels import BaseKernel
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._model.basis import Basis, refuse_overflow
from kernelweave._model.expansion import Expansion
from kernelweave._model.geometry import Geometry
from kernelweave._model.model import Model
from kernelweave._model.process import HeldOutErrors
from kernelweave._model.remoteness import Remoteness
from kernelweave._model.row_expansion import RowBasis, RowExpansion, gammas_of
from kernelweave._outcomes.error_scale import Departure
from kernelweave._outcomes.numbers import Numbers
from kernelweave._runtime.resources import Resources


def intervals(model: Model, sample: Sample, coverage: float, resources: Resources) -> Array:
    """The bounds of each row's targets, which depend on no other row of the sample."""
    outcome = cast(Numbers, model.outcome)
    with resources:
        transformed = model.transforms(sample)
        scores = model.predictor.scores(transformed, resources)
        departure = _by_distance(model, transformed, resources)
    for later in model.reach.later if model.reach else ():
        departure.later = np.maximum(departure.later, later(sample))
    departure.missing = _lost_variance(model, sample)
    return refuse_overflow(outcome.interval(scores, coverage, departure))


def _held_out_errors(model: Model) -> HeldOutErrors | None:
    outcome = cast(Numbers, model.outcome)
    if outcome.scale is None or outcome.errors is None or model.reach is None:
        return None
    return HeldOutErrors(outcome.scale.mean_squares(outcome.errors), model.reach.groups)


def _lost_variance(model: Model, sample: Sample) -> Array | float:
    """The variance that the model explains, times the weight of the views that each row lacks.

    A kernel puts a row without its view in the middle of the training rows, where it is surest.
    """
    errors = _held_out_errors(model)
    scale = model.outcome.error_scale
    if errors is None or scale is None:
        return 0.0
    lost = ~model.layout.views_present(sample) @ np.array(model.record.view_weights)
    return np.outer(lost, np.maximum(scale.deviations**2 - errors.squares, 0))


def _by_distance(model: Model, transformed: Sample, resources: Resources) -> Departure:
    reach = model.reach
    if reach is None:
        return Departure()
    if reach.remoteness is None:
        geometry = geometry_of(model)
        if geometry is None or not len(geometry.basis.centres):
            return Departure()
        reach.remoteness = Remoteness(geometry, reach.groups, resources)
    with np.errstate(all="ignore"):
        return reach.remoteness(transformed, resources)


def geometry_of(model: Model) -> Geometry | None:
    """The kernel by which a regression compares rows, unless it is precomputed or has none."""
    predictor = model.predictor
    if isinstance(model.layout, KernelLayout):
        return None
    if model.process is not None:
        return model.process.geometry
    if isinstance(predictor, RowExpansion):
        return _at_usual_widths(predictor.basis)
    assert isinstance(predictor, Expansion)
    if predictor.basis is not None:
        return Geometry(predictor.basis, predictor.weights.mean(axis=0))
    if predictor.planes is None:
        return None
    kernels = predictor.planes.kernels
    n_tables = len(model.always_present)
    no_rows = Sample([None] * n_tables, np.zeros((n_tables, 0), bool))
    return Geometry(Basis(kernels, no_rows, None, None), np.ones(len(kernels)))


def _at_usual_widths(basis: RowBasis) -> Geometry:
    """EMKL's basis functions make no kernel, so each view's kernel gets their usual width."""
    base_kernels = []
    for view, (widths, present) in enumerate(zip(basis.widths, basis.centres.present, strict=True)):
        kernel = basis.view_kernels[view]
        gamma = gammas_of(kernel, np.median(widths[present])) if present.any() else 1
        base_kernels.append(BaseKernel(str(view), view, type(kernel)(float(gamma))))
    kernels = KernelSet(
        basis.representations,
        base_kernels,
        normalize=None,
        centred=False,
        grand_means=np.zeros(len(base_kernels)),
        factors=np.ones(len(base_kernels)),
    )
    return Geometry(Basis(kernels, basis.centres, None, None), basis.view_shares)


def deviations(model: Model, sample: Sample, resources: Resources) -> Array:
    """The standard deviation of each row's targets, under the model's Gaussian process."""
    process = model.process
    errors = _held_out_errors(model) if process and process.flatters else None
    if process is None or (process.flatters and errors is None):
        raise ValueError(f"return_std needs {_lack(model)}. predict_interval gives bounds instead.")
    with resources:
        variances = process.variances(model.transforms(sample), errors, resources)
    return model.outcome.decode(np.sqrt(variances + _lost_variance(model, sample)))


def variance_components(model: Model, resources: Resources) -> dict[str, float | Array]:
    """The share of each target's variance, by view and for "noise"."""
    names = model.layout.names
    if model.process is None:
        raise AttributeError(f"variance_components_ needs {_lack(model)}.")
    if "noise" in names:
        raise AttributeError("variance_components_ has its own 'noise'. Rename that view.")
    for name, mix in zip(names, model.process.view_mixes, strict=True):
        if not mix.any():
            raise AttributeError(
                f"variance_components_ would overstate view {name!r}, whose transform may have "
                "seen the targets. If it needs none, apply it before the fit."
            )
    with resources:
        shares = model.outcome.decode(model.process.variance_shares(resources).copy())
    return dict(zip([*names, "noise"], shares if shares.ndim > 1 else shares.tolist(), strict=True))


def _lack(model: Model) -> str:
    """What a model needs that has no Gaussian process."""
    if isinstance(model.layout, KernelLayout):
        return "the training rows' kernel values, which a model of precomputed kernels lacks"
    if model.record.rank is not None:
        return "an exact fit, but this one is of low rank: fit rows in memory with rank=None"
    return "a fit by this release, with loss='squared_error' and calibrate=True"

"""Learning the kernels' centres and scales from the training rows, in the precision they need."""

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._data.layout import refuse_empty_view
from kernelweave._data.precomputed import check_definite
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.stored_measures import training_operands
from kernelweave._gram.tiling import Reference, row_means
from kernelweave._kernels.kernel import Function, leaves_of
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.operand import Operand
from kernelweave._runtime import sizes
from kernelweave._runtime.resources import Resources

_WORST_ERROR = 1e-2  # in a normalised kernel value; beyond it a fit would be meaningless
_CHECKED_ROWS = 96  # of a user's function


def normalised_gram(
    kernels: KernelSet, sample: Sample, reference: Reference, precision: float, resources: Resources
) -> Gram:
    """The sample's Gram, once the kernels' `grand_means` and `factors` have been set.

    It is in float32 if that saves enough, and leaves no entry off by more than `precision`.
    """
    for k, source in enumerate(kernels.sources):
        if not reference.sample.present[source].any():
            refuse_empty_view(kernels.representation_of(k).view_name)

    for dtype in _precisions_to_try(kernels, len(sample), precision):
        with np.errstate(all="ignore"):
            operands = training_operands(kernels, reference.sample, dtype, resources)
            means = _learn_statistics(kernels, operands, reference, dtype, resources)
            errors = _magnitudes(kernels, operands) * np.finfo(dtype).eps
        if dtype == np.float64 or (errors <= precision).all():
            break
        operands.clear()  # the next ones need their memory
    _check_errors(kernels, errors)
    _check_functions(kernels, operands)

    if reference.sample is not sample:
        return Gram(kernels, sample, reference, dtype, resources)
    rows = kernels.rows(sample, operands, means, dtype)
    return Gram(kernels, sample, reference, dtype, resources, rows, means)


def _precisions_to_try(kernels: KernelSet, n_rows: int, precision: float) -> list[np.dtype]:
    is_large = sizes.kernels_repay_float32(n_rows, len(kernels.base_kernels))
    # Dividing by a small distance from the centre, as "sphere" does, magnifies rounding.
    if is_large and kernels.normalize != "sphere" and precision > 1e-7:
        return [np.dtype(np.float32), np.dtype(np.float64)]
    return [np.dtype(np.float64)]


def _learn_statistics(
    kernels: KernelSet,
    operands: list[Operand | None],
    reference: Reference,
    dtype: np.dtype,
    resources: Resources,
) -> Array | None:
    """Set the kernels' grand means and factors, and return the reference rows' own means."""
    if kernels.normalize is None and reference.sample.present.all():
        return None
    n_rows = len(reference.sample)
    shares = reference.shares(kernels)
    means = row_means(kernels, operands, operands, shares, n_rows, dtype, resources)
    kernels.grand_means = np.vecdot(means, shares)
    if kernels.normalize is None:
        return means
    diagonal = np.vecdot(kernels.diagonals(operands, n_rows), shares)
    variance = diagonal - kernels.grand_means if kernels.centred else diagonal.copy()
    if dtype == np.float64:  # a constant kernel is ignored; in float32 it asks for float64
        variance[np.abs(variance) <= 1e-13 * np.abs(diagonal)] = 0
        kernels.factors = reciprocal(np.sqrt(np.abs(variance)))
    else:
        kernels.factors = 1 / np.sqrt(variance)
    return means


def _magnitudes(kernels: KernelSet, operands: list[Operand | None]) -> Array:
    """The size of the numbers that go into each normalised kernel, which sets its rounding."""
    raw = np.zeros(len(kernels.base_kernels))
    for group, operand in zip(kernels.groups, operands, strict=True):
        assert operand is not None
        for k in group.positions:
            raw[k] = kernels.base_kernels[k].formula._magnitude(operand.diag)
    return np.where(np.isfinite(kernels.grand_means), raw * kernels.factors**2, np.inf)


def _check_errors(kernels: KernelSet, errors: Array) -> None:
    if (errors <= _WORST_ERROR).all():
        return
    worst = int(np.argmax(np.nan_to_num(errors, nan=np.inf)))
    raise ValueError(
        f"The values of kernel {kernels.base_kernels[worst].name!r} are not finite, or are on too "
        "large a scale for the differences between rows to survive rounding. Use "
        "scale='standard', or a smaller gamma or degree."
    )


def _check_functions(kernels: KernelSet, operands: list[Operand | None]) -> None:
    """Refuse a user's function that, on a few rows, is no kernel."""
    for group, operand in zip(kernels.groups, operands, strict=True):
        base = kernels.base_kernels[group.positions[0]]
        if operand is None or not any(isinstance(one, Function) for one in leaves_of(base.formula)):
            continue
        name = base.name
        some = operand[:: len(operand) // _CHECKED_ROWS + 1]
        block = group.measure.pairs(some, some).astype(np.float64)
        if not np.isfinite(block).all():
            raise ValueError(f"Kernel {name!r} returned NaN or infinity.")
        if np.abs(block - block.T).max() > 1e-4 * np.abs(block).max():
            raise ValueError(f"Kernel {name!r} is not symmetric: k(x, z) ≠ k(z, x).")
        check_definite(block, f"Kernel {name!r}")

"""Learning the kernels' statistics from the training rows, in the precision that they need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelweave._arrays import Array, reciprocal
from kernelweave._checks import check_choice
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout, check_definite
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import Reference, row_means
from kernelweave._kernels.formulas import Function
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.measures import Operand
from kernelweave._kernels.specification import feature_members, precomputed_members
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.scaling import TrainingView

# A kernel's centre costs a pass over pairs of rows. Past the first size, a sample stands in.
_EXACT_CENTRE_ROWS, _SAMPLED_CENTRE_ROWS = 4000, 1000
_WORST_ERROR = 1e-2  # in a normalised kernel value; beyond it a fit would be meaningless
# Below both these sizes float32 saves too little to be worth its rounding.
_FLOAT32_ROWS, _FLOAT32_ENTRIES = 400, 2 * 10**7


@dataclass
class KernelSettings:
    """The estimator's arguments that shape its kernels.

    `precision` is the error that a kernel's entries may have once normalised.
    """

    kernels: Any
    scale: Any
    normalize: str | None
    precision: float
    seed: int
    centred: bool = True


def build_gram(
    layout: Layout, sample: Sample, weights: Array, settings: KernelSettings, resources: Resources
) -> Gram:
    check_choice("normalize", settings.normalize, ("trace", "sphere", None))
    centred = settings.centred and settings.normalize is not None
    chosen = _reference_rows(sample, settings.seed)
    whole = len(chosen) == len(sample)
    reference = Reference(sample if whole else sample.take(chosen), weights[chosen])
    if isinstance(layout, KernelLayout):
        if settings.normalize == "sphere":
            raise ValueError(
                "normalize='sphere' needs k(x, x) for new rows, which precomputed kernels do not "
                "give. Use 'trace', or normalise the kernels yourself and pass None."
            )
        channels, members = precomputed_members(layout)
    else:
        views = training_views(layout, sample, weights, chosen)
        channels, members = feature_members(
            layout, sample, views, settings.kernels, settings.scale, centred, settings.seed
        )
    count = len(members)
    kernels = KernelSet(
        channels, members, settings.normalize, centred, np.zeros(count), np.ones(count)
    )
    for member, rows in zip(members, reference.sample.present[kernels.sources], strict=True):
        if not rows.any():
            name = channels[member.channel].view_name
            raise ValueError(f"View {name!r} is missing (all NaN) in every training row.")

    # Dividing by a small distance from the centre, as "sphere" does, magnifies rounding.
    large = len(sample) > _FLOAT32_ROWS or len(sample) ** 2 * count > _FLOAT32_ENTRIES
    single = large and settings.normalize != "sphere"
    single &= settings.precision > 1e-7
    for real in (np.float32, np.float64) if single else (np.float64,):
        dtype = np.dtype(real)
        with np.errstate(all="ignore"):
            operands = kernels.operands(reference.sample, dtype)
            means = _learn_statistics(kernels, operands, reference, dtype, resources)
            errors = _magnitudes(kernels, operands) * np.finfo(real).eps
        if (errors <= settings.precision).all():
            break
    if not (errors <= _WORST_ERROR).all():
        name = members[int(np.argmax(np.nan_to_num(errors, nan=np.inf)))].name
        raise ValueError(
            f"The values of kernel {name!r} are not finite, or are on too large a scale for the "
            "differences between rows to survive rounding. Use scale='standard', or a smaller "
            "gamma or degree."
        )
    _check_functions(kernels, operands)
    if not whole:
        return Gram(kernels, sample, reference, dtype, resources)
    rows = kernels.rows(sample, operands, means, dtype)
    return Gram(kernels, sample, reference, dtype, resources, rows, means)


def training_views(
    layout: Layout, sample: Sample, weights: Array, reference: Array
) -> list[TrainingView]:
    views = []
    for name, table, present in zip(layout.names, sample.tables, sample.present, strict=True):
        if not present.any():
            raise ValueError(f"View {name!r} is missing (all NaN) in every training row.")
        views.append(TrainingView(name, table, weights * present, reference))
    return views


def _reference_rows(sample: Sample, seed: int) -> Array:
    if len(sample) <= _EXACT_CENTRE_ROWS:
        return np.arange(len(sample))
    return sample.spread_over_views(_SAMPLED_CENTRE_ROWS, seed)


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
    n_rows, shares = len(reference.sample), reference.shares(kernels)
    means = row_means(kernels, operands, operands, shares, n_rows, dtype, resources)
    kernels.grand_means = np.vecdot(means, shares)
    if kernels.normalize is not None:
        diagonal = np.vecdot(kernels.diagonals(operands, n_rows), shares)
        variance = diagonal - kernels.grand_means * kernels.centred
        if dtype == np.float64:  # a constant kernel is ignored; in float32 it asks for float64
            variance[np.abs(variance) <= 1e-13 * np.abs(diagonal)] = 0
            kernels.factors = reciprocal(np.sqrt(np.abs(variance)))
        else:
            kernels.factors = 1 / np.sqrt(variance)
    return means


def _magnitudes(kernels: KernelSet, operands: list[Operand | None]) -> Array:
    """The size of the numbers that go into each normalised kernel, which sets its rounding."""
    sizes = np.zeros(len(kernels.members))
    for group, operand in zip(kernels.groups, operands, strict=True):
        assert operand is not None
        for k in group.members:
            sizes[k] = kernels.members[k].formula._magnitude(operand.own)
    return np.where(np.isfinite(kernels.grand_means), sizes * kernels.factors**2, np.inf)


def _check_functions(kernels: KernelSet, operands: list[Operand | None]) -> None:
    for group, operand in zip(kernels.groups, operands, strict=True):
        member = kernels.members[group.members[0]]
        if isinstance(member.formula, Function) and operand is not None:
            some = operand[:: len(operand.own) // 96 + 1]
            block = group.measure.pairs(some, some).astype(np.float64)
            if not np.isfinite(block).all():
                raise ValueError(f"Kernel {member.name!r} returned NaN or infinity.")
            if np.abs(block - block.T).max() > 1e-4 * np.abs(block).max():
                raise ValueError(f"Kernel {member.name!r} is not symmetric: k(x, z) ≠ k(z, x).")
            check_definite(block, f"Kernel {member.name!r}")

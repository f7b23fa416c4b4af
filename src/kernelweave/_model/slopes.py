"""The slopes of a model whose kernels are all linear."""

from dataclasses import dataclass

from kernelweave._arrays import Array
from kernelweave._kernels.formulas import Linear
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.representation import Representation
from kernelweave._model.attribution import Explainable
from kernelweave._model.expansion import Expansion, ViewMean
from kernelweave._model.planes import weighted_sum


@dataclass
class Slopes:
    """One kernel's slopes in its representation's unscaled columns, as (n_columns, n_tasks)."""

    representation: Representation
    values: Array


def linear_slopes(predictor: Explainable) -> list[Slopes]:
    """The slopes of each kernel. A model that is not linear is refused."""
    if isinstance(predictor, ViewMean):
        found = linear_slopes(predictor.expansion)
        for slopes in found:
            by_view = slopes.values.reshape(len(slopes.values), predictor.n_views, -1)
            slopes.values = by_view.mean(axis=1)
        return found
    if not isinstance(predictor, Expansion) or not all(map(_is_linear, predictor.kernel_sets)):
        raise ValueError(
            "Only a linear model has coefficients: fit with kernels='linear', and not with "
            "normalize='sphere'. explain works for any model."
        )
    found = []
    basis = predictor.basis
    if basis is not None:
        kernels = basis.kernels
        for k, source in enumerate(kernels.sources):
            scales = basis.centres.present[source] * kernels.factors[k]
            coef = predictor.coef * predictor.weights[:, k] * scales[:, None]
            normal = weighted_sum(kernels.representation_of(k), basis.centres, coef)
            found.append(_unscaled(kernels, k, normal))
    planes = predictor.planes
    if planes is not None:
        found += [_unscaled(planes.kernels, k, normal) for k, normal in enumerate(planes.normals)]
    return found


def _unscaled(kernels: KernelSet, k: int, normal: Array) -> Slopes:
    representation = kernels.representation_of(k)
    factors = representation.scaling.column_factors() * kernels.factors[k]
    return Slopes(representation, normal * factors[:, None])


def _is_linear(kernels: KernelSet) -> bool:
    if kernels.normalize == "sphere" or kernels.products:
        return False
    return all(type(base.formula) is Linear for base in kernels.base_kernels)

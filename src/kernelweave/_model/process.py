"""The Gaussian process whose posterior mean is an exact kernel ridge regression."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._model.basis import Basis, refuse_overflow
from kernelweave._model.geometry import Geometry, doubly_centred
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.newton_system import NewtonSystem
from kernelweave._solvers.reml import variance_shares


@dataclass
class _Posterior:
    """The factorised covariance of the training rows, and each target's amplitude s²."""

    geometry: Geometry
    system: NewtonSystem
    amplitudes: Array


@dataclass
class Process:
    """target = intercept + f(x) + noise, with a flat prior on the intercept.

    f has the covariance s² Σ mix[k] K_k, and the noise of a training row the variance s² ridge over
    its weight. The `basis` has every training row and every kernel in use, linear ones too. A fit
    only keeps these parts, and the algebra waits until it is asked for.
    """

    basis: Basis
    mix: Array
    targets: Array
    row_weights: Array
    ridge: float

    def __post_init__(self) -> None:
        self._posterior: _Posterior | None = None
        self._shares: Array | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_posterior": None}

    @classmethod
    def of(cls, gram: Gram, mix: Array, targets: Array, row_weights: Array, ridge: float) -> Self:
        basis, kept = Basis.of(gram, np.arange(len(gram)), mix > 0, cancels=True)
        return cls(basis, mix[kept], targets.copy(), row_weights.copy(), ridge)

    def sharing_rows(self, other: Basis | None) -> Self:
        """The process with the tables of a basis on the same rows, which a file then holds once."""
        if other is None or len(other.centres) != len(self.targets):
            return self
        basis = replace(self.basis, centres=_sharing(self.basis.centres, other.centres))
        if basis.reference is not None and other.reference is not None:
            basis.reference.sample = _sharing(basis.reference.sample, other.reference.sample)
        return replace(self, basis=basis)

    def deviations(self, sample: Sample, resources: Resources) -> Array:
        """The standard deviation of each target of each transformed row, noise included."""
        if self._posterior is None:
            self._posterior = self._factorised(resources)
        posterior = self._posterior
        geometry = posterior.geometry
        variances = []
        for rows in geometry.blocks(sample, resources):
            values = geometry.between(rows, geometry.centres, resources)
            with resources.threaded_blas(len(self.targets)):
                variances.append(posterior.system.outside_spans(values.T, geometry.diagonal(rows)))
        noise = self.ridge / self.row_weights.mean()
        total = np.maximum(np.concatenate(variances), 0) + noise
        return refuse_overflow(np.sqrt(np.outer(total, posterior.amplitudes)))

    def _factorised(self, resources: Resources) -> _Posterior:
        n_rows = len(self.targets)
        needed = NewtonSystem.bytes_for(n_rows) + 8 * n_rows**2
        resources.memory.require(needed, "return_std", "use predict_interval")
        geometry = Geometry(self.basis, self.mix)
        kernel = geometry.between(geometry.centres, geometry.centres, resources)
        ridges = self.ridge / self.row_weights
        system = NewtonSystem(StoredMatrix(kernel, resources), np.arange(n_rows), ridges)
        whitened = system.whiten(self.targets - self.targets[0])
        amplitudes = (whitened**2).sum(axis=0) / max(n_rows - 1, 1)
        return _Posterior(geometry, system, amplitudes)

    def variance_shares(self, n_views: int, resources: Resources) -> Array:
        """The share of each view and then of the noise, by REML, as (n_views + 1, n_targets).

        A view's kernel is its part of the mix, so one without weight has no share.
        """
        if self._shares is not None:
            return self._shares
        by_view = self.basis.kernels.view_shares(n_views).T * self.mix
        used = np.flatnonzero(by_view.any(axis=1))
        needed = 8 * (len(used) + 5) * len(self.targets) ** 2
        resources.memory.require(needed, "variance_components_", "fit on fewer rows")
        centres = Geometry(self.basis, self.mix).centres
        kernels = [
            doubly_centred(Geometry(self.basis, mix).between(centres, centres, resources))
            for mix in by_view[used]
        ]
        noise = self.row_weights.mean() / self.row_weights
        shares = np.zeros((n_views + 1, self.targets.shape[1]))
        for column, target in enumerate(self.targets.T):
            shares[[*used, -1], column] = variance_shares(kernels, noise, target, resources)
        self._shares = shares
        return shares


def _sharing(sample: Sample, other: Sample) -> Sample:
    """The sample, with those tables that another sample of the same rows has too."""
    pairs = zip(sample.tables, other.tables, strict=True)
    return Sample([own if shared is None else shared for own, shared in pairs], sample.present)

"""The Gaussian process whose posterior mean is an exact kernel ridge regression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array, alike_columns, reciprocal
from kernelweave._data.repeats import without_copies
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.matrix import StoredMatrix
from kernelweave._model.basis import Basis, refuse_overflow
from kernelweave._model.geometry import Geometry, doubly_centred
from kernelweave._outcomes.outcome import Targets
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.newton_system import NewtonSystem
from kernelweave._solvers.reml import nugget, variance_shares


@dataclass
class HeldOutErrors:
    """Each target's mean squared error on held-out rows, and the `groups` that were held out."""

    squares: Array
    groups: Array | None


@dataclass
class _Posterior:
    """The factorised covariance of the training rows that some targets have, and the amplitude s²
    of each. `noise` is the variance of a new row's, over s².
    """

    geometry: Geometry
    system: NewtonSystem
    amplitudes: Array
    noise: float

    def variances(self, sample: Sample, resources: Resources) -> Array:
        """The variance of each of the targets, for each transformed row."""
        geometry = self.geometry
        known = self.system.free
        spans = []
        for rows in geometry.blocks(sample, resources):
            values = geometry.between(rows, geometry.centres, resources)[:, known]
            spans.append(self.system.outside_spans(values.T, geometry.diagonal(rows), resources))
        return np.outer(np.maximum(np.concatenate(spans), 0) + self.noise, self.amplitudes)


@dataclass
class Process:
    """target = intercept + f(x) + noise, with a flat prior on the intercept.

    f has the covariance s² Σ mix[k] K_k, and the noise of a training row the variance s² ridge over
    its weight. The `basis` has every training row and every kernel in use, linear ones too.
    `view_mixes` has a row of kernel weights for each view's variance component. `mix` and `ridge`
    may have an entry for each target, and `targets` may have gaps. A fit only keeps these parts,
    and the algebra waits until it is asked for.

    If the kernel was made from the labels, it `flatters` the training rows. `seen` marks those that
    a metric was learned on, and a view that has only such kernels has no mix.
    """

    basis: Basis
    mix: Array
    view_mixes: Array
    targets: Array
    row_weights: Array
    ridge: float | Array
    flatters: bool
    seen: Array

    def __post_init__(self) -> None:
        self._posterior: _Posterior | None = None
        self._shares: Array | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_posterior": None}

    @classmethod
    def of(
        cls,
        gram: Gram,
        mixes: Array,
        targets: Targets,
        ridge: float | Array,
        seen: Array,
        n_views: int,
        support: Basis | None,
    ) -> Self:
        """The process of a fit, whose predictor has the basis `support`.

        `mixes` has one row for all targets, or one for each.
        """
        mix = mixes.mean(axis=0)
        bases = np.array([base.uses_labels for base in gram.kernels.base_kernels])
        uses_labels = np.array([bases[part].any() for part in gram.kernels.parts])
        view_mixes = _view_mixes(gram.kernels.view_shares(n_views).T * ~uses_labels, mix)
        used = (mix > 0) | view_mixes.any(axis=0)
        if gram.kernels.normalize == "sphere" or not gram.sample.present.all():
            gram.rows(used)  # otherwise a kernel without weight can do without its centring
        twin = support if support and len(support.centres) == len(gram) else None
        basis, kept = Basis.of(gram, np.arange(len(gram)), used, cancels=True, twin=twin)
        return cls(
            basis=basis,
            mix=mix[kept] if len(mixes) == 1 else mixes[:, kept],
            view_mixes=view_mixes[:, kept],
            targets=targets.values.copy(),
            row_weights=targets.weights.copy(),
            ridge=ridge,
            flatters=bool(seen.any() or mix[uses_labels].any()),
            seen=seen.copy(),
        )

    @property
    def geometry(self) -> Geometry:
        """The targets' mean kernel."""
        return Geometry(self.basis, np.atleast_2d(self.mix).mean(axis=0))

    def _distinct_weights(self) -> Array:
        """The rows' weights, with 0 for copies, whose agreement would deny that there is noise."""
        return without_copies(self.basis.centres, self.targets, self.row_weights)

    def variances(
        self, sample: Sample, errors: HeldOutErrors | None, resources: Resources
    ) -> Array:
        """The variance of each target of each transformed row, noise included.

        s² is the most likely one, or else that which matches the `errors`.
        """
        count = self.targets.shape[1]
        mixes = np.broadcast_to(self.mix, (count, self.mix.shape[-1]))
        ridges = np.broadcast_to(self.ridge, count)
        variances = np.empty((len(sample), count))
        for columns in alike_columns(np.vstack([mixes.T, ridges, np.isnan(self.targets)])):
            first = columns[0]
            posterior = self._posterior
            if posterior is None:
                posterior = self._factorised(
                    columns, mixes[first], ridges[first], errors, resources
                )
            if len(columns) == count:  # several would be too large to keep
                self._posterior = posterior
            variances[:, columns] = posterior.variances(sample, resources)
        return refuse_overflow(variances)

    def _factorised(
        self,
        columns: Array,
        mix: Array,
        ridge: float,
        errors: HeldOutErrors | None,
        resources: Resources,
    ) -> _Posterior:
        n_rows = len(self.targets)
        needed = NewtonSystem.bytes_for(n_rows) + 8 * n_rows**2
        resources.memory.require(needed, "return_std", "use predict_interval")
        geometry = Geometry(self.basis, mix)
        kernel = geometry.between(geometry.centres, geometry.centres, resources)
        weights = self._distinct_weights()
        known = np.flatnonzero(~np.isnan(self.targets[:, columns[0]]) & (weights > 0))
        weights = weights[known]
        system = NewtonSystem(StoredMatrix(kernel, resources), known, ridge / weights)
        if errors is None:
            targets = self.targets[np.ix_(known, columns)]
            squares = (system.whiten(targets - targets[0]) ** 2).sum(axis=0)
            amplitudes = squares / max(len(known) - 1, 1)
        else:
            expected = system.spans + system.curvature
            if errors.groups is not None:
                for rows in alike_columns(errors.groups[None, known]):
                    expected[rows] = system.held_out_variances(rows)
            amplitudes = errors.squares[columns] * reciprocal(
                np.average(expected, weights=weights, keepdims=True)
            )
        return _Posterior(geometry, system, amplitudes, ridge / weights.mean())

    def variance_shares(self, resources: Resources) -> Array:
        """The share of each view and then of the noise, by REML, as (n_views + 1, n_targets)."""
        if self._shares is not None:
            return self._shares
        weights = self._distinct_weights()
        rows = np.flatnonzero(~self.seen & (weights > 0))
        mixes, owners = _components(self.view_mixes)
        needed = 8 * (len(mixes) + 5) * len(rows) ** 2
        resources.memory.require(needed, "variance_components_", "fit on fewer rows")
        centres = self.geometry.centres[rows]
        are_ours = np.array([base.automatic for base in self.basis.kernels.base_kernels])
        kernels = []
        nuggets = {}
        for component, mix in enumerate(mixes):
            kernel = doubly_centred(Geometry(self.basis, mix).between(centres, centres, resources))
            kernels.append(kernel)
            # A kernel that the user named is their model of the effect, but ours are not.
            if are_ours[self.basis.kernels.bases_of(mix > 0)].any():
                with resources.threaded_blas(len(rows)):
                    nuggets[component] = nugget(kernel)

        noise = weights[rows].mean() / weights[rows]
        by_target = []
        for target in self.targets[rows].T:
            known = np.flatnonzero(~np.isnan(target))
            own = kernels
            if 0 < len(known) < len(target):
                own = [doubly_centred(kernel[np.ix_(known, known)]) for kernel in kernels]
            by_target.append(variance_shares(own, nuggets, noise[known], target[known], resources))
        shares = np.column_stack(by_target)
        self._shares = np.vstack([owners @ shares[:-1], shares[-1]])
        return self._shares


def _view_mixes(shares: Array, mix: Array) -> Array:
    """Each view's part of the mix, given its share in each kernel that may count for it.

    A view that is left with nothing, as a weak one often is, gets its first kernel.
    """
    mixes = shares * mix
    for own, is_whole in zip(mixes, shares == 1, strict=True):
        if is_whole.any() and not own[is_whole].any():
            own[is_whole.argmax()] = max(own.sum(), mix.mean())
    return mixes


def _components(view_mixes: Array) -> tuple[Array, Array]:
    """The mix of each variance component, and the views' parts in it, as (n_views, n_components).

    A product across views is a component of its own, which its views share evenly. Within each of
    theirs, it would go to whichever chance favoured.
    """
    is_in_view = view_mixes > 0
    used = np.flatnonzero(is_in_view.any(axis=0))
    members, components = np.unique(is_in_view[:, used], axis=1, return_inverse=True)
    mixes = np.zeros((members.shape[1], view_mixes.shape[1]))
    mixes[components, used] = view_mixes[:, used].sum(axis=0)
    return mixes, members / members.sum(axis=0)

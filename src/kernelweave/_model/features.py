"""Nyström features: a row's coordinates in the span of the landmarks."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack

from kernelweave._arrays import Array, spans
from kernelweave._data.sample import Sample
from kernelweave._gram.gram import Gram
from kernelweave._gram.tiling import rows_at_once
from kernelweave._model.basis import Basis
from kernelweave._runtime.devices import DeviceArray
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.nystrom import negligible, pivoted_factor


@dataclass
class Features:
    """The map φ_v(x) = K_v(x, landmarks) @ whiteners[v], for each combined kernel K_v in `mixes`.

    A whitener W has W'K_v(landmarks, landmarks) W = I, so the weights w of the features are the
    coefficients W w of the landmarks. `single` says that float32 is precise enough.
    """

    basis: Basis
    mixes: Array
    whiteners: list[Array]
    single: bool

    @classmethod
    def of(cls, landmarks: Gram, mixes: Array, intercept: bool, every_kernel: bool = False) -> Self:
        """The features on all rows of a Gram, by default with only the kernels in use.

        `intercept` says that the model has one, so that its coefficients can sum to zero.
        """
        used = (mixes.sum(axis=0) > 0) | every_kernel
        landmarks.rows(used)
        cancels = intercept and len(landmarks) > 1
        basis, kept = Basis.of(landmarks, np.arange(len(landmarks)), used, cancels=cancels)
        features = cls(basis, mixes[:, kept], [], single=landmarks.dtype == np.float32)
        return features.whitened(landmarks.sample, cancels, landmarks.resources)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.single else np.float64)

    @property
    def n_landmarks(self) -> int:
        return len(self.basis.centres)

    @property
    def centred(self) -> bool:
        return self.basis.kernels.centred

    def in_float64(self) -> Self:
        return replace(self, single=False)

    def whitened(self, landmarks: Sample, intercept: bool, resources: Resources) -> Self:
        """The features with whiteners for their mixes. Landmarks that others explain get no weight.

        Centring a new row costs a kernel value against each of a thousand rows, but cancels if
        the coefficients sum to zero. They do at the exact optimum of a model with an intercept,
        so there the span is that of the landmarks' differences from the first.
        """
        by_differences = intercept and self.centred and self.basis.reference is None
        whiteners = []
        for values in self.kernel_values(landmarks, np.dtype(np.float64), resources):
            least = negligible(self.dtype) * np.abs(values.diagonal()).mean()
            if by_differences:
                values -= values[0].copy()
                values -= values[:, :1].copy()
            kept, factor = pivoted_factor(values, least)
            whitener = np.zeros((len(values), len(kept)))
            if len(kept):
                inverse, _ = lapack.dtrtri(factor, lower=True)
                whitener[kept] = inverse.T
                del inverse  # the next mix needs its memory
            if by_differences:
                whitener[0] = -whitener.sum(axis=0)
            whiteners.append(whitener)
        return replace(self, whiteners=whiteners)

    def prepare(self, resources: Resources) -> None:
        """Scale the landmarks once, before several threads need them."""
        self.basis.prepare(self.dtype, resources)

    def fill(self, out: DeviceArray, sample: Sample, dtype: np.dtype, resources: Resources) -> None:
        """Write K_v(sample, landmarks) into out[v], on the device."""
        basis = self.basis
        prepared = basis.prepare(dtype, resources)
        with np.errstate(all="ignore"):
            for part in spans(len(sample), rows_at_once(sample, resources)):
                rows = basis.embed(sample.take(part), dtype, resources)
                for columns, centres in basis.blocks(prepared, dtype, self.n_landmarks, resources):
                    for tile in spans(len(rows), resources.device.block_rows(len(centres))):
                        for v, mix in enumerate(self.mixes):
                            values = basis.kernels.combined(rows[tile], centres, mix)
                            out[v][part][tile, columns] = values
                    resources.check()

    def present(self, sample: Sample) -> Array:
        """A mask, (n_rows, n_mixes), of the rows that have any of the views in a mix."""
        kernels = self.basis.kernels
        tables = np.array([kernels.sources[part[0]] for part in kernels.parts])
        return np.array([sample.present[tables[mix != 0]].any(axis=0) for mix in self.mixes]).T

    def kernel_values(self, sample: Sample, dtype: np.dtype, resources: Resources) -> Array:
        """K_v(sample, landmarks) on the host, as (n_mixes, n_rows, n_landmarks), for a few rows."""
        shape = (len(self.mixes), len(sample), self.n_landmarks)
        out = resources.device.empty(shape, dtype, "The landmarks' kernel")
        self.basis.prepare(dtype, resources)
        resources.map(
            lambda rows: self.fill(out[:, rows], sample.take(rows), dtype, resources),
            spans(len(sample), 512),
        )
        return resources.device.get(out)

    def transform(self, sample: Sample, resources: Resources) -> list[Array]:
        """The features of a few thousand rows, for each mix."""
        values = self.kernel_values(sample, self.dtype, resources)
        with resources.threaded_blas(self.n_landmarks):
            pairs = zip(values, self.whiteners, strict=True)
            return [part @ whitener.astype(part.dtype) for part, whitener in pairs]

    def onto(self, sample: Sample, resources: Resources) -> Array:
        """The matrix from a row's kernel values against the landmarks to those against these rows.

        The latter are approximate, and are for the first mix.
        """
        out = resources.memory.empty((self.n_landmarks, len(sample)), float, "The low-rank kernel")
        for row in out:  # else the first columns would touch every page, with Ctrl-C unheard
            row[:] = 0
        for rows in spans(len(sample), 1000):
            out[:, rows] = self.whiteners[0] @ self.transform(sample.take(rows), resources)[0].T
        return out

"""A kernel whose values the user has computed, and which are looked up by sample ID."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg

from kernelweave._arrays import Array, Table, spans
from kernelweave._checks import check_number, listing, warn
from kernelweave._data.converters.sample_ids import as_ids
from kernelweave._data.labelled_matrix import LabelledMatrix, check_frame
from kernelweave._kernels.kernel import Kernel
from kernelweave._kernels.measures import Measure
from kernelweave._kernels.operand import Operand

_ROUNDING = 1e-5  # of the diagonal; a negative eigenvalue up to that size harms no solver
_NOTABLE_REPAIR = 0.01  # of the trace
_CHECKED_SAMPLES = 3000
_ROWS_AT_ONCE = 256
# How far a later matrix may be from the first on the training samples, in standard deviations.
_NOTABLE_CHANGE = 0.01
_MOST_CHANGE = 0.5


class Similarity(Kernel):
    """A matrix of similarities or distances between samples, such as kinship or UniFrac.

    Its view is one column of sample IDs, so it stands beside any other views. The matrix may hold
    more samples than X, in any order, and a fit reads only the values among its training rows. If
    those have negative eigenvalues, they are set to zero. A row whose ID is NaN lacks the view.

    For samples that the matrix lacks, call ``set_params(kernels__VIEW__matrix=larger)`` on the
    fitted model. The larger matrix must hold the training samples too.

    Parameters
    ----------
    matrix : DataFrame of shape (n_samples, n_samples)
        The values, with the sample IDs as its index and as its columns. Slight asymmetry is
        averaged out, and one triangle is enough.
    distances : bool, default=False
        Whether the values are distances, as in `from_distances`.
    gamma : float or None, default=None
        For distances, as in `from_distances`.

    Examples
    --------
    >>> import pandas as pd
    >>> from kernelweave.kernels import Similarity
    >>> ids = ["dam", "calf"]
    >>> kinship = pd.DataFrame([[1, 0.5], [0.5, 1]], index=ids, columns=ids)
    >>> Similarity(kinship)(["calf"], ["dam", "calf"])
    array([[0.5, 1. ]])
    """

    _name = "similarity"

    def __init__(self, matrix: Any, distances: bool = False, gamma: float | None = None) -> None:
        self.matrix = matrix
        self.distances = distances
        self.gamma = gamma

    @classmethod
    def from_distances(cls, matrix: Any, gamma: float | None = None) -> Self:
        """Make the kernel exp(−gamma d) of a matrix of distances d.

        Parameters
        ----------
        matrix : DataFrame of shape (n_samples, n_samples)
            The distances, with the sample IDs as its index and as its columns. Give squared ones
            for a Gaussian kernel.
        gamma : float or None, default=None
            A positive number; the larger it is, the narrower the kernel. None is 1 / the mean
            distance over pairs of training rows.

        Returns
        -------
        kernel : Similarity
            Its `matrix` stays one of distances, also when a larger one takes its place.
        """
        return cls(matrix, distances=True, gamma=gamma)

    def __repr__(self) -> str:
        maker = "Similarity.from_distances" if self.distances else "Similarity"
        gamma = "" if self.gamma is None else f", gamma={self.gamma!r}"
        return f"{maker}(matrix{gamma})"

    def __sklearn_clone__(self) -> Self:
        return copy(self)  # every fold would otherwise copy the matrix

    def _check(self) -> None:
        check_frame(self.matrix)
        if self.gamma is None:
            return
        check_number("gamma", self.gamma, above=0)
        if not self.distances:
            raise ValueError(
                "gamma is for distances. Use Similarity.from_distances(matrix, gamma)."
            )

    def _between(self, X: Any, Z: Any) -> Array:
        left, right = (as_ids(np.ravel(ids)).to_numpy() for ids in (X, Z))
        return self._on_cells(right, np.ones(len(right)), "")._between(left, right)

    def _on_cells(self, cells: Array, weights: Array, view: str) -> "FittedSimilarity":
        if cells.ndim > 1:
            raise ValueError(
                f"View {view!r} has {cells.shape[1]} columns, but that of a Similarity is one "
                "column of sample IDs. Give other views their own kernels, in a dict."
            )
        return FittedSimilarity.learn(self, cells, weights, view)


@dataclass(eq=False, repr=False)
class FittedSimilarity(Kernel):
    """A user's `matrix`, with what was learned from its values among the `training` IDs.

    `gamma` is None unless it holds distances. `probes` are some of those values, by which a later
    matrix is known to be the same. With K the similarities to the training samples and
    F = K `repair`, the kernel gains F F', which cancels its negative eigenvalues among them.
    """

    _name = "similarity"

    view: str
    matrix: pd.DataFrame
    gamma: float | None
    training: list[str] = field(default_factory=list)
    probes: Array = field(default_factory=lambda: np.zeros(0))
    repair: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def learn(cls, given: Similarity, ids: Array, weights: Array, view: str) -> Self:
        """From the IDs of the training rows, which may repeat."""
        kernel = cls(view, given.matrix, gamma=1.0 if given.distances else None)
        matrix = kernel._read
        shares = np.bincount(kernel._positions(ids), weights) / weights.sum()
        rows = np.flatnonzero(shares)
        kernel.training = matrix.ids[rows].tolist()
        kernel.probes = _probes(matrix, rows)
        if given.distances:
            kernel.gamma = float(given.gamma or 1 / (_mean(matrix, rows, shares[rows]) or 1))
        kernel.repair = kernel._repair_among(rows)
        return kernel

    def with_matrix(self, matrix: pd.DataFrame) -> Self:
        """The same kernel on more samples. The matrix is checked once it is needed."""
        return replace(self, matrix=matrix)

    @property
    def _phrase(self) -> str:
        kind = "supplied similarity" if self.gamma is None else "exponential supplied-distance"
        return f"{kind} (negative eigenvalues set to zero)" if self.repair.size else kind

    @property
    def _measure(self) -> Measure:  # type: ignore[override]
        return _Entries(self)

    @cached_property
    def _read(self) -> LabelledMatrix:
        name = f"The matrix of view {self.view!r}" if self.view else "The matrix"
        matrix = LabelledMatrix.of(self.matrix, self.gamma is not None, name)
        if self.training:
            self._check_is_same(matrix)
        return matrix

    def _check_is_same(self, matrix: LabelledMatrix) -> None:
        training = pd.Index(self.training, dtype=object)
        rows = matrix.find(training)
        if (rows < 0).any():
            raise ValueError(
                f"{matrix.name} lacks the training samples {listing(training[rows < 0])}. New "
                "samples are compared with those, so it must hold both."
            )
        change = np.sqrt(np.mean((_probes(matrix, rows) - self.probes) ** 2))
        spread = max(self.probes.std(), 1e-4 * np.abs(self.probes).max())
        fault = f"{matrix.name} has other values among the training samples than it had at fit"
        if change > _MOST_CHANGE * spread:
            raise ValueError(f"{fault}. Compute it in the same way, or fit the model again.")
        if change > _NOTABLE_CHANGE * spread:
            warn(f"{fault}, by {change / spread:.0%} of their spread. It is best to fit again.")

    def _positions(self, ids: Array) -> Array:
        positions = self._read.find(ids)
        if (positions < 0).any():
            view = self.view or "VIEW"
            raise ValueError(
                f"{self._read.name} lacks the sample IDs {listing(pd.unique(ids[positions < 0]))}; "
                f"its own are like {listing(self._read.ids[:2])}. Give a matrix that has them as "
                f"well as the training samples, with set_params(kernels__{view}__matrix=larger) or "
                f"--view {view}=FILE. To count the view as missing, make the ID NaN, or use "
                "--allow-absent-columns."
            )
        return positions

    def _similarities(self, values: Array) -> Array:
        values = values.astype(np.float64, copy=False)
        return values if self.gamma is None else np.exp(-self.gamma * values)

    def _block(self, rows: Array, columns: Array) -> Array:
        return self._similarities(self._read.at(rows[:, None], columns))

    def _repair_among(self, rows: Array) -> Array:
        """U / √−λ, for the negative eigenvalues λ among these samples and their vectors U."""
        some = rows[:: len(rows) // _CHECKED_SAMPLES + 1]
        block = self._block(some, some)
        size = np.abs(block.diagonal()).mean()
        block[np.diag_indices(len(some))] += _ROUNDING * size
        if not linalg.lapack.dpotrf(block.T, overwrite_a=True, clean=False)[1]:
            return np.zeros((len(rows), 0))
        values, vectors = linalg.eigh(self._block(rows, rows), overwrite_a=True, driver="evd")
        is_negative = values < -_ROUNDING * size
        if -values[is_negative].sum() > _NOTABLE_REPAIR * size * len(rows):
            warn(
                f"{self._read.name} is indefinite: as a kernel, it has negative eigenvalues. They "
                "are set to zero."
            )
        return vectors[:, is_negative] / np.sqrt(-values[is_negative])

    @cached_property
    def training_rows(self) -> Array:
        """The positions of the training samples in the matrix."""
        return self._read.find(np.array(self.training, object))

    @cached_property
    def _all_corrections(self) -> Array:
        """F for every sample of the matrix, with NaN for one that has a gap."""
        values = self._read.values
        parts = spans(len(values), _ROWS_AT_ONCE)
        return np.vstack(
            [self._similarities(values[part, self.training_rows]) @ self.repair for part in parts]
        )

    def _corrections(self, rows: Array) -> Array:
        corrections = self._all_corrections[rows]
        if np.isnan(corrections[:, 0]).any():
            self._block(rows, self.training_rows)  # which names the gap
        return corrections

    def _between(self, X: Array, Z: Array) -> Array:
        rows = self._positions(X)
        columns = self._positions(Z)
        values = self._block(rows, columns)
        if self.repair.size:
            values += self._corrections(rows) @ self._corrections(columns).T
        return values

    def _with_itself(self, ids: Array) -> Array:
        rows = self._positions(ids)
        values = self._similarities(self._read.at(rows, rows))
        if self.repair.size:
            values += (self._corrections(rows) ** 2).sum(axis=1)
        return values


@dataclass(frozen=True)
class _Entries(Measure):
    """The values of a similarity, between rows that are sample IDs."""

    kernel: FittedSimilarity

    def pairs(self, left: Operand, right: Operand) -> Array:
        return self.kernel._between(left.table, right.table).astype(left.diag.dtype, copy=False)

    def diag(self, values: Table) -> Array:
        return self.kernel._with_itself(values)


def _probes(matrix: LabelledMatrix, rows: Array) -> Array:
    """The value of each of these samples with itself, and with the next."""
    return np.concatenate([matrix.at(rows, rows), matrix.at(rows, np.roll(rows, 1))], dtype=float)


def _mean(matrix: LabelledMatrix, rows: Array, shares: Array) -> float:
    """The mean over all pairs of these samples, whose `shares` sum to 1."""
    parts = spans(len(rows), _ROWS_AT_ONCE)
    return float(sum(shares[part] @ matrix.at(rows[part, None], rows) @ shares for part in parts))

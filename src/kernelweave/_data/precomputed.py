"""Precomputed kernels: their shapes, and whether they are kernels at all."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from kernelweave._arrays import Array, Index, all_finite, spans
from kernelweave._checks import listing, warn
from kernelweave._data.columns import goes_by_name, named_positions, resolve_views
from kernelweave._data.division import Training
from kernelweave._data.frames import as_pandas, column_names
from kernelweave._data.join import Aligned
from kernelweave._data.layout import Layout, refuse_empty_rows
from kernelweave._data.sample import Lookup, Sample, ViewTable, as_table
from kernelweave._data.settled import settled_of
from kernelweave._runtime import compiled
from kernelweave._runtime.resources import Resources

_SAMPLED_ROWS = 64
_STACKING = " Stack kernels on the last axis: np.stack(kernels, axis=-1)."


@dataclass
class KernelLayout(Layout):
    """Here `columns` holds each view's positions along the last axis, and `width` is n_train."""

    n_kernels: int
    # Training rows that lack each kernel, as (n_kernels, n_train); None if there are none.
    absent: Array | None = None

    @classmethod
    def learn_kernels(cls, X: Any, views: Any, resources: Resources) -> tuple[Self, Sample]:
        X = as_pandas(X)
        stack = _as_stack(X)
        n_rows, width, n_kernels = stack.shape
        if n_rows != width:
            remedy = _STACKING if width == n_kernels else ""
            raise ValueError(
                "Precomputed kernels must be square at fit, shaped (n, n) or (n, n, n_kernels), "
                f"but X is {np.shape(X)}.{remedy}"
            )
        alone: dict[str, Index] = {f"kernel{k}": slice(k, k + 1) for k in range(n_kernels)}
        columns = alone if views is None else resolve_views(views, n_kernels)
        absent = np.isnan(np.einsum("iik->ki", stack))
        layout = cls(
            list(columns), list(columns.values()), width, column_names(X), False, n_kernels
        )
        layout.files = list(settled_of(X).files)
        if isinstance(X, pd.DataFrame):
            _check_same_order(X)
            layout.textual = all(isinstance(name, str) for name in X.columns)
        if absent.any():
            layout.absent = absent
            stack, present = layout._without_gaps(stack)
        else:
            present = ~absent
        layout._check_training_kernels(stack, resources)
        return layout, layout._sample(stack, present, training=True)

    def sources(self) -> list[tuple[int, int]]:
        """The view and the position in X of each table in a sample."""
        positions = np.arange(self.n_kernels)
        return [(view, int(k)) for view, part in enumerate(self.columns) for k in positions[part]]

    def table_views(self) -> Array:
        return np.array([view for view, _ in self.sources()])

    def table_widths(self) -> list[int]:
        return [self.width] * len(self.sources())

    def in_training_order(self, X: Any) -> Any:
        """Named columns are matched to the training rows by ID."""
        X = as_pandas(X)
        names = column_names(X)
        if self.column_names is None or not goes_by_name(names, self.column_names):
            return X
        columns = named_positions(self.names[0], self.column_names, pd.Index(names))
        return getattr(X, "iloc", X)[:, columns]

    def read(
        self, X: Any, reader: str, only: int | None = None, allow_absent: bool = False
    ) -> Sample:
        stack = _as_stack(self.in_training_order(X))
        if stack.shape[1:] != (self.width, self.n_kernels):
            expected = f"{self.width}" + (f", {self.n_kernels}" if self.n_kernels > 1 else "")
            raise ValueError(
                f"X has {stack.shape[1]} features, but {reader} is expecting {self.width} features "
                f"as input: precomputed kernels need the shape (n_rows, {expected}), with a "
                f"column for each training row, and X is {np.shape(X)}."
            )
        if all_finite(stack):
            return self._sample(stack, np.ones((self.n_kernels, len(stack)), bool))
        return self._sample(*self._without_gaps(stack))

    def _sample(self, stack: Array, present: Array, training: bool = False) -> Sample:
        positions = [k for _, k in self.sources()]
        rows = np.arange(len(stack))
        tables: list[ViewTable] = [
            Lookup(rows, stack[:, :, k], training, (stack, k)) for k in positions
        ]
        return Sample(tables, present[positions])

    def _name(self, kernel: int) -> str:
        view = self._view_names.get(kernel)
        return f"Precomputed kernel {kernel}" + (f" ({view!r})" if view else "")

    @cached_property
    def _view_names(self) -> dict[int, str]:
        return {kernel: self.names[view] for view, kernel in self.sources()}

    def _without_gaps(self, stack: Array) -> tuple[Array, Array]:
        """Zeros in place of the NaN rows and columns of samples that lack a kernel."""
        present = ~np.asarray(np.isnan(stack).all(axis=1)).T
        gaps = ~present.T[:, None, :] | (False if self.absent is None else self.absent.T)
        stack = np.where(gaps, 0, stack)
        for kernel in np.flatnonzero(~np.isfinite(stack).all(axis=(0, 1))).tolist():
            self._refuse_not_finite(kernel)
        refuse_empty_rows(present, None)
        return stack, present

    def _refuse_not_finite(self, kernel: int) -> None:
        raise ValueError(
            f"{self._name(kernel)} holds NaN or infinity. Only the whole row and column of a "
            "sample that lacks the kernel may be NaN."
        )

    def _check_training_kernels(self, stack: Array, resources: Resources) -> None:
        by_row, by_column = _products_with_random_vector(stack, resources)
        for kernel in np.flatnonzero(~np.isfinite(by_row + by_column).all(axis=0)).tolist():
            self._refuse_not_finite(kernel)
        step = -(-len(stack) // _SAMPLED_ROWS)
        blocks = stack[::step, ::step].transpose(2, 0, 1).astype(np.float64, order="C")
        sizes = np.maximum(blocks.max(axis=(1, 2)), -blocks.min(axis=(1, 2)))
        remedy = _STACKING if stack.shape[2] == len(stack) else ""
        allowed = 1e-4 * sizes * np.sqrt(len(stack)) + 1e-5 * np.abs(by_row).max(axis=0)
        for kernel in np.flatnonzero(np.abs(by_row - by_column).max(axis=0) > allowed).tolist():
            raise ValueError(
                f"{self._name(kernel)} is not symmetric. Its rows and columns must list the same "
                f"samples in the same order; if they do, use (K + K.T) / 2.{remedy}"
            )
        for kernel in np.flatnonzero(sizes).tolist():
            check_definite(blocks[kernel], self._name(kernel))


def learn_layout(
    X: Any, views: Any, precomputed: bool, resources: Resources, training: Training | None = None
) -> tuple[Layout, Sample]:
    """The layout of training data, and that data cut into its views."""
    if precomputed:
        return KernelLayout.learn_kernels(X, views, resources)
    return Layout.learn(X, views, training)


def check_definite(block: Array, name: str) -> None:
    """Refuse distances and warn of an indefinite kernel, from a square block on its diagonal."""
    size = np.abs(block).max()
    if size == 0:
        return
    if np.abs(block.diagonal()).max() < 1e-6 * size:
        raise ValueError(
            f"{name} has zeros on its diagonal, so it looks like distances. "
            "Turn it into similarities, for example with exp(-D**2 / mean(D**2))."
        )
    if lapack.dpotrf(block + 1e-3 * size * np.eye(len(block)), overwrite_a=True, clean=False)[1]:
        warn(
            f"{name} is indefinite (it has negative eigenvalues), so the fit may not be the "
            "optimum. Clip its eigenvalues at zero, or add to its diagonal."
        )


def _products_with_random_vector(stack: Array, resources: Resources) -> tuple[Array, Array]:
    """Kv and K'v for one random v. They agree only if K is symmetric, and one pass gives both."""
    n_rows = len(stack)
    vector = (np.arange(1, n_rows + 1) ** 2 * 0.6180339887 % 2 - 1).astype(stack.dtype)

    def multiply(part: slice) -> tuple[Array, Array]:
        if stack.shape[2] == 1:
            sides = compiled.tiles.multiply_both_sides(stack[part, :, 0], vector[part], vector)
            return sides[0][:, None], sides[1][:, None]
        with np.errstate(all="ignore"):
            return vector @ stack[part], np.tensordot(vector[part], stack[part], 1)

    parts = spans(n_rows, (1 << 20) // stack[0].size)
    by_row = []
    by_column = np.zeros(stack.shape[1:], stack.dtype)
    for batch in spans(len(parts), 4 * resources.n_threads):
        for rows, columns in resources.map(multiply, parts[batch]):
            by_row.append(rows)
            with np.errstate(all="ignore"):
                by_column += columns
    return np.concatenate(by_row), by_column


def _as_stack(X: Any) -> Array:
    if isinstance(X, Aligned | Mapping) or sparse.issparse(X):
        raise ValueError(
            "Precomputed kernels must be one dense array, not sparse matrices or a dict. "
            "Use np.stack(kernels, axis=-1), and name them with views."
        )
    shapes = {np.shape(part) for part in X} if isinstance(X, list | tuple) else set()
    if len(shapes) > 1:
        raise ValueError(f"The precomputed kernels differ in shape: {listing(sorted(shapes))}.")
    stack = np.asarray(X)
    if stack.ndim != 3:
        stack = as_table(stack, "X")[:, :, None]
    if stack.dtype.kind not in "fiubO" or not stack.size:
        raise ValueError("Precomputed kernels must be a non-empty array of real numbers.")
    return stack if stack.dtype in (np.float32, np.float64) else stack.astype(np.float64)


def _check_same_order(X: pd.DataFrame) -> None:
    if set(X.columns) == set(X.index) and not X.columns.equals(X.index):
        raise ValueError(
            "The precomputed kernel lists its rows and its columns in different orders. "
            "Use K[K.index]."
        )

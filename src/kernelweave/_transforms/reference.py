"""The reference: views that are already known, such as the site, the subject or the clinical sheet.

It becomes the design of a linear model, so that batches, covariates and pairs are all taken out
of other columns in one way, by least squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, stats

from kernelweave._arrays import Array, Sparse, Table, dense, reciprocal
from kernelweave._checks import listing, warn
from kernelweave._data.converters.base import CATEGORY, DATE, NUMBER, OBJECT, SAMPLE_ID, TEXT
from kernelweave._data.frames import as_pandas
from kernelweave._data.layout import Layout
from kernelweave._data.leaks.names import names_any_id, names_subject, own_name
from kernelweave._data.records import Records
from kernelweave._data.sample import Lookup, Sample, ViewTable
from kernelweave._data.settled import setting_apart
from kernelweave._transforms.encoders import Encoding
from kernelweave._transforms.training_view import as_float, column_moments

_WIDEST = 1000  # columns of a view; of a wider one, those that vary most
_ROWS_PER_COLUMN = 10  # below this, a number gets neither levels nor a curve
_FEW_ALONE = 0.05  # the share of the rows that may be alone in their level of a code
_MOST_SPENT = 0.5  # the share of the degrees of freedom that numbers may take
_ROUNDING = 1e-9


def reference_names(reference: Any) -> list[Any]:
    """What the user's `reference` names: nothing, one view or a list."""
    if reference is None:
        return []
    return list(reference) if isinstance(reference, list | tuple) else [reference]


def with_reference_apart(X: Any, views: object, reference: Any) -> Any:
    """The user's X. Without `views`, a column that the `reference` names is a view of its own."""
    named = reference_names(reference)
    return setting_apart(as_pandas(X), named) if views is None and named else X


def reference_views(reference: Any, names: Sequence[str]) -> list[int]:
    """The positions of the views that the user's `reference` names."""
    named = reference_names(reference)
    if not all(isinstance(name, str) and name in names for name in named):
        raise ValueError(
            f"reference is {reference!r}, but must be one of several views, or a list of them. "
            f"The views are {listing(names, 20)}. A column needs a view of its own to be one."
        )
    positions = [position for position, name in enumerate(names) if name in named]
    if positions and len(positions) == len(names):
        raise ValueError(
            f"reference is {reference!r}, but must be one of several views, and leave another. "
            "Give its columns a view of their own."
        )
    return positions


@dataclass(frozen=True)
class Reference:
    """What is known of some rows: `factors`, each a code for every row, and columns of `numbers`.

    With neither, it takes out no more than the mean.
    """

    factors: tuple[Array, ...]
    numbers: Array

    @classmethod
    def of(cls, layout: Layout, sample: Sample, views: Sequence[int]) -> Self:
        """The reference that these views make, from a sample that no transform has seen."""
        factors: list[Array] = []
        blocks = [np.zeros((len(sample), 0))]
        for view in views:
            if {SAMPLE_ID, OBJECT}.intersection(layout.view_kinds(view) or ()):
                raise ValueError(
                    f"The reference {layout.names[view]!r} has no numbers or categories to take "
                    "out. Of a matrix, give the leading principal components as a table."
                )
            names = layout.feature_names(view)
            own_factors, own_numbers = factors_and_numbers(sample.tables[view], names)
            factors += own_factors
            blocks.append(own_numbers)
        reference = cls(tuple(factors), _as_covariates(np.hstack(blocks)))
        if reference.basis.shape[1] < reference._covariates.shape[1]:
            warn(
                f"The reference {listing([layout.names[view] for view in views])} has too many "
                f"columns for {len(sample):,} rows, so only its {reference.basis.shape[1]:,} "
                "leading components are accounted for."
            )
        return reference

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Array) -> Self:
        return type(self)(tuple(codes[rows] for codes in self.factors), self.numbers[rows])

    def with_factor(self, codes: Array) -> Self:
        return replace(self, factors=(*self.factors, codes))

    def with_numbers(self, numbers: Array) -> Self:
        return replace(self, numbers=np.hstack([self.numbers, numbers]))

    @cached_property
    def _by_size(self) -> list[Array]:
        """The factors, coded from 0, with that of the most levels first."""
        recoded = [pd.factorize(codes)[0] for codes in self.factors]
        return sorted(recoded, key=np.max, reverse=True) or [np.zeros(len(self), int)]

    @property
    def blocks(self) -> Array:
        """Each row's level in the factor that has the most. Those may be thousands of subjects."""
        return self._by_size[0]

    @cached_property
    def _block_basis(self) -> Sparse:
        return _flags(self.blocks) @ sparse.diags_array(np.bincount(self.blocks) ** -0.5)

    @cached_property
    def _covariates(self) -> Array:
        """An orthonormal basis of all that varies within the blocks, the leading part first."""
        columns = np.hstack([self.numbers, *(dense(_flags(codes)) for codes in self._by_size[1:])])
        columns = columns - columns.mean(axis=0)
        columns *= reciprocal(np.linalg.norm(columns, axis=0))
        columns -= self._block_basis @ (self._block_basis.T @ columns)
        vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
        return vectors[:, sizes > _ROUNDING**0.5]

    @cached_property
    def basis(self) -> Array:
        """As much of that as leaves the rows something to say."""
        return self._covariates[:, : int(_MOST_SPENT * (len(self) - self.blocks.max() - 1))]

    @cached_property
    def design(self) -> Sparse:
        """The design matrix, with orthonormal columns: the blocks, and then the `basis`."""
        return sparse.hstack([self._block_basis, sparse.csr_array(self.basis)], format="csr")

    @cached_property
    def freedom(self) -> Array:
        """Each row's part in the degrees of freedom that are left, which is 1 less its leverage."""
        return (1 - self.design.power(2).sum(axis=1)).clip(min=0)

    def residuals(self, values: Array) -> Array:
        """What is left unexplained of each column, with exact zeros if that is only rounding."""
        values = values - values.mean(axis=0, dtype=np.float64)
        left = values - self._block_basis @ (self._block_basis.T @ values)
        left -= self.basis @ (self.basis.T @ left)
        return left * ((left**2).sum(axis=0) > _ROUNDING * (values**2).sum(axis=0))


def factors_and_numbers(table: ViewTable, names: list[str]) -> tuple[list[Array], Array]:
    """A view's columns of categories as codes, and its other columns as numbers with NaN for gaps.

    Whole numbers and dates that recur, as the codes of sites, subjects and batches do, count as
    categories: to take a code for a quantity would leave its effect in.
    """
    if table is None or isinstance(table, Lookup):
        raise ValueError("A reference needs columns, and precomputed kernels have none.")
    if not isinstance(table, Records):
        kept = _most_varied(table)
        names = [names[position] for position in kept]
        frame = pd.DataFrame(dense(as_float(table[:, kept])))
        table = Records.of_values(frame, [NUMBER] * frame.shape[1])
    factors = []
    others = []
    for position, kind in enumerate(table.kinds):
        column = table.frame.iloc[:, position]
        if is_factor(column, kind, names[position], is_alone=len(names) == 1):
            factors.append(pd.factorize(column, use_na_sentinel=False)[0])
        else:
            others.append(position)
    if not others:
        return factors, np.zeros((len(table.frame), 0))
    rest = Records.of_values(table.frame.iloc[:, others], [table.kinds[k] for k in others])
    encoding = Encoding.learn(rest, np.ones(len(rest.frame)))
    numbers = encoding.transform(rest)
    return factors, dense(as_float(numbers[:, _most_varied(numbers)]))


def is_factor(column: pd.Series, kind: str, name: str, is_alone: bool) -> bool:
    """Whether a column holds categories. It `is_alone` if its view has no other."""
    if kind not in (NUMBER, DATE, TEXT):
        return kind == CATEGORY
    if kind == NUMBER and (column.dropna() % 1).any():
        return False
    counts = column.value_counts()
    # A column of many subjects' names is typed as text, and their numbers look like any others.
    if kind == TEXT or names_subject(own_name(name)) or names_any_id(own_name(name)):
        return bool(2 * (counts == 1).sum() < counts.sum())
    if is_alone:
        return bool((counts == 1).sum() <= _FEW_ALONE * len(column))
    return len(counts) * _ROWS_PER_COLUMN <= len(column)


def _most_varied(table: Table) -> Array:
    """The positions of the columns to keep."""
    if table.shape[1] <= _WIDEST:
        return np.arange(table.shape[1])
    _, variances = column_moments(table, np.ones(table.shape[0]), as_float)
    return np.argsort(-variances, kind="stable")[:_WIDEST]


def _as_covariates(numbers: Array) -> Array:
    """The numbers with their gaps filled and flagged, and a curve in each if the rows allow."""
    gaps = np.isnan(numbers)
    means = np.nansum(numbers, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    filled = np.where(gaps, means, numbers)
    columns = [filled, gaps[:, gaps.any(axis=0)]]
    if numbers.size and 4 * numbers.shape[1] * _ROWS_PER_COLUMN <= len(numbers):
        columns.append(curves(filled))
    return np.hstack(columns)


def curves(numbers: Array) -> Array:
    """A cubic in each column's ranks, which follows most smooth effects and no outlier."""
    ranks = stats.rankdata(numbers, axis=0) / len(numbers) - 0.5
    return np.hstack([ranks, ranks**2, ranks**3])


def _flags(codes: Array) -> Sparse:
    """A column for each level, with 1 in its rows."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))

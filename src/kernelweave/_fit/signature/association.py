"""Testing each feature's own association with the labels, given the reference.

These are the screening's two rank tests, on what the reference leaves of both sides. They are
checked against permuted labels: χ² is too hopeful for a rare class, for a column that is mostly
zeros, and for rows in groups.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from kernelweave._arrays import Array, Table, dense, reciprocal, spans
from kernelweave._data.sampling import permuted_rows
from kernelweave._fit.signature.dependence import Dependence, label_columns
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.reference import Reference, curves
from kernelweave._transforms.scaling import Quantile, Root
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE, log_tails
from kernelweave._transforms.training_view import TrainingView

_PERMUTATIONS = 100
_NUMBERS_AT_ONCE = 4 * 10**6
_CLEARLY_CURVED = 1.5  # times the statistic of a trend
_UNITS_PER_STRATUM = 10
_MOST_STRATA = 5  # in one block
_ROWS_PER_CURVE = 30
_ROUNDING = 1e-9


def associations(
    views: list[TrainingView], targets: Targets, dependence: Dependence, random: np.random.Generator
) -> pd.DataFrame:
    """A row for each feature: its "log_p", its "q_value", and whether its effect is "curved"."""
    test = None
    log_p_parts = []
    least_log_p = []
    curved_parts = []
    for view in views:
        rows = np.flatnonzero(view.weights)
        if test is None or not np.array_equal(test.rows, rows):
            test = _RankTest.of(rows, targets.take(rows), dependence.take(rows), random)
        # Ranks would make a sparse view dense, and square roots tame its tails well enough.
        is_dense = view.density >= 0.5
        for columns in spans(view.width, test.columns_at_once(view)):
            part = view.screened(np.arange(view.width)[columns])
            values = part.scaling(Quantile if is_dense else Root)(part.filled(part.table[rows]))
            tested = [values, (values - 0.5) ** 2] if is_dense else [values]
            statistics = np.stack(list(map(test.statistics, tested)), axis=1)
            log_p_parts.append(test.log_p(statistics))
            least_log_p.append(np.full(part.width, test.least_log_p))
            curved_parts.append(statistics[0, -1] > _CLEARLY_CURVED * statistics[0, 0])
    log_p = np.hstack(log_p_parts)
    q_values = _q_values(observed=log_p[0], permuted=log_p[1:])
    q_values = np.maximum(q_values, np.exp(np.concatenate(least_log_p)))
    is_curved = np.concatenate(curved_parts) & (q_values <= FALSE_DISCOVERY_RATE)
    return pd.DataFrame({"log_p": log_p[0], "q_value": q_values, "curved": is_curved})


@dataclass
class _RankTest:
    """The test of any column on some `rows`, under the true labels and then the permuted ones.

    `contrasts` is (n_labellings, n_label_columns, n_rows): orthonormal, and orthogonal to the
    reference. `shares` weigh the rows in a column's variance, so that each stratum counts as much
    as its labels vary: a site of one class says nothing, however much its columns vary. No p-value
    can be below one over the number of ways to arrange the labels, which gives `least_log_p`.
    """

    rows: Array
    reference: Reference
    contrasts: Array
    shares: Array
    least_log_p: float
    has_groups: bool

    @classmethod
    def of(
        cls, rows: Array, targets: Targets, dependence: Dependence, random: np.random.Generator
    ) -> Self:
        labels = stats.rankdata(label_columns(targets), axis=0) / len(rows)
        reference = dependence.reference
        expected = (labels - reference.residuals(labels)).round(9)
        if reference.basis.size and _ROWS_PER_CURVE * labels.shape[1] <= len(labels):
            # A class's share levels off at 0 and 1, and so do ranks. A line follows neither.
            reference = reference.with_numbers(curves(expected))
        strata = _strata(reference.blocks, expected, dependence.groups)

        # The residuals are what is permuted, as Freedman and Lane do.
        orders = [np.arange(len(rows))]
        for _ in range(_PERMUTATIONS):
            orders.append(_permuted_within(strata, targets.values, dependence.groups, random))
        by_row = reference.residuals(labels)[np.transpose(orders)]
        by_row = reference.residuals(by_row.reshape(len(rows), -1)).reshape(by_row.shape)
        labellings = by_row.swapaxes(0, 1)
        if dependence.groups is not None:  # what no permutation moves is no evidence
            labellings -= labellings.mean(axis=0)
        contrasts = _orthonormal(labellings)

        squares = (contrasts[0] ** 2).sum(axis=0)
        shares = np.bincount(strata, squares) * reciprocal(np.bincount(strata, reference.freedom))
        shares = np.where(shares > _ROUNDING * shares.max(), shares, 0)[strata]
        shares = shares / max(squares.sum(), 1)
        least_log_p = -_log_arrangements(strata, labels)
        return cls(rows, reference, contrasts, shares, least_log_p, dependence.groups is not None)

    def columns_at_once(self, view: TrainingView) -> int:
        is_sparse = sparse.issparse(view.table) and view.density < 0.5
        height = self.reference.design.shape[1] if is_sparse else len(self.rows)
        return _NUMBERS_AT_ONCE // max(height, self.contrasts[..., 0].size)

    @property
    def degrees(self) -> Array:
        """Each labelling's degrees of freedom."""
        return self.contrasts.any(axis=2).sum(axis=1)

    def statistics(self, values: Table) -> Array:
        """Each column's score statistic, as (n_labellings, n_columns)."""
        products = self.contrasts.reshape(-1, len(self.rows)) @ values
        squares = (products**2).reshape(*self.contrasts.shape[:2], -1).sum(axis=1)
        statistics = squares * reciprocal(self._variances(values))
        if self.has_groups:  # each column's design effect, as in genomic control
            others = (statistics.sum(axis=0) - statistics) / _PERMUTATIONS
            statistics *= self.degrees[:, None] * reciprocal(others)
        return statistics

    def _variances(self, values: Table) -> Array:
        """The weighted squares of the columns' residuals, multiplied out to keep them sparse."""
        design = self.reference.design
        weighted = design.T @ sparse.diags_array(self.shares)
        fitted = dense(design.T @ values)
        whole = self.shares @ (values * values)
        explained = fitted * (2 * dense(weighted @ values) - (weighted @ design) @ fitted)
        variances = whole - explained.sum(axis=0)
        return np.where(variances > _ROUNDING * whole, variances, 0)

    def log_p(self, statistics: Array) -> Array:
        """From the `statistics` of each test, as (n_labellings, n_tests, n_columns).

        Bartlett's correction gives χ² the tail of an F test, which matters with a dozen pairs.
        """
        freedom = max(self.reference.freedom[self.shares > 0].sum(), 1)
        degrees = self.degrees
        explained = np.minimum(statistics / freedom, 1 - _ROUNDING)
        factors = np.maximum(freedom - degrees / 2 - 1, 0)[:, None, None]
        return log_tails(-factors * np.log1p(-explained), degrees)


def _strata(blocks: Array, expected: Array, groups: Array | None) -> Array:
    """Codes of the rows that may exchange labels: those of one block that expect much the same.

    A group stays in one stratum, so those that span blocks share a block of their own.
    """
    rows = pd.DataFrame({"block": blocks, "expected": expected[:, expected.var(axis=0).argmax()]})
    least = float(_UNITS_PER_STRATUM)
    if groups is not None:
        by_group = rows.groupby(groups)
        spans_blocks = by_group["block"].transform("nunique") > 1
        rows["expected"] = by_group["expected"].transform("mean").round(9)
        rows.loc[spans_blocks, "block"] = -1
        least *= len(rows) / by_group.ngroups
    by_block = rows.groupby("block")["expected"]
    sizes = by_block.transform("size")
    n_bins = (sizes // least).clip(1, _MOST_STRATA)
    rows["bin"] = (by_block.rank(method="min") - 1) * n_bins // sizes
    return rows.groupby(["block", "bin"]).ngroup().to_numpy()


def _log_arrangements(strata: Array, labels: Array) -> float:
    _, n_alike = np.unique(np.column_stack([strata, labels]), axis=0, return_counts=True)
    return special.gammaln(np.bincount(strata) + 1).sum() - special.gammaln(n_alike + 1).sum()


def _permuted_within(
    strata: Array, values: Array, groups: Array | None, random: np.random.Generator
) -> Array:
    """For each row, the row of its stratum whose label it takes."""
    members = np.argsort(strata, kind="stable")
    order = np.empty_like(members)
    if groups is None:
        order[members] = np.lexsort((random.random(len(strata)), strata))
        return order
    for rows in np.split(members, np.bincount(strata).cumsum()[:-1]):
        order[rows] = rows[permuted_rows(values[rows], groups[rows], random)]
    return order


def _orthonormal(labellings: Array) -> Array:
    """For each (n_rows, n_columns), an orthonormal basis as rows, and zeros past its rank."""
    transposed = labellings.swapaxes(1, 2)
    squares, axes = np.linalg.eigh(transposed @ labellings)
    squares[squares <= _ROUNDING * np.maximum(squares[:, -1:], 1)] = 0
    return reciprocal(np.sqrt(squares))[..., None] * (axes.swapaxes(1, 2) @ transposed)


def _q_values(observed: Array, permuted: Array) -> Array:
    """From logs of p-values, the larger of Benjamini and Hochberg's q-value and Storey's.

    Storey's is the number of features that chance puts below a p-value, over those that lie there.
    """
    q_values = stats.false_discovery_control(np.exp(observed.clip(max=0)))
    order = np.argsort(observed, kind="stable")
    n_below = np.sort(permuted, axis=None).searchsorted(observed[order] + 1e-9, "right")
    rates = n_below / _PERMUTATIONS / np.arange(1, len(order) + 1)
    # A feature takes the best rate of any longer list that it is in.
    rates = np.minimum.accumulate(rates[::-1])[::-1]
    q_values[order] = np.clip(rates, q_values[order], 1)
    return q_values

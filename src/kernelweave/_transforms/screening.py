"""Finding the few columns of a view that are associated with the labels.

Each column gets two score tests against the targets' ranks: of its own ranks, which finds a trend
or a shift, and of their squared distance from the middle, which finds a U shape or a change of
spread. With Z the weighted, centred targets made orthonormal, ‖Z'x‖² / var(x) is χ² under the
null hypothesis, as in the test of Kruskal and Wallis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from kernelweave._arrays import Array, Table, reciprocal, row_chunks, spans
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.scaling import Quantile, Root, Scaling
from kernelweave._transforms.training_view import TrainingView

FALSE_DISCOVERY_RATE = 0.05


@dataclass
class Labels:
    """Each row of `weights` gives one screening's row weights. `targets` is (n_rows, n_outputs),
    or has a first axis for screenings that differ in them.
    """

    targets: Any
    weights: Array


def log_p_values(view: TrainingView, labels: Labels, resources: Resources | None = None) -> Array:
    """(n_screenings, n_columns)."""
    return log_tails(*score_tests(view, labels, resources))


def score_tests(
    view: TrainingView, labels: Labels, resources: Resources | None = None
) -> tuple[Array, Array]:
    """From one pass over the view: the statistics, as (n_screenings, n_tests, n_columns) with the
    test of a trend first, and each screening's degrees of freedom.
    """
    weights = labels.weights * (view.weights > 0)
    targets = np.broadcast_to(labels.targets, (*weights.shape, labels.targets.shape[-1]))
    contrasts = list(map(_contrasts, targets, weights))
    stacked, shares = np.hstack(contrasts), weights * reciprocal(weights.sum(1, keepdims=True))
    # Ranks would make a sparse view dense, and square roots tame its tails well enough.
    is_dense = view.density >= 0.5
    scaling: Scaling = view.scaling(Quantile if is_dense else Root)

    def summed(rows: slice) -> Array:
        values: Table = scaling(view.filled(view.table[rows]))
        tested, share = [values, (values - 0.5) ** 2] if is_dense else [values], shares[:, rows]
        return np.array(
            [np.vstack([stacked[rows].T @ x, share @ x, share @ (x * x)]) for x in tested]
        )

    chunks, sums = row_chunks(view.table, least=128), np.zeros(())
    for batch in spans(len(chunks), resources.n_threads if resources else 1):
        sums = sum((resources.map if resources else map)(summed, chunks[batch]), sums)

    products, means, squares = np.split(sums, [-2 * len(weights), -len(weights)], axis=1)
    variances = np.where(squares - means**2 > 1e-12 * squares, squares - means**2, 0)
    degrees = np.array([part.shape[1] for part in contrasts])
    parts = np.split(products, np.cumsum(degrees)[:-1], axis=1)
    statistics = np.array([(part**2).sum(axis=1) for part in parts])
    return statistics * reciprocal(variances).swapaxes(0, 1), degrees


def log_tails(statistics: Array, degrees: Array) -> Array:
    """Of each column's better test, with Bonferroni's correction. Far in the tail, where the
    probability underflows, the order of the columns is kept.
    """
    best = statistics.max(axis=1)
    if degrees.max() <= 1:  # the same, in a tenth of the time
        tail = special.erfc(np.sqrt(best / 2))
    else:
        tail = special.chdtrc(np.maximum(degrees, 1)[:, None], best)
    logs = np.where(tail > 1e-300, np.log(np.maximum(tail, 1e-300)), -691 - best)
    return logs + np.log(statistics.shape[1])


def count_discoveries(log_p: Array) -> int:
    """How many columns pass the procedure of Benjamini and Hochberg."""
    limits = np.log(FALSE_DISCOVERY_RATE * np.arange(1, len(log_p) + 1) / len(log_p))
    return int(np.flatnonzero(np.sort(log_p) <= limits).max(initial=-1)) + 1


def leading_columns(log_p: Array, count: int) -> Array:
    return np.sort(np.argsort(log_p, kind="stable")[:count])


def _contrasts(targets: Array, weights: Array) -> Array:
    used, out = weights > 0, np.zeros(targets.shape)
    if used.any():
        ranks = stats.rankdata(targets[used], axis=0)
        out[used] = weights[used, None] * (ranks - np.average(ranks, 0, weights[used]))
    basis, sizes, _ = np.linalg.svd(out, full_matrices=False)
    return basis[:, sizes > 1e-8 * sizes.max() + 1e-9 * weights.max()]

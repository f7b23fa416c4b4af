"""Finding the few columns of a view that are associated with the labels.

Each column gets two score tests against the targets' ranks: of its own ranks, which finds a trend
or a shift, and of their squared distance from the middle, which finds a U shape or a change of
spread. With Z the weighted, centred targets made orthonormal, ‖Z'x‖² / var(x) is χ² under the
null hypothesis, as in the test of Kruskal and Wallis.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from kernelweave._arrays import Array, reciprocal, row_chunks, spans
from kernelweave._runtime.resources import Resources
from kernelweave._transforms.scaling import Quantile, Root
from kernelweave._transforms.training_view import TrainingView

FALSE_DISCOVERY_RATE = 0.05


@dataclass
class Labels:
    """The labels of one or more screenings, each with a row of `weights` for the rows.

    `targets` is (n_rows, n_outputs), or has a first axis for screenings that differ in them.
    """

    targets: Array
    weights: Array


def log_p_values(view: TrainingView, labels: Labels, resources: Resources | None = None) -> Array:
    """The logarithm of each column's p-value, as (n_screenings, n_columns)."""
    statistics, degrees = score_tests(view, labels, resources)
    return log_tails(statistics, degrees)


def score_tests(
    view: TrainingView, labels: Labels, resources: Resources | None = None
) -> tuple[Array, Array]:
    """The statistics and each screening's degrees of freedom, from one pass over the view.

    The statistics are (n_screenings, n_tests, n_columns), with the test of a trend first.
    """
    weights = np.where(view.weights > 0, labels.weights, 0.0)
    shares = weights * reciprocal(weights.sum(axis=1, keepdims=True))
    targets = np.broadcast_to(labels.targets, (*weights.shape, labels.targets.shape[-1]))
    contrasts = list(map(_contrasts, targets, weights))
    all_contrasts = np.hstack(contrasts)
    # Ranks would make a sparse view dense, and square roots tame its tails well enough.
    is_dense = view.density >= 0.5
    scaling = view.scaling(Quantile) if is_dense else view.scaling(Root)

    def summed(rows: slice) -> Array:
        """For each test: the products with all contrasts, then the means, then the mean squares."""
        values = scaling(view.filled(view.table[rows]))
        tested = [values, (values - 0.5) ** 2] if is_dense else [values]
        contrast = all_contrasts[rows].T
        share = shares[:, rows]
        return np.array([np.vstack([contrast @ x, share @ x, share @ (x * x)]) for x in tested])

    chunks = row_chunks(view.table, least=128)
    sums = np.zeros(())
    if resources is None:
        sums = sum(map(summed, chunks), sums)
    else:
        for batch in spans(len(chunks), resources.n_threads):
            sums = sum(resources.map(summed, chunks[batch]), sums)

    n_screenings = len(weights)
    products, means, squares = np.split(sums, [-2 * n_screenings, -n_screenings], axis=1)
    variances = squares - means**2
    variances[variances <= 1e-12 * squares] = 0  # constant but for rounding
    degrees = np.array([part.shape[1] for part in contrasts])
    by_screening = np.split(products, np.cumsum(degrees)[:-1], axis=1)
    statistics = np.array([(part**2).sum(axis=1) for part in by_screening])
    return statistics * reciprocal(variances).swapaxes(0, 1), degrees


def log_tails(statistics: Array, degrees: Array) -> Array:
    """The log p-value of each column's better test, with Bonferroni's correction.

    Far in the tail, where the probability underflows, the order of the columns is kept.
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
    """The positions, in order, of this many columns with the least p-values."""
    return np.sort(np.argsort(log_p, kind="stable")[:count])


def _contrasts(targets: Array, weights: Array) -> Array:
    """An orthonormal basis of the targets' weighted, centred ranks."""
    used = weights > 0
    out = np.zeros(targets.shape)
    if used.any():
        ranks = stats.rankdata(targets[used], axis=0)
        out[used] = weights[used, None] * (ranks - np.average(ranks, axis=0, weights=weights[used]))
    basis, sizes, _ = np.linalg.svd(out, full_matrices=False)
    return basis[:, sizes > 1e-8 * sizes.max() + 1e-9 * weights.max()]

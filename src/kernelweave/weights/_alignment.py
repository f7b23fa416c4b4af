from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from kernelweave._arrays import Array, reciprocal
from kernelweave.weights._base import Problem, Weighting, summing_to_one


class Alignment(Weighting):
    """The mix that is most aligned with the labels (Cortes, Mohri and Rostamizadeh 2012).

    With centred kernels, M_kl = <K_k, K_l> and r_k = <K_k, yy'>, it minimises v'Mv − 2v'r over
    v ≥ 0, and rescales v to sum to 1.
    """

    uses_model = False
    on_sample = False
    required_labels = "targets"

    def learn(self, problem: Problem) -> Array:
        def moments(kernels: Array, ideal: Array, mass: Array) -> Array:
            rows = np.vstack([kernels, ideal]) * np.sqrt(mass)
            return rows @ rows.T

        sums = sum_over_pairs(problem, moments)
        scales = reciprocal(np.sqrt(sums.diagonal()[:-1])) * problem.varying
        overlaps, fits = sums[:-1, :-1] * scales * scales[:, None], sums[-1, :-1] * scales
        values, vectors = np.linalg.eigh(overlaps)
        kept = values > 1e-13 * values[-1]
        if not kept.any():
            return summing_to_one(scales)
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        mix = nnls((vectors * roots).T, fits @ vectors / roots, maxiter=100 * len(fits))[0]
        return summing_to_one(mix * scales)


def sum_over_pairs(problem: Problem, term: Callable[[Array, Array, Array], Array]) -> Array:
    """The sum over tiles of term(centred kernels, centred yy', weight of each pair of rows).

    The tiles come flattened: (n_kernels, n_pairs), (n_pairs,) and (n_pairs,).
    """
    assert problem.targets is not None
    share = problem.row_weights / problem.row_weights.sum()
    targets = problem.targets - share @ problem.targets
    means = problem.gram.times(share[:, None])[:, :, 0]
    means -= (means @ share)[:, None] / 2

    def on_tile(stack: Array, rows: slice, columns: slice) -> Array:
        centred = stack - means[:, rows, None]
        centred -= means[:, None, columns]
        ideal, mass = targets[rows] @ targets[columns].T, np.outer(share[rows], share[columns])
        return term(centred.reshape(len(stack), -1), ideal.ravel(), mass.ravel())

    return problem.gram.total(on_tile)

"""The process's error on rows that it has not seen, in closed form.

With P the inverse covariance and A = P @ targets, the residuals of a group g that is left out are
(P_gg)⁻¹ A_g. Without groups, each row is its own.
"""

import numpy as np
from scipy.special import softmax

from kernelweave._arrays import Array
from kernelweave._outcomes.calibration import fit_sharpness
from kernelweave.weights._base import Problem
from kernelweave.weights._process import Cost, Process


def held_out_cost(process: Process, problem: Problem) -> Cost:
    batches = _groups_by_size(problem.groups, process.size)
    mass = process.share * process.size

    def log_loss(residuals: Array) -> tuple[float, Array]:
        """Of a softmax on the held-out scores, at its best sharpness."""
        assert problem.targets is not None
        assert problem.classes is not None
        scores = problem.targets - process.spread * residuals
        binary = scores.shape[1] == 1
        logits = np.hstack([1 - scores, scores]) if binary else scores
        sharpness, loss = fit_sharpness(logits, problem.classes, mass)
        doubt = 2 / (process.size + 2)
        errors = softmax(sharpness * logits, axis=1) - doubt / logits.shape[1]
        errors[np.arange(process.size), problem.classes] -= 1 - doubt
        slopes = errors[:, 1:] - errors[:, :1] if binary else errors
        return loss * process.size, -sharpness * process.spread * mass[:, None] * slopes

    def log_squares(residuals: Array) -> tuple[float, Array]:
        total = mass @ (residuals**2).sum(axis=1) + 1e-12
        return process.size * np.log(total) / 2, process.size * mass[:, None] * residuals / total

    def cost(root: Array) -> tuple[float, Array]:
        inverse = root.T @ root
        solved = inverse @ process.targets
        blocks = [np.linalg.inv(inverse[rows[:, :, None], rows[:, None, :]]) for rows in batches]

        def within_groups(matrices: list[Array], columns: Array) -> Array:
            out = np.empty_like(columns)
            for rows, matrix in zip(batches, matrices, strict=True):
                out[rows] = matrix * columns[rows] if rows.shape[1] == 1 else matrix @ columns[rows]
            return out

        residuals = within_groups(blocks, solved)
        value, slopes = (log_squares if problem.classes is None else log_loss)(residuals)
        back = within_groups(blocks, slopes.astype(root.dtype))
        couplings = [back[rows] @ residuals[rows].mT for rows in batches]
        pull = inverse @ (within_groups(couplings, inverse) - back @ solved.T)
        return value, (pull + pull.T) / 2

    return cost


def _groups_by_size(groups: Array | None, n_rows: int) -> list[Array]:
    """The groups' rows, as one (n_groups, size) array for each size."""
    codes = np.arange(n_rows) if groups is None else groups
    sizes = np.bincount(codes)[codes]
    order = np.lexsort((codes, sizes))
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]

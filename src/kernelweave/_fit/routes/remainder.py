"""Whether held-out rows miss what the landmarks leave out of the kernel.

Let R be the kernel less its Nyström approximation, and a the slopes of the loss at a low-rank
model. The steepest way from that model towards the exact one adds a multiple of R a to the scores.
On a few held-out rows that costs no more than as many landmarks would, and needs no solve.
"""

import numpy as np
from scipy.linalg import cho_solve

from kernelweave._arrays import Array, reciprocal
from kernelweave._fit.trial import Trial
from kernelweave._gram.matrix import Matrix
from kernelweave._outcomes.outcome import HeldOut
from kernelweave._solvers.losses import Loss
from kernelweave._solvers.nystrom import negligible, pivoted_factor

# A gain matters past either share: of the loss of a constant score, or of the loss that is left.
# One step finds only a part of what the exact model gains, so both are small.
_SHARE_OF_WHOLE = 0.002
_SHARE_OF_REST = 0.02
_STEPS = 0.5 ** np.arange(12)  # in standard deviations of the targets
_SMOOTHING = 0.1  # of a corner of the loss, in the same unit


def slopes_at(trial: Trial, loss: Loss, scores: Array, fold: Array) -> Array:
    """The dual coefficients that go with scores of all the trial's rows, by a model that lacked a
    mask of them, `fold`.
    """
    slopes = np.zeros(scores.shape)
    for k, (task, unit) in enumerate(zip(trial.solver.tasks, _units(trial), strict=True)):
        dual = loss.dual(task.target, task.weights)
        slopes[task.index, k], *_ = dual.best(scores[task.index, k], _SMOOTHING * unit)
    slopes[fold] = 0
    return slopes


def _units(trial: Trial) -> Array:
    """The spread of each task's targets."""
    tasks = trial.solver.tasks
    spreads = np.array([task.target.std() if len(task.target) else 0 for task in tasks])
    return np.where(spreads > 0, spreads, 1.0)


def remainder_matters(
    trial: Trial, weights: Array, landmarks: Array, scores: Array, slopes: Array, fold: Array
) -> bool:
    """Whether a step towards the exact model clearly lowers the loss on a mask of rows, `fold`.

    `scores` and `slopes` are those of a model on the `landmarks` that lacked the fold.
    """
    rows = np.flatnonzero(fold)
    by_mix = zip(weights, np.hsplit(slopes, len(weights)), strict=True)
    direction = np.hstack(
        [remainder_times(trial.gram.combine(mix), landmarks, coef, rows) for mix, coef in by_mix]
    )
    direction -= direction.mean(axis=0)
    direction *= _units(trial) * reciprocal(direction.std(axis=0))

    def loss_at(own: Array) -> float:
        return HeldOut(trial.targets, own, rows).loss()

    present = scores[rows]
    whole = loss_at(np.tile(present.mean(axis=0), (len(rows), 1)))
    rest = loss_at(present)
    gain = rest - min(loss_at(present + step * direction) for step in _STEPS)
    return gain > min(_SHARE_OF_WHOLE * whole, _SHARE_OF_REST * rest)


def remainder_times(matrix: Matrix, landmarks: Array, coef: Array, rows: Array) -> Array:
    """Some rows of (K − K[:, L] K[L, L]⁺ K[L]) @ coef, for the landmarks L."""
    products = matrix.dot(coef, np.concatenate([landmarks, rows]))
    among = matrix.block(landmarks, landmarks).astype(np.float64)
    kept, factor = pivoted_factor(among, negligible(matrix.dtype) * np.abs(among.diagonal()).mean())
    explained = np.zeros(coef.shape)
    if len(kept):
        explained[landmarks[kept]] = cho_solve((factor, True), products[kept])
    return products[len(landmarks) :] - matrix.dot(explained, rows)

"""A classifier's probabilities, fitted to its held-out scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelweave._arrays import Array
from kernelweave._outcomes.multiclass import Reduction
from kernelweave._outcomes.outcome import HeldOut, even_quantiles
from kernelweave._solvers.softmax import Softmax, credible_sharpness, effective_rows, fit_softmax

_MOST_OFFSETS = 300
_NONLINEAR_STEPS = 5


@dataclass
class Calibrator:
    """The held-out scores that can be learned from, with their rows' classes and weights.

    `seen` lists the classes that the rows have, since `partial_fit` may be told of others that have
    not come yet. `codes` are positions in `seen`.
    """

    reduction: Reduction
    scores: Array
    seen: Array
    codes: Array
    weights: Array
    learns_offsets: bool

    @classmethod
    def of(cls, held_out: HeldOut, reduction: Reduction, learns_offsets: bool) -> Self:
        targets = held_out.targets
        rows = held_out.index
        n_classes = reduction.n_classes
        units = np.arange(len(targets.values)) if targets.groups is None else targets.groups
        # Holding out a class's only row or group leaves a model that cannot know the class.
        pairs = np.unique(units * n_classes + targets.values)
        units_by_class = np.bincount(pairs % n_classes)
        is_known = units_by_class[targets.values[rows]] > 1
        seen, codes = np.unique(targets.values, return_inverse=True)
        return cls(
            reduction,
            scores=held_out.scores[is_known],
            seen=seen,
            codes=codes[rows][is_known],
            weights=targets.weights[rows][is_known],
            learns_offsets=learns_offsets and len(seen) <= _MOST_OFFSETS,
        )

    def log_loss(self) -> float:
        """The log loss of the scores at their best calibration."""
        return self._softmax(with_offsets=self.learns_offsets).loss

    def sharpness_and_offsets(self) -> tuple[float, Array | None]:
        """The factor on the logits, and what is added to each task's score."""
        plain = self._softmax()
        if not self.learns_offsets or not len(self.codes):
            return plain.sharpness, None
        free = self._softmax(with_offsets=True)
        most = credible_sharpness(free, self.codes, self.weights)
        if most < np.inf:
            plain = self._softmax(most=most)
            free = self._softmax(with_offsets=True, most=most)
            most = free.sharpness

        # Offsets that explain no more than chance would are shrunk away, as by James and Stein.
        likelihood_ratio = 2 * effective_rows(self.weights) * (plain.loss - free.loss)
        kept = 0.0
        if likelihood_ratio > 0:
            kept = max(1 - (len(self.seen) - 1) / likelihood_ratio, 0)
        sharpness = kept * free.sharpness + (1 - kept) * plain.sharpness
        offsets = self._task_offsets(free, factor=kept / sharpness)

        if kept > 0 and not self.reduction.is_linear:
            for _ in range(_NONLINEAR_STEPS - 1):
                free = self._softmax(offsets, with_offsets=True, most=most)
                offsets = offsets + self._task_offsets(free, factor=1 / free.sharpness)
        return self._softmax(offsets, most=most).sharpness, offsets

    def margins(self) -> list[Array] | None:
        """Quantiles of each class's scores, at equal steps, if there are two classes."""
        if self.reduction.n_classes != 2 or len(np.unique(self.codes)) != 2:
            return None
        members = [self.codes == code for code in range(2)]
        return [even_quantiles(self.scores[rows, 0], self.weights[rows]) for rows in members]

    def _softmax(
        self, offsets: Array | None = None, *, with_offsets: bool = False, most: float = np.inf
    ) -> Softmax:
        """The best softmax of the scores plus `offsets`, with a sharpness of at `most`."""
        scores = self.scores if offsets is None else self.scores + offsets
        logits = self.reduction.logits(scores)[:, self.seen]
        return fit_softmax(logits, self.codes, self.weights, with_offsets, most)

    def _task_offsets(self, softmax: Softmax, factor: float) -> Array:
        shifts = np.zeros(self.reduction.n_classes)
        shifts[self.seen] = (softmax.offsets - softmax.offsets.mean()) * factor
        return self.reduction.offsets(shifts)

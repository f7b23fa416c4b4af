from dataclasses import dataclass
from typing import Any

from kernelweave._estimators.incremental import IncrementalClassifier
from kernelweave._estimators.inputs import read_strengths
from kernelweave._solvers.losses import MED, Loss

AUTOMATIC_C = [1.25, 2.0, 4.0, 8.0, 32.0]


@dataclass(eq=False, repr=False, kw_only=True)
class MKMEDClassifier(IncrementalClassifier):
    """Multi-kernel maximum entropy discrimination (Chao and Sun); plain MED on one view.

    With K = Σ β_k K_k and Q = diag(y) K diag(y), each binary task solves

        max  Σ [λ_t + log(1 − λ_t/c)] − ½ λ'Qλ      0 ≤ λ < c,  y'λ = 0

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", "uniform", numbers, a name such as "simplemkl", or a `Weighting`
    c : "auto", a number above 1, or a list to choose from; larger fits the rows more closely
    scale : "auto", "standard" or None, or a dict of these by view
    normalize : "trace", "sphere" (as in the paper) or None

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    weights: Any = "auto"
    c: Any = "auto"
    per_class_weights: bool = False

    def _strengths(self) -> list[float]:
        return read_strengths("c", self.c, AUTOMATIC_C, above=1)

    def _keep_strength(self, strength: float) -> None:
        self.c_ = strength

    def _loss(self, strength: float) -> Loss:
        return MED(strength)

from dataclasses import dataclass
from typing import Any

from kernelweave._checks import check_choice
from kernelweave._estimators.incremental import IncrementalClassifier
from kernelweave._estimators.inputs import read_strengths
from kernelweave._solvers.losses import Hinge, Loss, SquaredError, SquaredHinge

AUTOMATIC_C = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0]
_LOSSES: dict[str, type[Loss]] = {
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "squared_error": SquaredError,
}


@dataclass(eq=False, repr=False, kw_only=True)
class MKLClassifier(IncrementalClassifier):
    """A support vector machine, or least squares, on a combined kernel.

    Each binary task minimises ½‖w‖² + C Σ L(y f(x)).

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    weights : "auto", "uniform", numbers, a name such as "simplemkl", or a `Weighting`
    C : "auto", a positive number, or a list to choose from
    loss : "hinge", max(0, 1 − m); "squared_hinge", its square; or "squared_error", (1 − m)²

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    weights: Any = "auto"
    C: Any = "auto"
    loss: str = "hinge"
    per_class_weights: bool = False

    def _strengths(self) -> list[float]:
        check_choice("loss", self.loss, _LOSSES)
        return read_strengths("C", self.C, AUTOMATIC_C)

    def _most_exact_rows(self) -> int:
        return 20_000 if self.loss == "squared_error" else super()._most_exact_rows()

    def _keep_strength(self, strength: float) -> None:
        self.C_ = strength

    def _loss(self, strength: float) -> Loss:
        return _LOSSES[self.loss](strength)

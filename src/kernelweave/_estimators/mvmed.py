from dataclasses import dataclass
from typing import Any

from kernelweave._estimators.coupled import CoupledClassifier
from kernelweave._estimators.inputs import read_strengths
from kernelweave._estimators.mkmed import AUTOMATIC_C
from kernelweave._gram.gram import Gram
from kernelweave._solvers.coupled_machine import CoupledMachine
from kernelweave._solvers.couplings import SharedMargin
from kernelweave._solvers.machine import Machine, Task


@dataclass(eq=False, repr=False, kw_only=True)
class MVMEDClassifier(CoupledClassifier):
    """Multi-view maximum entropy discrimination (Sun and Chao), for any number of views.

    Each view has its own score, and all must meet one margin at each row. With K_v the mean of
    view v's kernels, Q_v = diag(y) K_v diag(y) and s = Σ_v λ_v, each binary task solves

        max  Σ [s_t + log(1 − s_t/c)] − ½ Σ_v λ_v'Q_v λ_v      λ_v ≥ 0,  y'λ_v = 0

    It predicts from the mean of the views' scores, or with ``view=name`` from one of them.

    Parameters
    ----------
    views : dict of view name to columns (a slice, positions or names), or None for one view
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    c : "auto", a number above 1, or a list to choose from; larger fits the rows more closely

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    c: Any = "auto"

    def _strengths(self) -> list[float]:
        return read_strengths("c", self.c, AUTOMATIC_C, above=1)

    def _keep_strength(self, strength: float) -> None:
        self.c_ = strength

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        return CoupledMachine(gram, tasks, SharedMargin, self.tol, self.max_iter)

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelweave._checks import check_number, listing
from kernelweave._data.layout import Layout
from kernelweave._data.sample import Sample
from kernelweave._estimators.coupled import CoupledClassifier
from kernelweave._estimators.inputs import read_strengths
from kernelweave._estimators.mkl import AUTOMATIC_C
from kernelweave._fit.goals import Goal
from kernelweave._gram.gram import Gram
from kernelweave._runtime.resources import Resources
from kernelweave._solvers.coupled_machine import CoupledMachine
from kernelweave._solvers.couplings import Agreement
from kernelweave._solvers.machine import Machine, Task
from kernelweave.weights._base import Weighting


@dataclass(eq=False, repr=False, kw_only=True)
class SVM2KClassifier(CoupledClassifier):
    """SVM-2K (Farquhar et al.): an SVM on each of two views, which pay for disagreeing.

    With each view's kernel the mean of its kernels, each binary task minimises

        Σ_v [½‖w_v‖² + C_v Σ max(0, 1 − y f_v)] + D Σ max(0, |f_A − f_B| − epsilon)

    It predicts from the mean of the two scores, or with ``view=name`` from one of them.

    Parameters
    ----------
    views : dict of two view names to their columns (a slice, positions or names)
    kernels : "auto", a name, kernel object or function, a list, a dict by view, or "precomputed"
    C : "auto", a positive number, a list to choose from, or a dict with a number for each view
    D : the price of disagreement; 0 gives two separate SVMs
    epsilon : by how much the two scores may differ for free

    The parameters and fitted attributes that all estimators share are in docs/api.md.
    """

    C: Any = "auto"
    D: float = 0.1
    epsilon: float = 0.1

    def _strengths(self) -> list[float]:
        check_number("D", self.D, at_least=0)
        check_number("epsilon", self.epsilon, at_least=0)
        if not isinstance(self.C, Mapping):
            return read_strengths("C", self.C, AUTOMATIC_C)
        for name, value in self.C.items():
            check_number(f"C[{name!r}]", value, above=0)
        return [float(max(self.C.values(), default=1))]

    def _learn_layout(self, X: Any, resources: Resources) -> tuple[Layout, Sample]:
        layout, sample = super()._learn_layout(X, resources)
        if len(layout.names) != 2:
            other = "MKLClassifier" if len(layout.names) == 1 else "MVMEDClassifier"
            raise ValueError(
                f"SVM-2K needs exactly two views, but got {len(layout.names)} "
                f"({listing(layout.names)}). Name two in views, or use {other}."
            )
        if isinstance(self.C, Mapping) and set(self.C) != set(layout.names):
            raise ValueError(
                f"C names {listing(self.C) or 'no view'}, but must name each view "
                f"({listing(layout.names)})."
            )
        return layout, sample

    def _precision(self, weighting: Weighting, strengths: list[float], goal: Goal) -> float:
        # D bounds the coefficients as C does, so it too magnifies the kernels' rounding.
        return super()._precision(weighting, [max(strengths[-1], self.D)], goal)

    def _keep_strength(self, strength: float) -> None:
        self.C_ = dict(self.C) if isinstance(self.C, Mapping) else strength

    def _machine(self, gram: Gram, tasks: list[Task]) -> Machine:
        names = {channel.view: channel.view_name for channel in gram.kernels.channels}

        def coupling(strength: float) -> Agreement:
            C = self.C if isinstance(self.C, Mapping) else dict.fromkeys(names.values(), strength)
            return Agreement((C[names[0]], C[names[1]]), float(self.D), float(self.epsilon))

        return CoupledMachine(gram, tasks, coupling, self.tol, self.max_iter)

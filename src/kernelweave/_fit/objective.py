"""What a kernel machine minimises: a loss, at one of the strengths on a path."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernelweave._checks import check_number
from kernelweave._outcomes.outcome import Targets
from kernelweave._solvers.losses import BaseLoss, Setting

DEFAULT_TOL = 1e-3


@dataclass(frozen=True)
class RegularisationPath:
    """The values of c or C to choose from, in ascending order.

    Along a path that `is_unimodal` the held-out loss is taken to have one valley, so few values are
    tried. The values of a path that `is_relative` are in standard deviations of the target.
    """

    strengths: list[float]
    is_unimodal: bool = False
    is_relative: bool = False

    def for_targets(self, targets: Targets) -> Self:
        """The path in absolute values."""
        if not self.is_relative:
            return self
        unit = float(targets.outcome.scales(targets).mean())
        return replace(self, strengths=[unit * one for one in self.strengths], is_relative=False)

    @property
    def _phrase(self) -> str:
        if len(self.strengths) == 1:
            return "fixed in advance"
        unit = " standard deviations of the target" if self.is_relative else ""
        return f"tuned between {self.strengths[0]:.3g} and {self.strengths[-1]:g}{unit}"

    def nearest(self, strength: float) -> float:
        """The value that is nearest to this one, by their ratio."""
        return min(self.strengths, key=lambda one: abs(np.log(one / strength)))


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A loss, the strengths to choose from, and how its minimum is to be found.

    `strength_name` is what the estimator calls the strength, if it reports one. The final solve
    `may_stop_early`, short of `tol`, where the held-out error cannot notice. The fields after that
    are the estimator's parameters of the same names.
    """

    loss: BaseLoss
    path: RegularisationPath
    strength_name: str | None = None
    may_stop_early: bool = False
    per_class_weights: bool = False
    tol: float = DEFAULT_TOL
    max_iter: int | None = None
    warm_start: bool = False

    def __post_init__(self) -> None:
        check_number("tol", self.tol, above=0)
        if self.max_iter not in (None, -1):
            check_number("max_iter", self.max_iter, at_least=1, whole=True)

    def chosen(self, strength: float) -> dict[str, Setting]:
        """The loss's settings at this strength, as a fit's record holds them."""
        if self.strength_name is None:
            return {}
        return self.loss.at(strength).reported(self.strength_name)

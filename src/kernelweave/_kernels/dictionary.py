"""Which representations and kernels suit a view, judged from its training rows alone."""

from dataclasses import dataclass, replace

from kernelweave._kernels.formulas import RBF, Kernel, Laplacian
from kernelweave._transforms.scaling import Profile, Quantile, Root, Scaling, Standard, TfIdf
from kernelweave._transforms.training_view import TrainingView

_WIDEST_FOR_LAPLACIAN = 1000
_NARROWEST_FOR_PROFILE = 10


@dataclass
class Choice:
    """A kernel on a representation. `sharpness` multiplies a default gamma."""

    scaling: type[Scaling]
    formula: Kernel
    sharpness: float = 1.0
    automatic: bool = False

    @property
    def suffix(self) -> str:
        """What tells an automatic kernel's name from the others'."""
        width = f" x{self.sharpness:g}" if self.sharpness != 1 else ""
        return f"({self.scaling.label}{width})" if self.automatic else ""


def holds_counts(view: TrainingView) -> bool:
    return view.density < 0.5 and not view.has_negatives


def plain_scaling(view: TrainingView, scale: str | None, formula: Kernel) -> type[Scaling]:
    """The one scaling of a kernel that the user named."""
    if scale == "auto":
        return Scaling if formula._on_counts else TfIdf if holds_counts(view) else Standard
    return Standard if scale == "standard" else Scaling


def automatic_choices(view: TrainingView, scale: str | None) -> list[Choice]:
    scalings = [plain_scaling(view, scale, RBF())]
    if scale == "auto" and not holds_counts(view):
        scalings += [Root, Quantile] if view.density >= 0.5 else [Root]
    choices = []
    for scaling in scalings:
        choices += [Choice(scaling, RBF(), sharpness) for sharpness in (0.25, 1, 4)]
        if view.width < _WIDEST_FOR_LAPLACIAN:
            choices.append(Choice(scaling, Laplacian()))
    if Quantile in scalings and view.width >= _NARROWEST_FOR_PROFILE:
        choices += [Choice(Profile, RBF(), sharpness) for sharpness in (0.25, 2)]
    return [replace(choice, automatic=True) for choice in choices]

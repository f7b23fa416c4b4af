"""Which representations and kernels `kernels="auto"` offers a view, judged without its labels."""

from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import combinations

from kernelweave._kernels.formulas import RBF, Kernel, Laplacian, Linear, Tanimoto
from kernelweave._transforms.scaling import (
    Clipped,
    Mixed,
    Profile,
    Quantile,
    Root,
    Scaling,
    Standard,
    Steps,
    TfIdf,
)
from kernelweave._transforms.training_view import TrainingView

_WIDEST_FOR_LAPLACIAN, _WIDEST_FOR_ADDITIVE = 1000, 250
_NARROWEST_FOR_PROFILE = 10
_NARROWEST_FOR_SCREENING = 50
_MOST_VIEWS_FOR_PRODUCTS = 4
# So wide a Laplacian kernel is nearly linear in the sum over columns, and so is additive.
_ADDITIVE = 0.02


class Dictionary(IntEnum):
    """Only `weights="auto"` can pick its way through the full one. The first is for lists of
    weights that were written for it, and takes any view that is mostly zeros for counts. The
    smooth one is for survival, whose few events cannot choose among flexible kernels.
    """

    BY_VIEW = 0
    BASIC = 1
    FULL = 2
    SMOOTH = 3


@dataclass
class Choice:
    """A kernel on a representation. `sharpness` multiplies a default gamma.

    A `screened` one sees only the columns that are associated with the labels.
    """

    scaling: type[Scaling]
    formula: Kernel
    sharpness: float = 1.0
    automatic: bool = False
    screened: bool = False

    def name(self, view: str) -> str:
        width = f" x{self.sharpness:g}" if self.sharpness != 1 else ""
        label = "screened " * self.screened + self.scaling.label
        return f"{view}:{self.formula._name}" + f"({label}{width})" * self.automatic


def natural_scaling(view: TrainingView, dictionary: Dictionary = Dictionary.BASIC) -> type[Scaling]:
    if view.density >= 0.5 or view.has_negatives:
        return Standard
    return Mixed if dictionary > Dictionary.BY_VIEW and view.mixes_flags_and_numbers else TfIdf


def plain_scaling(view: TrainingView, scale: str | None, formula: Kernel) -> type[Scaling]:
    """The one scaling of a kernel that the user named."""
    if scale == "auto":
        return Scaling if formula._on_counts else natural_scaling(view)
    return Standard if scale == "standard" else Scaling


def automatic_choices(
    view: TrainingView, scale: str | None, dictionary: Dictionary
) -> list[Choice]:
    first = (
        natural_scaling(view, dictionary) if scale == "auto" else plain_scaling(view, scale, RBF())
    )
    if dictionary == Dictionary.SMOOTH:
        return [replace(c, automatic=True) for c in _smooth_choices(view, first, scale == "auto")]
    is_narrow, scalings = view.width < _WIDEST_FOR_LAPLACIAN, [first]
    if scale == "auto" and first is Standard:
        scalings += [Root, Quantile] if view.density >= 0.5 else [Root]
    elif scale == "auto" and first is Mixed and is_narrow:
        scalings += [Steps]
    choices = []
    for scaling in scalings:
        choices += [Choice(scaling, RBF(), sharpness) for sharpness in (0.25, 1, 4)]
        choices += [Choice(scaling, Laplacian())] * is_narrow
    if Quantile in scalings and view.width >= _NARROWEST_FOR_PROFILE:
        choices += [Choice(Profile, RBF(), sharpness) for sharpness in (0.25, 2)]
    if dictionary == Dictionary.FULL:
        choices += _further_choices(view, scalings, scale == "auto")
    return [replace(choice, automatic=True) for choice in choices]


def _further_choices(view: TrainingView, scalings: list[type[Scaling]], free: bool) -> list[Choice]:
    """`free` says that the user left the scaling to us."""
    first, choices = scalings[0], []
    if first is not TfIdf and view.width < _NARROWEST_FOR_SCREENING:
        choices.append(Choice(Clipped if free else first, Linear()))
    if free and (first is TfIdf or view.flags.all()):
        choices.append(Choice(Root, Tanimoto()))
        choices += [Choice(Root, Linear())] * (first is TfIdf and view.width < _WIDEST_FOR_ADDITIVE)
    elif free and view.width < _WIDEST_FOR_ADDITIVE:
        ranks = Steps if Steps in scalings or view.has_ties else Quantile
        choices += [Choice(ranks, Laplacian())] * (ranks not in scalings)
        choices.append(Choice(ranks, Laplacian(), _ADDITIVE))
    if (
        free
        and first is Standard
        and view.width >= _NARROWEST_FOR_SCREENING
        and not view.flags.all()
    ):
        # So many columns often share a unit, as an embedding's do, and then their spreads count.
        choices += [Choice(Scaling, RBF(), sharpness) for sharpness in (0.25, 2)]
    if view.width >= _NARROWEST_FOR_SCREENING:
        scaling = first if not free else Root if first is TfIdf else Clipped
        formulas = [Linear(), RBF(), *[Laplacian()] * (not view.is_scaled)]  # too slow on text
        choices += [Choice(scaling, formula, screened=True) for formula in formulas]
    return choices


def _smooth_choices(view: TrainingView, first: type[Scaling], free: bool) -> list[Choice]:
    linear = Clipped if free and first is not TfIdf else first
    choices = [Choice(linear, Linear()), Choice(first, RBF())]
    if view.width >= _NARROWEST_FOR_SCREENING:
        choices.append(Choice(linear, Linear(), screened=True))
    return choices


def products_across_views(
    choices: list[list[Choice]], views: list[TrainingView]
) -> list[list[int]]:
    """For a few views, the product of a plain RBF from each pair: how the two act together."""
    flat = [(view, choice) for view, chosen in enumerate(choices) for choice in chosen]
    plain = {
        views[view].name: k
        for k, (view, choice) in reversed(list(enumerate(flat)))
        if choice.automatic
        and type(choice.formula) is RBF
        and choice.sharpness == 1
        and not (choice.screened or views[view].uses_labels)
    }
    few = len(plain) <= _MOST_VIEWS_FOR_PRODUCTS
    return [[plain[a], plain[b]] for a, b in combinations(sorted(plain), 2) if few]

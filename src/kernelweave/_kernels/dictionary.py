"""Which representations and kernels `kernels="auto"` offers a view, judged without its labels."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import combinations

from kernelweave._arrays import is_sparse
from kernelweave._kernels.formulas import RBF, Laplacian, Linear, Tanimoto
from kernelweave._kernels.kernel import Kernel
from kernelweave._runtime import sizes
from kernelweave._transforms.scaling import (
    Clipped,
    FourthRoot,
    Mixed,
    Profile,
    Quantile,
    Relevant,
    Root,
    Scaling,
    Standard,
    Steps,
    TfIdf,
)
from kernelweave._transforms.training_view import Family, TrainingView

_SHARPNESSES = (0.25, 1, 4)
_WIDEST_FOR_LAPLACIAN = 1000
_WIDEST_FOR_ADDITIVE = 250
_NARROWEST_FOR_PROFILE = 10
_NARROWEST_FOR_SCREENING = 50
_MOST_VIEWS_FOR_PRODUCTS = 4
# So wide a Laplacian kernel is nearly linear in the sum over columns, and so is additive.
_ADDITIVE = 0.02

# The words in the names of automatic kernels. One that is no longer offered stays here, so that
# weights that were learned on it are not taken for misspelt.
_FORMULAS = "linear|rbf|laplacian|tanimoto"
_SCALINGS = "raw|standard|mixed|clipped|root|fourthroot|tfidf|profile|quantile|relevant|steps"
_AUTOMATIC_NAME = re.compile(
    rf"({_FORMULAS})\((screened )?({_SCALINGS})( x[\d.]+)?( of [\w ]+)?\)(#\d+)?"
)


class Dictionary(Enum):
    """A set of kernels to offer each view."""

    BASIC = auto()
    FULL = auto()  # only weights="auto" can pick its way through so many
    SMOOTH = auto()  # for survival, whose few events cannot choose among flexible kernels


@dataclass
class Choice:
    """A kernel on a representation. `sharpness` multiplies a default gamma.

    A `screened` one sees only the columns that are associated with the labels, and one of a
    `family` only that family's.
    """

    scaling: type[Scaling]
    formula: Kernel
    sharpness: float = 1.0
    automatic: bool = False
    screened: bool = False
    family: Family | None = None

    @property
    def needs_labels(self) -> bool:
        return self.screened or self.scaling is Relevant

    def name(self, view: str) -> str:
        """The kernel's name in `kernel_names_`, such as "genes:rbf(screened clipped)"."""
        name = f"{view}:{self.formula._name}"
        if not self.automatic:
            return name
        words = [self.scaling.label]
        if self.screened:
            words.insert(0, "screened")
        if self.sharpness != 1:
            words.append(f"x{self.sharpness:g}")
        if self.family is not None:
            words.append(f"of {self.family.name}")
        return f"{name}({' '.join(words)})"


def is_automatic_name(name: str) -> bool:
    """Whether some dictionary could give a kernel this name, after that of its view."""
    return _AUTOMATIC_NAME.fullmatch(name) is not None


def natural_scaling(view: TrainingView) -> type[Scaling]:
    """The first scaling of a view, by whether it holds measurements, counts, or flags as well."""
    if view.density >= 0.5 or view.has_negatives:
        return Standard
    return Mixed if view.mixes_flags_and_numbers else TfIdf


def _first_scaling(view: TrainingView) -> type[Scaling]:
    return FourthRoot if view.is_share.mean() >= 0.5 else natural_scaling(view)


def plain_scaling(view: TrainingView, scale: str | None, formula: Kernel) -> type[Scaling]:
    """The one scaling of a kernel that the user named."""
    if scale == "auto":
        return Scaling if formula._on_counts else _first_scaling(view)
    return Standard if scale == "standard" else Scaling


def automatic_choices(
    view: TrainingView, scale: str | None, dictionary: Dictionary
) -> list[Choice]:
    """The kernels that a dictionary offers a view."""
    first = plain_scaling(view, scale, RBF())
    free = scale == "auto"  # the user left the scaling to us
    if view.is_scaled and view.families:
        choices = _descriptor_choices(view, first, dictionary)
    elif dictionary == Dictionary.SMOOTH:
        choices = _smooth_choices(view, first, free)
    elif first is FourthRoot:
        choices = _share_choices(view, dictionary)
    else:
        scalings = _scalings(view, first) if free else [first]
        choices = _basic_choices(view, scalings)
        if dictionary == Dictionary.FULL:
            choices += _further_choices(view, first, free)
    if free and dictionary != Dictionary.BASIC:
        choices += _family_choices(view, first) + _relevant_choices(view, dictionary)
    return [replace(choice, automatic=True) for choice in choices]


def _scalings(view: TrainingView, first: type[Scaling]) -> list[type[Scaling]]:
    if first is Standard and view.density >= 0.5:
        return [Standard, Root, Quantile]
    if first is Standard:
        return [Standard, Root]
    return [first]


def _basic_choices(view: TrainingView, scalings: list[type[Scaling]]) -> list[Choice]:
    """Kernels of the distance between rows, under each scaling."""
    choices = []
    for scaling in scalings:
        choices += [Choice(scaling, RBF(), sharpness) for sharpness in _SHARPNESSES]
        if view.width < _WIDEST_FOR_LAPLACIAN:
            choices.append(Choice(scaling, Laplacian()))
    if Quantile in scalings and view.width >= _NARROWEST_FOR_PROFILE:
        choices += [Choice(Profile, RBF(), sharpness) for sharpness in (0.25, 2)]
    return choices


def _further_choices(view: TrainingView, first: type[Scaling], free: bool) -> list[Choice]:
    """What the full dictionary adds: kernels for trends, sets, sums of columns and wide views."""
    has_counts = first is TfIdf
    is_wide = view.width >= _NARROWEST_FOR_SCREENING
    choices = []
    if not has_counts and not is_wide:
        choices.append(Choice(Clipped if free else first, Linear()))

    if free and (has_counts or view.flags.all()):
        choices.append(Choice(Root, Tanimoto()))
        if has_counts and view.width < _WIDEST_FOR_ADDITIVE:
            choices.append(Choice(Root, Linear()))
    elif free and view.width < _WIDEST_FOR_ADDITIVE:
        choices.append(Choice(Steps, Laplacian(), _ADDITIVE))

    if is_wide and free and first is Standard and not view.flags.all():
        # So many columns often share a unit, as an embedding's do, and then their spreads count.
        choices += [Choice(Scaling, RBF(), sharpness) for sharpness in (0.25, 2)]
    if is_wide:
        choices += _screened_choices(view, first, free)
    return choices


def _descriptor_choices(
    view: TrainingView, first: type[Scaling], dictionary: Dictionary
) -> list[Choice]:
    """For images: Gaussians on all the descriptors together, and on each by itself."""
    sharpnesses = (1,) if dictionary == Dictionary.SMOOTH else _SHARPNESSES
    return [
        Choice(first, RBF(), sharpness, family=family)
        for family in (None, *view.families)
        for sharpness in sharpnesses
    ]


def _share_choices(view: TrainingView, dictionary: Dictionary) -> list[Choice]:
    """Kernels for shares, which span orders of magnitude: on their fourth roots and their ranks."""
    is_narrow = view.width < _WIDEST_FOR_LAPLACIAN
    scalings: list[type[Scaling]] = [FourthRoot]
    if is_narrow or view.density >= 0.5:  # ranks would make a sparse table dense
        scalings.append(Quantile)
    formulas = [RBF(), Laplacian() if is_narrow else Linear()]
    choices = [Choice(scaling, formula) for scaling in scalings for formula in formulas]
    if dictionary == Dictionary.FULL and view.width >= _NARROWEST_FOR_SCREENING:
        choices += _screened_choices(view, FourthRoot, free=False)
    return choices


def _family_choices(view: TrainingView, first: type[Scaling]) -> list[Choice]:
    if first in (TfIdf, FourthRoot) or is_sparse(view.table):
        return []
    return [Choice(Quantile, RBF(), family=family) for family in view.families]


def _relevant_choices(view: TrainingView, dictionary: Dictionary) -> list[Choice]:
    """Kernels on the learned metric, where the rows are enough to learn it."""
    if is_sparse(view.table) or view.is_scaled or view.uses_labels:
        return []
    if not 1 < view.width <= sizes.metric_columns(int((view.weights > 0).sum())):
        return []
    if dictionary == Dictionary.SMOOTH:
        return [Choice(Relevant, Linear()), Choice(Relevant, RBF())]
    gaussian = [Choice(Relevant, RBF(), sharpness) for sharpness in _SHARPNESSES]
    return gaussian + [Choice(Relevant, Laplacian(), sharpness) for sharpness in (0.1, 1)]


def _screened_choices(view: TrainingView, first: type[Scaling], free: bool) -> list[Choice]:
    scaling = first
    if free:
        scaling = Root if first is TfIdf else Clipped
    formulas: list[Kernel] = [Linear(), RBF()]
    if not view.is_scaled:  # as text is, on which the Laplacian is too slow
        formulas.append(Laplacian())
    return [Choice(scaling, formula, screened=True) for formula in formulas]


def _smooth_choices(view: TrainingView, first: type[Scaling], free: bool) -> list[Choice]:
    linear = Clipped if free and first not in (TfIdf, FourthRoot) else first
    choices = [Choice(linear, Linear()), Choice(first, RBF())]
    if view.width >= _NARROWEST_FOR_SCREENING:
        choices.append(Choice(linear, Linear(), screened=True))
    return choices


def products_across_views(
    choices: list[list[Choice]], views: list[TrainingView]
) -> list[list[int]]:
    """For a few views, the product of a plain RBF from each pair: how the two act together.

    A pair has a second product if either view has a learned metric.
    """
    # The position of each view's first plain RBF, and of that on its learned metric.
    plain: dict[str, int] = {}
    relevant: dict[str, int] = {}
    position = 0
    for view, chosen in zip(views, choices, strict=True):
        for choice in chosen:
            if _is_plain_rbf(choice) and not view.uses_labels:
                found = relevant if choice.scaling is Relevant else plain
                found.setdefault(view.name, position)
            position += 1
    if len(plain) > _MOST_VIEWS_FOR_PRODUCTS:
        return []
    pairs = [
        (factors[first], factors[second])
        for factors in (plain, plain | relevant)
        for first, second in combinations(sorted(plain), 2)
    ]
    return [list(pair) for pair in dict.fromkeys(pairs)]


def _is_plain_rbf(choice: Choice) -> bool:
    is_rbf = type(choice.formula) is RBF
    return is_rbf and choice.automatic and choice.sharpness == 1 and not choice.screened

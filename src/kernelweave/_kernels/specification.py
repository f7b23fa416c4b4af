"""From the `kernels` and `scale` arguments to the kernels that each view is given."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from kernelweave._checks import check_choice, is_auto, listing
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.records import Records
from kernelweave._kernels.dictionary import Choice, Dictionary, automatic_choices, plain_scaling
from kernelweave._kernels.formulas import BY_NAME
from kernelweave._kernels.kernel import Function, Kernel, is_function
from kernelweave._transforms.training_view import TrainingView


def is_precomputed(kernels: Any) -> bool:
    return isinstance(kernels, str) and kernels == "precomputed"


def as_kernel(kernel: Any) -> Kernel:
    """The checked kernel that a name, an object or a function stands for."""
    if isinstance(kernel, str) and kernel in BY_NAME:
        return BY_NAME[kernel]()
    if isinstance(kernel, Kernel):
        kernel._check()
        return kernel
    if is_function(kernel):
        # A later set_params on the user's object must not change a fitted model.
        return Function(deepcopy(kernel) if hasattr(kernel, "set_params") else kernel)
    raise ValueError(
        f"kernels holds {kernel!r}, which is not a kernel. Use one of {listing(BY_NAME, 20)}, an "
        "object such as RBF(), or a function; 'auto' and 'precomputed' stand alone."
    )


def by_view(argument: str, value: Any, layout: Layout, default: Any = "auto") -> list[Any]:
    """An argument's value for each view, whether it is one value or a dict by view name."""
    if not isinstance(value, Mapping):
        return [value] * len(layout.names)
    unknown = [name for name in value if name not in layout.names]
    if unknown:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the views are {listing(layout.names, 20)}."
        )
    return [value.get(name, default) for name in layout.names]


def choose_kernels(
    layout: Layout, views: list[TrainingView], kernels: Any, scale: Any, dictionary: Dictionary
) -> list[list[Choice]]:
    """Each view's kernels, from the estimator's arguments."""
    kernels_by_view = by_view("kernels", kernels, layout)
    scale_by_view = by_view("scale", scale, layout)
    return [
        _view_choices(view, named, scaling, dictionary)
        for view, named, scaling in zip(views, kernels_by_view, scale_by_view, strict=True)
    ]


def _view_choices(
    view: TrainingView, kernels: Any, scale: Any, dictionary: Dictionary
) -> list[Choice]:
    if not view.weights.any():
        refuse_empty_view(view.name)
    check_choice("scale", scale, ("auto", "standard", None))
    if isinstance(view.table, Records) or (view.is_scaled and scale == "auto"):
        scale = None
    if is_auto(kernels):
        return automatic_choices(view, scale, dictionary)
    listed = kernels if isinstance(kernels, list | tuple) else [kernels]
    if not listed:
        raise ValueError(f"kernels lists no kernel for view {view.name!r}.")
    formulas = [as_kernel(kernel) for kernel in listed]
    return [Choice(plain_scaling(view, scale, formula), formula) for formula in formulas]

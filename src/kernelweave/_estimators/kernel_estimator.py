"""Estimators that are built on a set of kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import clone
from sklearn.utils import Tags

from kernelweave._arrays import Array
from kernelweave._data.layout import Layout
from kernelweave._data.precomputed import KernelLayout
from kernelweave._data.sample import Sample
from kernelweave._estimators.base import MultiViewEstimator
from kernelweave._fit.low_rank.shards import Shard
from kernelweave._gram.build import KernelSettings, build_gram
from kernelweave._gram.gram import Gram
from kernelweave._kernels.kernel_set import KernelSet
from kernelweave._kernels.specification import as_kernel, is_precomputed
from kernelweave._runtime.resources import Resources


@dataclass(eq=False, repr=False, kw_only=True)
class KernelEstimator(MultiViewEstimator):
    kernels: Any = "auto"
    normalize: str | None = "trace"

    _centred = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if is_precomputed(self.kernels):
            tags.input_tags.pairwise = True
            tags.input_tags.sparse = tags.input_tags.allow_nan = False
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, also those such as ``kernels__mrna__gamma``."""
        params = super().get_params(deep)
        if deep and isinstance(self.kernels, Mapping | list | tuple):
            params |= _nested_params("kernels", self.kernels)
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, reaching into `kernels` by view name or by position in a list."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("kernels__")}
        super().set_params(**params)
        for key in sorted(nested, key=len):
            path, kernels = key.split("__")[1:], self.kernels
            if not isinstance(kernels, Mapping) and path[0] in (self.views or ()):
                kernels = dict.fromkeys(self.views or (), kernels)
            self.kernels = _with_param(kernels, path, nested[key], key)
        return self

    def _learn_layout(self, X: Any, resources: Resources) -> tuple[Layout, Sample]:
        if is_precomputed(self.kernels):
            return KernelLayout.learn_kernels(X, self.views, resources)
        return super()._learn_layout(X, resources)

    def _build_gram(
        self, layout: Layout, rows: Shard, precision: float, seed: int, resources: Resources
    ) -> Gram:
        resources.announce("Building kernels")
        settings = KernelSettings(
            self.kernels, self.scale, self.normalize, precision, seed, self._centred
        )
        return build_gram(layout, rows.sample, rows.goal.weights, settings, resources)

    def _keep_weights(self, kernels: KernelSet, weights: Array, layout: Layout) -> None:
        """`weights` is (1, n_kernels), or has a row for each task."""
        self.weights_ = weights[0] if len(weights) == 1 else weights
        self.kernel_names_ = kernels.names
        by_view = weights @ kernels.view_shares(len(layout.names))
        shares = (by_view / by_view.sum(axis=1, keepdims=True)).mean(axis=0)
        self.view_weights_ = dict(zip(layout.names, shares.tolist(), strict=True))


def _nested_params(prefix: str, value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping | list | tuple):
        children = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    else:
        has_params = hasattr(value, "get_params") and not isinstance(value, type)
        children = value.get_params(deep=False) if has_params else {}
    params = {}
    for key, child in children.items():
        params[f"{prefix}__{key}"] = child
        params |= _nested_params(f"{prefix}__{key}", child)
    return params


def _with_param(kernels: Any, path: list[str], value: Any, key: str) -> Any:
    """A changed copy: the same dict or kernel object may be in use elsewhere."""
    if not path:
        return value
    head, *rest = path
    if isinstance(kernels, Mapping) and head in kernels:
        return {**kernels, head: _with_param(kernels[head], rest, value, key)}
    if isinstance(kernels, list | tuple) and head.isdigit() and int(head) < len(kernels):
        changed = list(kernels)
        changed[int(head)] = _with_param(kernels[int(head)], rest, value, key)
        return changed
    if isinstance(kernels, str) and kernels not in ("auto", "precomputed"):
        kernels = as_kernel(kernels)
    if not hasattr(kernels, "set_params"):
        raise ValueError(f"Invalid parameter {key!r}: there is no {head!r} in {kernels!r}.")
    return clone(kernels).set_params(**{"__".join(path): value})

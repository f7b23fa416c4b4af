"""Weights that are not learned: equal ones, or numbers that the user gave."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave.weights._base import Problem, Weighting
from kernelweave.weights._by_name import weights_by_name


class Fixed(Weighting):
    """A weighting that needs neither the model nor the rows."""

    uses_model = False
    on_sample = False


class Uniform(Fixed):
    """The same weight for every kernel."""

    _phrase = "uniform"

    def learn(self, problem: Problem) -> Array:
        return np.full(problem.gram.n_kernels, 1 / problem.gram.n_kernels)


class Given(Fixed):
    """The user's numbers: a list or a dict, with one for each kernel or one for each view.

    `other_views` is as in `weights_by_name`.
    """

    _phrase = "fixed in advance"

    def __init__(self, values: Any, views: list[str], other_views: Collection[str]) -> None:
        self.values = values
        self.views = views
        self.other_views = other_views

    def check_parameters(self, n_units: int) -> None:
        given = list(self.values.values()) if isinstance(self.values, Mapping) else self.values
        is_flat = np.iterable(given) and all(np.ndim(item) == 0 for item in given)
        numbers = np.asarray(given if is_flat else None)
        if numbers.ndim != 1 or numbers.dtype.kind not in "fiu":
            raise ValueError(
                f"weights={self.values!r} is not a name, a weighting object, or a list or dict "
                "of numbers."
            )
        if not (np.isfinite(numbers).all() and (numbers >= 0).all() and numbers.any()):
            raise ValueError(
                f"weights must be finite, non-negative and not all zero; got {listing(numbers)}."
            )

    def matches(self, names: list[str]) -> int:
        """How well the numbers suit kernels of these names: more is better."""
        if isinstance(self.values, Mapping):
            return len(self.values.keys() & names)
        return int(len(self.values) in (len(names), len(self.views)))

    def weighted(self, names: list[str]) -> list[str]:
        """Those of these kernels that get weight by their name or their place."""
        if isinstance(self.values, Mapping):
            return [name for name in names if self.values.get(name)]
        return [name for name, weight in zip(names, self.values, strict=False) if weight]

    def learn(self, problem: Problem) -> Array:
        if not isinstance(self.values, Mapping):
            return self._from_list(problem)
        if set(self.values) == set(self.views):
            return _shared_within_views([self.values[view] for view in self.views], problem)
        return weights_by_name(self.values, problem, self.views, self.other_views)

    def _from_list(self, problem: Problem) -> Array:
        values = np.array(self.values, np.float64)
        if len(values) == problem.gram.n_kernels:
            return values
        if len(values) == len(self.views):
            return _shared_within_views(values, problem)
        raise ValueError(
            f"weights has {len(values)} numbers, but needs one for each of the {len(self.views)} "
            f"views or each of the {problem.gram.n_kernels} kernels. The kernels change with the "
            "data, so give an earlier model's weights by name: "
            "weights=dict(zip(model.kernel_names_, model.weights_))."
        )


def _shared_within_views(by_view: Array | list[float], problem: Problem) -> Array:
    """Each view's weight, divided equally among its kernels."""
    shares = problem.view_shares
    return shares @ (np.array(by_view, np.float64) / shares.sum(axis=0))

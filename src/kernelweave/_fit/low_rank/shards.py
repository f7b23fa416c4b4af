"""Training rows in parts, on which work is done where they lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
from scipy import sparse

from kernelweave._arrays import Array, Index, Table, dense, is_sparse, size_of
from kernelweave._data.sample import Sample
from kernelweave._data.sampling import stratified_sample
from kernelweave._fit.goals import Goal
from kernelweave._runtime.resources import Resources

Part = TypeVar("Part")
Made = TypeVar("Made")

_LEAST_PER_VIEW = 100


class Shards(ABC, Generic[Part]):
    """A function of a part is called as function(part, resources, *arguments). It keeps no
    state that matters, so a part that is lost can be made again.
    """

    n_rows: int

    @abstractmethod
    def derive(self, make: Callable[..., Made], *arguments: Any) -> "Shards[Made]":
        """New parts, which stay where these are."""

    @abstractmethod
    def total(self, term: Callable[..., Made], *arguments: Any) -> Made:
        """The sum, by `+`, of a small result from each part."""


@dataclass
class LocalShards(Shards[Part]):
    """One part, in this process."""

    part: Part
    n_rows: int
    resources: Resources

    def derive(self, make: Callable[..., Made], *arguments: Any) -> Shards[Made]:
        return LocalShards(self.total(make, *arguments), self.n_rows, self.resources)

    def total(self, term: Callable[..., Made], *arguments: Any) -> Made:
        return term(self.part, self.resources, *arguments)


@dataclass
class Shard:
    """Rows and what to learn from them. `rows`, which ascend, are their positions in all the
    data. `keys` follow their content, once `with_keys` has set them.
    """

    sample: Sample
    goal: Goal
    rows: Array
    keys: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __sizeof__(self) -> int:
        return sum(map(size_of, [*self.sample.tables, *vars(self.goal).values(), self.rows]))

    def __add__(self, other: Self) -> Self:
        """The rows of both, in the order of `rows`."""
        pairs = zip(self.sample.tables, other.sample.tables, strict=True)
        present = np.hstack([self.sample.present, other.sample.present])
        goal = replace(
            self.goal,
            values=_stacked(self.goal.values, other.goal.values),
            weights=_stacked(self.goal.weights, other.goal.weights),
            groups=_stacked(self.goal.groups, other.goal.groups),
        )
        sample, rows = Sample([_stacked(*pair) for pair in pairs], present), (self.rows, other.rows)
        joined = type(self)(sample, goal, _stacked(*rows), _stacked(self.keys, other.keys))
        return joined.take(np.argsort(joined.rows, kind="stable"))

    def take(self, rows: Index) -> Self:
        keys = None if self.keys is None else self.keys[rows]
        return type(self)(self.sample.take(rows), self.goal.take(rows), self.rows[rows], keys)

    @property
    def units(self) -> Array:
        """What is held out as one: a group, or else a row and its repeats."""
        units = self.keys if self.goal.groups is None else self.goal.groups
        assert units is not None
        return units

    def with_keys(self, resources: Resources, seed: int) -> Self:
        return replace(self, keys=self.sample.keys(seed))

    def with_goal(self, resources: Resources, kind: Goal) -> Self:
        """The same values, weights and groups, in a goal like `kind`."""
        own, shape = self.goal, (len(self), *kind.values.shape[1:])
        values = own.values.reshape(shape)
        return replace(
            self, goal=replace(kind, values=values, weights=own.weights, groups=own.groups)
        )

    def draw(self, resources: Resources, share: float) -> Self:
        """About this share of the rows, whatever their order, with some of every class and view."""
        if share >= 1:
            return self
        assert self.keys is not None
        size = int(np.ceil(share * len(self)))
        rows, factors = stratified_sample(self.keys, self.goal.strata(), size)
        for present in self.sample.present:
            if present[rows].sum() < _LEAST_PER_VIEW and not present.all():
                own = np.flatnonzero(present)
                own = own[np.argsort(self.keys[own])[:: len(own) // _LEAST_PER_VIEW + 1]]
                own = np.setdiff1d(own, rows)
                rows, factors = np.append(rows, own), np.append(factors, np.ones(len(own)))
        order = np.argsort(rows)
        drawn = self.take(rows[order])
        drawn.goal.weights = drawn.goal.weights * factors[order]
        return drawn


def _stacked(first: Table | None, second: Table | None) -> Any:
    """In the format of the first, sparse or dense."""
    if first is None:
        return None
    if is_sparse(first):
        return sparse.vstack([first, sparse.csr_array(second)], format="csr")
    return np.concatenate([first, dense(second)])

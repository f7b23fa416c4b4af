"""Which kernels a model has, and what they share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._kernels.formulas import Kernel
from kernelweave._kernels.measures import Measure
from kernelweave._kernels.representation import Representation


@dataclass
class BaseKernel:
    """A base kernel. Those that one view's automatic dictionary chose are `automatic`."""

    name: str
    representation: int
    formula: Kernel
    automatic: bool = False
    uses_labels: bool = False

    channel = property(lambda self: self.representation)  # TEMPORARY


@dataclass
class Group:
    """The base kernels that share a representation and a measure, and so the costly part of a tile."""

    representation: int
    measure: Measure
    positions: list[int]

    members = property(lambda self: self.positions)  # TEMPORARY


@dataclass
class KernelList:
    """Base kernels, followed by entrywise products of them."""

    representations: list[Representation]
    base_kernels: list[BaseKernel]
    products: list[list[int]] = field(default_factory=list, kw_only=True)

    members = property(lambda self: self.base_kernels)  # TEMPORARY

    channels = property(lambda self: self.representations)  # TEMPORARY

    def __len__(self) -> int:
        return len(self.base_kernels) + len(self.products)

    @property
    def parts(self) -> list[list[int]]:
        """The base kernels that each kernel is the product of."""
        return [[k] for k in range(len(self.base_kernels))] + self.products

    @property
    def names(self) -> list[str]:
        return [" * ".join(self.base_kernels[k].name for k in part) for part in self.parts]

    @cached_property
    def sources(self) -> list[int]:
        return [self.representations[base.representation].source for base in self.base_kernels]

    @cached_property
    def groups(self) -> list[Group]:
        found: dict[int, list[Group]] = {}
        for k, base in enumerate(self.base_kernels):
            measure, siblings = base.formula._measure, found.setdefault(base.representation, [])
            group = next((group for group in siblings if group.measure == measure), None)
            if group is None:
                siblings.append(Group(base.representation, measure, [k]))
            else:
                group.positions.append(k)
        return [group for siblings in found.values() for group in siblings]

    def view_shares(self, n_views: int) -> Array:
        """(n_kernels, n_views): a product belongs in equal parts to each of its views."""
        shares = np.zeros((len(self), n_views))
        for k, part in enumerate(self.parts):
            views = list(
                {self.representations[self.base_kernels[base].representation].view for base in part}
            )
            shares[k, views] = 1 / len(views)
        return shares

    def units(self) -> Array:
        """(n_units, n_kernels): each kernel alone, but a view's automatic ones in equal parts."""
        labels = np.arange(len(self))
        for k, base in enumerate(self.base_kernels):
            if base.automatic:
                labels[k] = self.sources.index(self.sources[k])
        units = np.unique(labels)[:, None] == labels
        return units / units.sum(axis=1, keepdims=True)

    def bases_of(self, used: Array) -> Array:
        """A mask of the base kernels that these kernels need."""
        bases = used[: len(self.base_kernels)].copy()
        for position in np.flatnonzero(used[len(self.base_kernels) :]):
            bases[self.products[position]] = True
        return bases

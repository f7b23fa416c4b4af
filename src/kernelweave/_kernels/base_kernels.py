"""Which kernels a model has, and what they share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._kernels.kernel import Kernel
from kernelweave._kernels.measures import Measure
from kernelweave._kernels.representation import Representation


@dataclass
class BaseKernel:
    """A formula, with every parameter set, on the representation at this position.

    It is `automatic` if the dictionary chose it, and `uses_labels` if its representation did.
    """

    name: str
    representation: int
    formula: Kernel
    automatic: bool = False
    uses_labels: bool = False

    @cached_property
    def parameters(self) -> tuple[float, ...]:
        """The formula's parameters. Looking them up would take longer than a lone row's tile."""
        return self.formula._parameters()


@dataclass
class Group:
    """The base kernels that share a representation and a measure: the costly part of a tile."""

    representation: int
    measure: Measure
    positions: list[int]


@dataclass
class KernelList:
    """Base kernels, followed by entrywise products of them."""

    representations: list[Representation]
    base_kernels: list[BaseKernel]
    products: list[list[int]] = field(default_factory=list, kw_only=True)

    def __len__(self) -> int:
        return len(self.base_kernels) + len(self.products)

    def representation_of(self, position: int) -> Representation:
        """The representation of the base kernel at this position."""
        return self.representations[self.base_kernels[position].representation]

    @property
    def parts(self) -> list[list[int]]:
        """The base kernels that each kernel is the product of."""
        return [[k] for k in range(len(self.base_kernels))] + self.products

    @property
    def names(self) -> list[str]:
        return [" * ".join(self.base_kernels[k].name for k in part) for part in self.parts]

    @cached_property
    def sources(self) -> list[int]:
        """For each base kernel, the position of its table in a sample."""
        return [self.representations[base.representation].source for base in self.base_kernels]

    @cached_property
    def groups(self) -> list[Group]:
        """The groups of base kernels. Those of one representation are adjacent."""
        by_representation: dict[int, list[Group]] = {}
        for k, base in enumerate(self.base_kernels):
            siblings = by_representation.setdefault(base.representation, [])
            for group in siblings:  # a user's function need not be hashable
                if group.measure == base.formula._measure:
                    group.positions.append(k)
                    break
            else:
                siblings.append(Group(base.representation, base.formula._measure, [k]))
        return [group for siblings in by_representation.values() for group in siblings]

    def view_shares(self, n_views: int) -> Array:
        """Each kernel's share in each view. A product belongs in equal parts to its views."""
        shares = np.zeros((len(self), n_views))
        for k, part in enumerate(self.parts):
            views = list({self.representation_of(base).view for base in part})
            shares[k, views] = 1 / len(views)
        return shares

    def units(self) -> Array:
        """A row of weights for each kernel alone, but one for all of a view's automatic ones."""
        labels = np.arange(len(self))
        for k, base in enumerate(self.base_kernels):
            if base.automatic:
                labels[k] = self.sources.index(self.sources[k])
        units = np.unique(labels)[:, None] == labels
        return units / units.sum(axis=1, keepdims=True)

    def weighted_products(self, weights: Array) -> list[tuple[float, list[int]]]:
        """The weight and the factors of each product that has weight."""
        own = weights[len(self.base_kernels) :].tolist()
        return [pair for pair in zip(own, self.products, strict=True) if pair[0]]

    def bases_of(self, used: Array) -> Array:
        """A mask of the base kernels that these kernels need."""
        n_bases = len(self.base_kernels)
        bases = used[:n_bases].copy()
        for position in np.flatnonzero(used[n_bases:]):
            bases[self.products[position]] = True
        return bases

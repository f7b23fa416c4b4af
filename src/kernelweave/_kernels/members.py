"""Which kernels a model has, and what they share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelweave._arrays import Array
from kernelweave._kernels.channel import Channel
from kernelweave._kernels.formulas import Kernel
from kernelweave._kernels.measures import Measure


@dataclass
class Member:
    """A base kernel. Those that one view's automatic dictionary chose are `automatic`."""

    name: str
    channel: int
    formula: Kernel
    automatic: bool = False
    uses_labels: bool = False


@dataclass
class Group:
    """The base kernels that share a channel and a measure, and so the costly part of a tile."""

    channel: int
    measure: Measure
    members: list[int]


@dataclass
class KernelList:
    """Base kernels, followed by entrywise products of them."""

    channels: list[Channel]
    members: list[Member]
    products: list[list[int]] = field(default_factory=list, kw_only=True)

    def __len__(self) -> int:
        return len(self.members) + len(self.products)

    @property
    def parts(self) -> list[list[int]]:
        """The base kernels that each kernel is the product of."""
        return [[k] for k in range(len(self.members))] + self.products

    @property
    def names(self) -> list[str]:
        return [" * ".join(self.members[k].name for k in part) for part in self.parts]

    @cached_property
    def sources(self) -> list[int]:
        return [self.channels[member.channel].source for member in self.members]

    @cached_property
    def groups(self) -> list[Group]:
        found: dict[int, list[Group]] = {}
        for k, member in enumerate(self.members):
            measure, siblings = member.formula._measure, found.setdefault(member.channel, [])
            group = next((group for group in siblings if group.measure == measure), None)
            if group is None:
                siblings.append(Group(member.channel, measure, [k]))
            else:
                group.members.append(k)
        return [group for siblings in found.values() for group in siblings]

    def view_shares(self, n_views: int) -> Array:
        """(n_kernels, n_views): a product belongs in equal parts to each of its views."""
        shares = np.zeros((len(self), n_views))
        for k, part in enumerate(self.parts):
            views = list({self.channels[self.members[base].channel].view for base in part})
            shares[k, views] = 1 / len(views)
        return shares

    def units(self) -> Array:
        """(n_units, n_kernels): each kernel alone, but a view's automatic ones in equal parts."""
        labels = np.arange(len(self))
        for k, member in enumerate(self.members):
            if member.automatic:
                labels[k] = self.sources.index(self.sources[k])
        units = np.unique(labels)[:, None] == labels
        return units / units.sum(axis=1, keepdims=True)

    def bases_of(self, used: Array) -> Array:
        """A mask of the base kernels that these kernels need."""
        bases = used[: len(self.members)].copy()
        for position in np.flatnonzero(used[len(self.members) :]):
            bases[self.products[position]] = True
        return bases

"""How a study's rows depend on each other: through the reference, and through their groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.reference import Reference

_FEWEST_UNITS = 10
_MOST_SITES = 100


@dataclass(frozen=True)
class Dependence:
    """The `reference` that all is given, and any `groups` that it does not account for."""

    reference: Reference
    groups: Array | None

    @classmethod
    def of(cls, reference: Reference, targets: Targets) -> Self:
        if targets.groups is None:
            return cls(reference, None)
        groups = pd.factorize(targets.groups)[0]
        if are_sites(targets):
            return cls(reference.with_factor(groups), None)
        is_accounted_for = not reference.residuals(np.sqrt(groups)[:, None]).any()
        return cls(reference, None if is_accounted_for else groups)

    def take(self, rows: Array) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return type(self)(self.reference.take(rows), groups)

    @property
    def units(self) -> Array:
        """Each row's independent unit, from 0: its group, its pair or subject, or else itself."""
        if self.groups is not None:
            return pd.factorize(self.groups)[0]
        blocks = self.reference.blocks
        sizes = np.bincount(blocks)
        are_many_and_small = len(sizes) >= _FEWEST_UNITS and sizes.max() <= len(sizes)
        return blocks if are_many_and_small else np.arange(len(blocks))


def are_sites(targets: Targets) -> bool:
    """Whether the groups are like sites, so that only what holds within them is evidence.

    That is so if the labels vary within groups that are too few to be a sample, or mostly within
    large ones.
    """
    if targets.groups is None:
        return False
    labels = pd.DataFrame(label_columns(targets))
    by_group = labels.groupby(targets.groups)
    if by_group.ngroups < _FEWEST_UNITS:
        return bool((by_group.nunique() > 1).any(axis=None))
    if by_group.ngroups > min(len(labels) / _FEWEST_UNITS, _MOST_SITES):
        return False
    between = by_group.transform("mean").var().sum()
    return bool(2 * between < labels.var().sum())


def label_columns(targets: Targets) -> Array:
    """The labels as columns that least squares can fit."""
    columns = targets.outcome.standardised(targets)
    assert columns is not None
    return columns

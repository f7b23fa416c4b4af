"""How a study's rows depend on each other: through the reference, and through their groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.reference import Reference

_FEWEST_UNITS = 10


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
        n_labels = pd.DataFrame(targets.values).groupby(groups).nunique()
        if len(n_labels) < _FEWEST_UNITS and (n_labels > 1).any(axis=None):
            # A few sites are no sample of sites, so only what holds within them is evidence.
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


def label_columns(targets: Targets) -> Array:
    """The labels as columns that least squares can fit."""
    columns = targets.outcome.standardised(targets)
    assert columns is not None
    return columns

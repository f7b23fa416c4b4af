"""What every reader returns."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.files import InputError


@dataclass
class Block:
    """A view, (n_rows, width), or an annotation such as the labels, (n_rows,), from one place.

    `numbered` marks IDs that only count the rows. `slots` gives the rows' positions if the empty
    rows between them count too. `open_ended` marks a format that does not state its width.
    """

    source: str
    values: Any
    ids: pd.Index | None = None
    columns: list[str] | None = None
    numbered: bool = False
    slots: Array | None = None
    open_ended: bool = False

    def __len__(self) -> int:
        return self.values.shape[0]


@dataclass
class Bundle:
    """A file of arrays: its views, and annotations of which `label` names the usual labels."""

    source: str
    views: dict[str, Block]
    annotations: dict[str, Block] = field(default_factory=dict)
    label: str | None = None
    precomputed: bool = False
    notes: list[str] = field(default_factory=list)

    def only(self, part: str | None) -> Self:
        """With just the views that `part` lists, between commas."""
        names = list(self.views) if part is None else part.split(",")
        if unknown := [name for name in names if name not in self.views]:
            raise InputError(
                f"{self.source} has no view {unknown[0]!r}; it holds {listing(self.views, 20)}."
            )
        return replace(self, views={name: self.views[name] for name in names})

    def sole_view(self) -> Block:
        if len(self.views) > 1:
            raise InputError(
                f"{self.source} holds the views {listing(self.views, 20)}. Name one, as in "
                f"{self.source}:{next(iter(self.views))}, or give the file without --view."
            )
        return next(iter(self.views.values()))

    def annotation(self, name: str | None) -> Block:
        if name is None and len(self.annotations) == 1:
            return next(iter(self.annotations.values()))
        if (name := name or self.label) not in self.annotations:
            fault = f"has no {name!r}" if name else "does not show which are the labels"
            raise InputError(
                f"{self.source} {fault}. It holds {listing(self.annotations, 20) or 'none'}; "
                "name one with --label-column, or give a file with --labels."
            )
        return self.annotations[name]

"""The converter of each of a table's columns: learning them from a frame, and storing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, Index
from kernelweave._data.converters import learn_converter, shared_notation
from kernelweave._data.converters.base import CATEGORY, IMAGE, Converter, Notation, Unreadable
from kernelweave._data.converters.column import Column
from kernelweave._data.converters.numbers import Number
from kernelweave._data.converters.words import AsGiven, Prose

PLAIN = Number()


@dataclass
class ColumnTypes:
    """Each column's choice among the distinct `converters`, as thousands may share one."""

    converters: list[Converter]
    choices: Array

    @classmethod
    def of(cls, by_column: Sequence[Converter]) -> Self | None:
        """None if all hold plain numbers."""
        places: dict[Converter, int] = {}
        choices = [places.setdefault(converter, len(places)) for converter in by_column]
        return cls(list(places), np.array(choices)) if set(places) - {PLAIN} else None

    def at(self, columns: Index) -> list[Converter]:
        return [self.converters[choice] for choice in self.choices[columns].tolist()]


def learn_converters(
    frame: pd.DataFrame, known: dict[str, Converter], is_whole: bool
) -> list[Converter]:
    """One for each column of a training frame. Those that are `known`, by name, are taken over."""
    if known:
        converters = [known.get(str(label), PLAIN) for label in frame.columns]
    else:
        converters = [PLAIN] * frame.shape[1]
    # A column of numbers needs no look, unless it starts with a gap and so may have no value.
    is_plain = np.array([dtype.kind in "fiub" for dtype in frame.dtypes], bool)
    is_plain &= frame.iloc[:1].notna().to_numpy().all(axis=0)
    learned = [k for k in np.flatnonzero(~is_plain).tolist() if str(frame.columns[k]) not in known]
    for position in learned:
        column = Column(frame.iloc[:, position])
        converters[position] = learn_converter(column, Notation(), is_whole)
    shown = shared_notation([converters[position] for position in learned])
    for position in learned:
        converters[position] = converters[position].amended(Notation(), shown)
    return converters


def for_transformer(converter: Converter, series: pd.Series, takes_text: bool) -> Converter:
    """The converter of a column whose view has a transformer, which is left to judge odd cells."""
    if takes_text and converter.kind == CATEGORY:
        return Prose(converter.missing)
    if series.dtype.kind in "fiub" or converter.kind == IMAGE:
        return converter
    try:
        converter.convert(Column(series))
    except Unreadable:
        return Prose(converter.missing) if takes_text else AsGiven()
    return converter

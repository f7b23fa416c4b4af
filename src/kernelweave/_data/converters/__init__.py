"""The one typer of columns, for frames and files alike.

A converter is what training settled about one column: its type, and how its cells are written. The
model stores it, and prediction replays it.
"""

from collections.abc import Sequence

from kernelweave._data.converters.base import Converter, Notation
from kernelweave._data.converters.column import Column
from kernelweave._data.converters.dates import Date
from kernelweave._data.converters.lists import NumberList
from kernelweave._data.converters.numbers import Number, Unfilled
from kernelweave._data.converters.words import Category, Prose, StatedCategory, Unknown

# The first that takes a column has it.
CONVERTERS = Unfilled, StatedCategory, NumberList, Date, Number, Category, Prose


def learn_converter(column: Column, notation: Notation, is_whole: bool = True) -> Converter:
    """The converter of a training column. Faulty cells are refused only once it converts them.

    Unless the column `is_whole`, its later rows may fill it.
    """
    for kind in CONVERTERS if is_whole else CONVERTERS[1:]:
        converter = kind.learn(column, notation)
        if converter is not None:
            return converter
    return Unknown()


def shared_notation(converters: Sequence[Converter]) -> Notation:
    """What some columns of a table show and none contradicts, and so holds of the others too."""
    marks = {one.decimal for one in converters if isinstance(one, Number)} - {None}
    orders = {one.order for one in converters if isinstance(one, Date)} - {None}
    return Notation(
        decimal=marks.pop() if len(marks) == 1 else None,
        date_order=orders.pop() if len(orders) == 1 else None,
    )

"""Tables as CSV in which the user's text stays text."""

import re

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")


def as_csv(table: pd.DataFrame) -> bytes:
    """The table without its index, in a form that a spreadsheet will not run."""
    table = table.rename(columns=_inert)
    for position in np.flatnonzero([dtype.kind not in "fiu" for dtype in table.dtypes]):
        table.isetitem(position, table.iloc[:, position].map(_inert))
    return table.to_csv(index=False, lineterminator="\n", float_format="%.10g").encode()


def _inert(cell: object) -> object:
    """The cell, after an apostrophe if it is text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    # The csv module would leave a carriage return unquoted, where it starts a new row.
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell

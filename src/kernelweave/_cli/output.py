"""Results as CSV in which text stays text."""

import re
from typing import Any

import click
import pandas as pd

from kernelweave._io.atomic import replacing
from kernelweave._readers.formats.numbers import is_number

_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)


def write_csv(table: pd.DataFrame, path: str | None) -> None:
    """To standard output if there is no path."""
    texts = {name: table[name].map(_inert) for name in table.select_dtypes(exclude="number")}
    table = table.assign(**texts).rename(columns=_inert)
    content = table.to_csv(index=False, lineterminator="\n", float_format="%.10g").encode()
    if path in (None, "-"):
        click.echo(content, nl=False)
        return
    with replacing(path) as file:
        file.write(content)


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    # The csv module would leave a carriage return unquoted, where it starts a new row.
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{cell}" if _FORMULA.match(cell) and not is_number(cell) else cell

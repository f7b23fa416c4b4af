"""Text with separators between its cells, such as CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from kernelweave._readers.formats.files import MOST_ROWS, InputError, check_size, read_text
from kernelweave._readers.formats.grid import END, Grid, pack
from kernelweave._readers.formats.numbers import is_number
from kernelweave._readers.formats.options import TableOptions

# In order of preference, as commas and spaces also occur within the cells of the other kinds.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_SAMPLED_LINES = 50
# The fences around a block of Markdown, and the rule under its table's header.
_MARKDOWN = re.compile(r"^(```\w*|\|(?=.*---)[|: -]+)$", re.MULTILINE)


def read_delimited(path: Path, options: TableOptions) -> Grid:
    text = read_text(path, options.encoding, options.flag("encoding"))
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    text = _MARKDOWN.sub("", text) if "```" in text or "---" in text else text
    skipped, separator = options.skip_rows, options.separator
    if stated := re.match(r'"?sep=(.)"?[,;]*\n', text):  # a line that Excel obeys
        skipped, separator = max(skipped, 1), separator or stated[1]
    if separator is None:
        sampled = filter(str.strip, islice(_lines(text), skipped, None))
        separator = _find_separator(list(islice(sampled, _SAMPLED_LINES)))
    separator = (_SEPARATORS | {"\\t": "\t"}).get(separator, separator)
    if len(separator) != 1:
        raise InputError(f"--separator must be one character, or one of {', '.join(_SEPARATORS)}.")
    check_size(path, text.count("\n") + 1, MOST_ROWS, "lines")
    lines = islice(_lines(text), skipped, None)

    def records() -> Iterator[tuple[int, str]]:
        number = skipped + 1
        try:
            for line in lines:
                row, n_lines = _record(line, lines, separator)
                yield number, row
                number += n_lines
        except csv.Error as error:
            raise InputError(
                f"{path}, line {number}, is not a row of a table ({error}). Mend its "
                f"quotes, or name the separator with {options.flag('separator', 'CHARACTER')}."
            ) from None

    return replace(Grid.of(str(path), records()), separator=separator)


def _record(line: str, later: Iterator[str], separator: str) -> tuple[str, int]:
    """The packed row that starts with this line, and how many lines it takes."""
    if separator != " ":
        # Only quotes need a parser, and they seldom reach past the sample's ID.
        plain = line.removesuffix("\n")
        if (quote := plain.rfind('"')) < 0:
            return plain.replace(separator, END), 1
        if cut := plain.find(separator, quote) + 1:
            *quoted, after = next(_reader([plain[:cut]], separator))
            if not after:  # otherwise the quote is still open
                return pack(quoted) + END + plain[cut:].replace(separator, END), 1
    reader = _reader(chain([line], later), separator)
    row = next(reader)
    # A quote that is never closed swallows the rows below it.
    if reader.line_num > 1 and _holds_rows(row, separator):
        raise csv.Error("a quote is not closed")
    return pack(row), reader.line_num


def _holds_rows(row: list[str], separator: str) -> bool:
    broken, least = (cell for cell in row if "\n" in cell), max(len(row) - 1, 2)
    return separator != " " and any(cell.count(separator) >= least for cell in broken)


def _lines(text: str) -> Iterator[str]:
    """Unlike str.splitlines, this copies nothing ahead, and ends a line at a line feed only."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip().removeprefix("# ").replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of fields."""
    lines = list(dropwhile(lambda line: line.startswith("#"), lines)) or lines
    best, most = "\t", len(lines) / 2 - 0.5
    for separator in _SEPARATORS.values():
        if separator != " " and not any(separator in line for line in lines):
            continue
        try:
            rows = list(_reader(lines, separator))
        except csv.Error:
            continue
        width, count = next(iter(Counter(map(len, rows[::-1])).most_common(1)), (0, 0))
        fitting = [row for row in rows if len(row) == width]
        if separator == " " and (best != "\t" or most >= len(lines) / 2 or _is_prose(fitting)):
            continue
        if separator == "," and width == 2 and len(rows[0]) == 1 and _are_decimals(lines[1:]):
            continue
        if width > 1 and count > most:
            best, most = separator, count
    if most < len(lines) / 2:  # no majority: one column, unless the rows are merely uneven
        for separator in "\t;,":
            if all(separator in line for line in lines):
                return separator
    return best


def _is_prose(rows: list[list[str]]) -> bool:
    """Whether these are labels such as "Luminal A", not fields with spaces between them."""
    firsts = [row[0] for row in rows if row]
    return len(set(firsts)) < len(firsts) and 2 * sum(map(is_number, rows[-1])) <= len(rows[-1])


def _are_decimals(lines: list[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(,\d+)?|NA", line.strip()) for line in lines)

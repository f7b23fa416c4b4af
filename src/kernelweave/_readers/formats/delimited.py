"""Text with separators between its cells, such as CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Protocol

from kernelweave._data.converters.numerals import is_number, split_amount
from kernelweave._data.converters.written_dates import is_date, is_nearly_date
from kernelweave._data.leaks.identifiers import are_codes
from kernelweave._readers.formats.files import MOST_ROWS, InputError, check_size, read_text
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import Precedent, TableOptions

COMMENT_MARKS = ("#", "!")
# In order of preference, as commas and spaces also occur within the cells of the other kinds.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_ONE_COLUMN = "\x1f"  # a separator that text does not hold
_SAMPLED_ROWS = 50
# The fences around a block of Markdown, and the rule under its table's header.
_MARKDOWN = re.compile(r"```\w*|\|(?=.*---)[|: -]+")
# GCT's version and size; 1.3 adds how many columns and rows hold metadata.
_GCT = re.compile(r"#1\.[23]\s*\n\d+\t\d+(?:\t(\d+)\t(\d+))?\s*\n")
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?[,;]*\n')


def read_delimited(path: Path, options: TableOptions, precedent: Precedent) -> Grid:
    text = read_text(path, options.encoding, options.flag("encoding"))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    check_size(path, text.count("\n") + 1, MOST_ROWS, "lines")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell may hold a document
    skipped = options.skip_rows
    separator = options.separator
    metadata = None
    if declared := _EXCEL_SEPARATOR.match(text):
        skipped = max(skipped, 1)
        separator = separator or declared[1]
    elif declared := _GCT.match(text):
        skipped = max(skipped, 2)
        metadata = int(declared[1] or 1), int(declared[2] or 0)
    quotes_commas = '"' in text and re.search(r'"\d+,\d+"', text) is not None
    lines = text.split("\n")[skipped:]
    del text
    separator = separator or _find_separator(lines, precedent)
    separator = (_SEPARATORS | {"\\t": "\t"}).get(separator, separator)
    if len(separator) != 1:
        raise InputError(f"--separator must be one character, or one of {', '.join(_SEPARATORS)}.")

    def records() -> Iterator[tuple[int, list[str]]]:
        reader = _reader(lines, separator)
        start = 0
        try:
            for row in reader:
                if reader.line_num > start + 1:  # only a strict reader minds a quote left open
                    next(_reader(lines[start : reader.line_num], separator, strict=True))
                if not _MARKDOWN.fullmatch(lines[start]):
                    yield skipped + start + 1, row
                start = reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{path}, line {skipped + start + 1}, is not a row of a table ({error}). Mend its "
                f"quotes, or name the separator with {options.flag('separator', 'CHARACTER')}."
            ) from None

    grid = Grid.of(str(path), records())
    return replace(grid, separator=separator, quotes_commas=quotes_commas, metadata=metadata)


class _Reader(Iterator[list[str]], Protocol):
    """What `csv.reader` returns, whose type has no public name."""

    @property
    def line_num(self) -> int: ...


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> _Reader:
    if separator == " ":  # NumPy writes "# " before the header
        lines = (re.sub("^# +", "#", line.strip().replace("\t", " ")) for line in lines)
    ended = (f"{line}\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _first_rows(lines: list[str], separator: str) -> list[list[str]]:
    return list(islice(_reader(lines, separator), _SAMPLED_ROWS))


def _find_separator(lines: list[str], precedent: Precedent) -> str:
    """A few rows may not show it, so a model's columns and its training file come first."""
    lines = [line for line in lines[: 100 * _SAMPLED_ROWS] if not _MARKDOWN.fullmatch(line)]
    lines = list(filter(str.strip, lines))
    guess = _guess_separator(
        [line for line in lines if not line.startswith(COMMENT_MARKS)] or lines
    )
    if not lines or not (precedent.names or precedent.widths):
        return guess
    if precedent.separator and len(next(_reader(lines, precedent.separator))) in precedent.widths:
        return precedent.separator if precedent.widths != {1} else _ONE_COLUMN

    def count_names(separator: str) -> int:
        rows = _first_rows(lines, separator)
        return max(sum(cell.strip().casefold() in precedent.names for cell in row) for row in rows)

    # R writes no name above its rows' names, so a header of one name may still have two columns.
    is_as_before = guess == precedent.separator != ","
    candidates = [guess] if is_as_before else []
    best = max([*candidates, _ONE_COLUMN, guess, *_SEPARATORS.values()], key=count_names)
    return best if count_names(best) else guess


def _guess_separator(lines: list[str]) -> str:
    """The one that cuts the largest share of the first rows into the same number of fields."""
    best = None
    largest_share = 0.49
    for separator in _SEPARATORS.values():
        rows = _first_rows(lines, separator)
        width, count = next(iter(Counter(map(len, rows[::-1])).most_common(1)), (0, 0))
        if width < 2 or count / len(rows) <= largest_share:
            continue
        if separator == " " and (best or _is_prose(rows, width)):
            continue
        if separator == "," and width == 2 and len(rows[0]) == 1 and _are_decimals(lines[1:]):
            continue
        best = separator
        largest_share = count / len(rows)
    # With no majority there is one column, unless the rows are merely uneven.
    return best or next(
        (mark for mark in "\t;," if all(mark in line for line in lines)), _ONE_COLUMN
    )


def _is_prose(rows: list[list[str]], width: int) -> bool:
    """Whether spaces part words and not fields, of which most are numbers or the first is an ID."""
    body = [row for row in rows if len(row) == width]
    last = " ".join(body[-1])
    if len(rows[0]) == 1 and (is_date(last) or is_nearly_date(last) or split_amount(last)):
        return True
    if 2 * sum(map(is_number, body[-1])) > width:
        return False
    firsts = [row[0] for row in body]
    if len(set(firsts)) < len(firsts):
        return True
    has_header = len(body) == len(rows) and not re.search(r"\d", firsts[0])
    ids = firsts[1:] or firsts
    is_keyed = are_codes(ids) or (has_header and all(is_number(row[-1]) for row in body[1:]))
    return not is_keyed


def _are_decimals(lines: list[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(,\d+)?|NA", line.strip()) for line in lines)

"""Text with separators between its cells, such as CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from kernelweave._readers.formats.files import MOST_ROWS, InputError, check_size, read_text
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.numbers import is_number
from kernelweave._readers.formats.options import TableOptions

COMMENT_MARKS = ("#", "!")
# In order of preference, as commas and spaces also occur within the cells of the other kinds.
_SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_SAMPLED_ROWS = 50
# The fences around a block of Markdown, and the rule under its table's header.
_MARKDOWN = re.compile(r"```\w*|\|(?=.*---)[|: -]+")
# GCT's version and size; 1.3 adds how many columns and rows hold metadata.
_GCT = re.compile(r"#1\.[23]\s*\n\d+\t\d+(?:\t(\d+)\t(\d+))?\s*\n")


def read_delimited(path: Path, options: TableOptions) -> Grid:
    text = read_text(path, options.encoding, options.flag("encoding"))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    check_size(path, text.count("\n") + 1, MOST_ROWS, "lines")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell may hold a document
    skipped, separator, metadata = options.skip_rows, options.separator, None
    if stated := re.match(r'"?sep=(.)"?[,;]*\n', text):  # a line that Excel obeys
        skipped, separator = max(skipped, 1), separator or stated[1]
    elif stated := _GCT.match(text):
        skipped, metadata = max(skipped, 2), (int(stated[1] or 1), int(stated[2] or 0))
    lines = text.split("\n")[skipped:]
    del text
    separator = separator or _find_separator(lines)
    separator = (_SEPARATORS | {"\\t": "\t"}).get(separator, separator)
    if len(separator) != 1:
        raise InputError(f"--separator must be one character, or one of {', '.join(_SEPARATORS)}.")

    def records() -> Iterator[tuple[int, list[str]]]:
        reader, start = _reader(lines, separator), 0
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

    return replace(Grid.of(str(path), records()), separator=separator, metadata=metadata)


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":  # NumPy writes "# " before the header
        lines = (re.sub("^# +", "#", line.strip().replace("\t", " ")) for line in lines)
    ended = (f"{line}\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the largest share of the first rows into the same number of fields."""
    lines = [line for line in lines[: 100 * _SAMPLED_ROWS] if not _MARKDOWN.fullmatch(line)]
    lines = list(filter(str.strip, lines))
    lines = [line for line in lines if not line.startswith(COMMENT_MARKS)] or lines
    best, most = None, 0.49
    for separator in _SEPARATORS.values():
        rows = list(islice(_reader(lines, separator), _SAMPLED_ROWS))
        width, count = next(iter(Counter(map(len, rows[::-1])).most_common(1)), (0, 0))
        if width < 2 or count / len(rows) <= most:
            continue
        if separator == " " and (best or _is_prose([row for row in rows if len(row) == width])):
            continue
        if separator == "," and width == 2 and len(rows[0]) == 1 and _are_decimals(lines[1:]):
            continue
        best, most = separator, count / len(rows)
    # With no majority there is one column, unless the rows are merely uneven.
    return best or next((mark for mark in "\t;," if all(mark in line for line in lines)), "\t")


def _is_prose(rows: list[list[str]]) -> bool:
    """Whether these are labels such as "Luminal A", not fields with spaces between them."""
    firsts = [row[0] for row in rows]
    return len(set(firsts)) < len(firsts) and 2 * sum(map(is_number, rows[-1])) <= len(rows[-1])


def _are_decimals(lines: list[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(,\d+)?|NA", line.strip()) for line in lines)

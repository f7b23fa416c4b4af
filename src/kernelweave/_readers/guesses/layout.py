"""Where a table starts and ends, which way it lies, and which of its columns are no samples."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import counted, listing, warn
from kernelweave._data.converters.numerals import is_fraction, is_number
from kernelweave._data.ids import pair_ids
from kernelweave._data.leaks.names import names_sample_id
from kernelweave._readers.formats.block import distinct_names
from kernelweave._readers.formats.files import InputError
from kernelweave._readers.formats.grid import Grid
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions
from kernelweave._readers.guesses import margins
from kernelweave._readers.guesses.header import Hints, count_typical_cells, has_header

_OUTER_COLUMNS = 40  # at either side, where columns of words are looked for
_NUMBERED = re.compile(r"(?i)(?<![a-z]{2})\d|\d(?![a-z]{2})")  # as S01 is, and log2FC is not
_ANNOTATION = re.compile(r"(?i).*[\W_](id|length)|length|start|end|description")
_NAMES_FEATURES = re.compile(
    r"(?i)#?((ensembl|entrez|hugo|hgnc)[\W_]?)?"
    r"(gene|probe(set)?|transcript|feature|mirna|cpg|otu|asv|symbol)s?([\W_]?(id|name|symbol)s?)?"
    r"|id_ref"
)
# Ensembl's, Illumina's, Affymetrix's, miRBase's, and those of microbes.
_FEATURE_ID = re.compile(
    r"(?i)ENS[A-Z]*[GT]\d{11}(\.\d+)?|ILMN_\d+|cg\d{8}|\d+(_[a-z])?_at|[a-z]{3}-(mir|let)-.+"
    r"|(otu|asv)_?\d+"
)
# Symbols of the large families, the genes that sort first, and those on most panels.
_GENE_SYMBOL = re.compile(
    r"(?i)(SLC|COL|CYP|S100)\d*[A-Z]\d+|(ABC[A-G]|ZNF|RP[LS]|KRT|MMP|TMEM|LINC|CX?CL|WNT)\d+"
    r"|(HLA|MT)-[A-Z]+\d*|A1BG|A2M|AAAS|AACS|AAGAB|DDX11L1|WASH7P|XKR4|SOX17|TSPAN6|TNMD|DPM1"
    r"|TP53|BRCA[12]|EGFR|MYC|KRAS|PTEN|ESR1|ERBB2|GAPDH|ACTB|B2M|MKI67|CD8A|IL6|TNF|VEGFA"
)
_FEWEST_SYMBOLS = 3
_SEARCHED_NAMES = 500


def find_table(grid: Grid, options: TableOptions, hints: Hints) -> Grid:
    """The table without its margins, with samples in rows, and with a note on each guess."""
    earlier = hints.earlier
    had_no_header = earlier is not None and not earlier.has_header
    grid = replace(grid, notes=[], problems=[])
    if grid.header is None:
        grid = _without_margins(grid, options, hints)
    grid = _rectangular(grid, options)
    if not had_no_header:  # without names, a column of gaps must keep its place
        grid = grid.trimmed()
    samples_in = options.samples_in
    if grid.metadata:
        samples_in = samples_in or "columns"
    elif earlier is not None and had_no_header:
        samples_in = samples_in or earlier.samples_in
    if (samples_in or _find_samples(grid, options, hints)) == "columns":
        grid = _turned(grid, hints)
    if options.header is not None:
        grid.header = options.header
    elif grid.header is None:
        grid.header = not had_no_header and has_header(grid, options, hints)
    if not grid.header:
        grid.notes.append("no header")
    names = margins.summary_rows(grid.take(slice(int(grid.header), None)), hints)
    if names:
        rows = "row, {}, is" if len(names) == 1 else "rows, {}, are"
        grid.notes.append(f"the last {rows.format(listing(names, len(names)))} left out")
        grid = grid.take(slice(-len(names)))
    return grid


def _without_margins(grid: Grid, options: TableOptions, hints: Hints) -> Grid:
    top = grid.rows[0]
    start = margins.known_start(grid, hints)
    if start is None:
        remarks = margins.comment_rows(grid)
    else:
        grid = grid.take(slice(start, None))
        remarks = margins.remark_rows(grid, hints)
    if remarks:
        grid.notes.append(f"passed over {counted(len(remarks), 'line')} of comments or metadata")
        grid = grid.take(np.delete(np.arange(len(grid.rows)), remarks))
    if start is None and not options.skip_rows:
        grid = grid.take(slice(margins.title_rows(grid), None))
    if grid.rows[0] > top:
        grid.notes.append(f"the table starts in row {grid.rows[0]}")
    n_footnotes = margins.footnote_rows(grid) if start is None else 0
    if n_footnotes:
        grid.notes.append(f"the rows from {grid.rows[-n_footnotes]} on are footnotes")
        grid = grid.take(slice(-n_footnotes))
    return grid


def _turned(grid: Grid, hints: Hints) -> Grid:
    last = grid.cells.at(-1, 0)
    if last.casefold() == "total" and last not in hints.columns:
        grid.notes.append(f"the last row, {last!r}, is left out")
        grid = grid.take(slice(-1))
    grid = grid.turned()
    if grid.cells.at(0, 0) in hints.ids and find_annotations(grid, hints)[-1]:
        grid = grid.take(np.roll(np.arange(len(grid.rows)), 1))  # the features' names come last
    grid.notes.append("samples are in columns")
    corner, *codes = grid.cells[0].tolist()
    are_codes = all(map(str.isdigit, codes)) and len(set(codes)) == len(codes) > 2
    is_no_sample = corner not in hints.ids if hints.ids else {*codes} & {*hints.features}
    if grid.metadata or (are_codes and is_no_sample) or _named_as_annotations(grid, hints)[0]:
        grid.header = True  # the features' names, even if they are numbers
    return grid


def find_annotations(grid: Grid, hints: Hints) -> Array:
    """Which rows of a turned table, below its header, describe the features and are no samples."""
    if grid.metadata:
        return np.arange(len(grid.rows)) < grid.metadata[0]
    found = _named_as_annotations(grid, hints)
    rows = np.arange(len(found))
    ends = np.union1d(rows[:_OUTER_COLUMNS], rows[-_OUTER_COLUMNS:])
    alike, unlike = count_typical_cells(grid.take(ends))
    found[ends] |= (unlike > 2 * alike) & [name not in hints.ids for name in grid.cells[ends, 0]]
    return found


def _named_as_annotations(grid: Grid, hints: Hints) -> Array:
    """By a usual name, or at either end by a name without a number among samples that have one."""
    names = grid.cells[:, 0].tolist()
    unknown = np.array([name not in hints.ids and not is_number(name) for name in names])
    usual = np.array([_ANNOTATION.fullmatch(name) is not None for name in names])
    odd = usual | [_NUMBERED.search(name) is None for name in names]
    at_ends = np.logical_and.accumulate(odd) | np.logical_and.accumulate(odd[::-1])[::-1]
    return unknown & (usual | (at_ends & np.array_equal(odd, at_ends) & ((~odd).sum() > 2)))


def _rectangular(grid: Grid, options: TableOptions) -> Grid:
    """Set aside, as problems, the rows whose fields may have slipped out of their columns."""
    lengths = grid.lengths
    if (lengths == lengths[0]).all():
        return grid
    usual = Counter(lengths[1:].tolist()).most_common(1)[0][0]
    if lengths[0] == usual - 1 and _has_row_names(grid, usual):
        lengths = np.r_[usual, lengths[1:]]
        numbers = grid.cells.numbers.copy()
        numbers[0] = np.roll(numbers[0], 1)
        grid = replace(grid, cells=replace(grid.cells, numbers=numbers), lengths=lengths)
    width = min(lengths[0], usual if (grid.cells[0, usual:] == "").all() else lengths[0])
    uneven = (grid.cells[:, width:] != "").any(axis=1) | ((lengths < width) & (lengths > 1))
    rows = np.flatnonzero(uneven).tolist()
    if not rows:
        return grid
    grid.problems.append(
        f"{grid.place(rows[0])}, has {lengths[rows[0]]} fields, where line {grid.rows[0]} has "
        f"{lengths[0]}{grid.also(rows)}. Mend that; or pass over a title with "
        f"{options.flag('skip-rows', 'N')}; or name the separator with "
        f"{options.flag('separator', 'CHARACTER')}."
    )
    if uneven.mean() > 0.25:  # the rest would be misread
        raise InputError(grid.problems[-1])
    return grid.take(~uneven)


def _has_row_names(grid: Grid, width: int) -> bool:
    """Whether a header that is one name short is R's, which has none above the rows' names."""
    if not grid.cells[0, 0] or (grid.cells[1:, width - 1] == "").all():
        return False
    names, ids = grid.cells[1:, :2].T.tolist()
    precede_ids = names == ids or (all(map(str.isdigit, names)) and not any(map(is_fraction, ids)))
    return precede_ids or not names_sample_id(grid.cells.at(0, 0))


def _find_samples(grid: Grid, options: TableOptions, hints: Hints) -> str:
    if not (hints.ids or hints.columns or options.scope in SIDE_FILES):
        return _find_samples_unaided(grid, options)
    top, left, right = (grid.cells.part(edge).texts() for edge in (0, np.s_[:, 0], np.s_[:, -1]))
    ids, names = ({name.casefold() for name in known} for known in (hints.ids, hints.columns))
    across = _overlap(top[1:], ids)
    down = max(_overlap(left[1:], ids), _overlap(right[1:], ids))
    if hints.ids and not (across or down):
        across, down = (_loose_overlap(edge[1:], hints.ids) for edge in (top, left))
    if across or down:  # a kernel has IDs on both sides
        return "columns" if across > down and down < 0.5 else "rows"
    along = _overlap(top[1:], names)
    beside = _overlap(distinct_names(left[1:]), names)
    if along != beside:
        is_kernel = _loose_overlap(top[1:], set(hints.features)) if beside > along else 0
        return "columns" if beside > along and not is_kernel else "rows"
    wanted = {name.casefold() for name in hints.columns if not is_number(name)}
    if any(cell.casefold() in wanted for cell in top):
        return "rows"
    is_strip = options.scope in SIDE_FILES and len(left) <= 2 and len(top) > 3
    return "columns" if is_strip else "rows"


def _find_samples_unaided(grid: Grid, options: TableOptions) -> str:
    """With no other file to go by: genes down the side, and numbered samples along the top."""
    corner, *top = grid.cells.part(0).texts()
    side = grid.cells[1:_SEARCHED_NAMES, 0].tolist()
    n_features = sum(_FEATURE_ID.fullmatch(name) is not None for name in side)
    symbols = set(filter(_GENE_SYMBOL.fullmatch, side))
    has_genes = 2 * n_features > len(side) or len(symbols) >= _FEWEST_SYMBOLS
    if not (has_genes or _NAMES_FEATURES.fullmatch(corner)):
        return "rows"
    if len(set(side)) < 0.8 * len(side):  # a category of the samples, such as the gene knocked out
        return "rows"
    if 2 * sum(_NUMBERED.search(name) is not None for name in top) > len(top):
        return "columns"
    warn(
        f"The first column of {grid.source} seems to name genes or other features "
        f"({listing(side, 3)}), but its rows are read as samples. If the samples run along the "
        f"top, use {options.flag('samples-in', 'columns')}."
    )
    return "rows"


def _overlap(edge: list[str], known: set[str]) -> float:
    """How well a first row or column matches known names; 0 if it could be chance."""
    cells = {cell.casefold() for cell in edge}
    shared = cells & known
    is_weak = len(cells) < len(edge) or 2 * len(shared) < len(cells)
    if is_weak and all(map(is_number, shared)):
        return 0
    return len(shared) / max(len(cells | known), 1)


def _loose_overlap(edge: list[str], known: set[str]) -> bool:
    """Whether most of an edge spells known IDs in another way. Small numbers do so by chance."""
    pairs = pair_ids([cell for cell in edge if not is_number(cell)], known)
    found = {name for _, name in pairs if not name.isdecimal() or float(name) > len(edge)}
    return 2 * len(found) > max(min(len(edge), len(known)), 2)

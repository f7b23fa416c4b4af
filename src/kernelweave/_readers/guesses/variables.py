"""Which of a file's named arrays are views and which are labels, and which way they lie."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from kernelweave._checks import listing
from kernelweave._readers.formats.block import (
    Block,
    Bundle,
    Variables,
    as_annotation,
    as_view,
    natural_order,
)
from kernelweave._readers.formats.files import Address, InputError
from kernelweave._readers.formats.options import SIDE_FILES, TableOptions

# In order of preference: where there are both, Y is often a second view and `gt` the labels.
_LABEL_NAMES = re.compile(
    r"(gt|gnd|gnds|truth|groundtruth|truelabels?|labels?|lbls?|labs?|ytrue|truey|targets?)"
    r"|(y\d*|class|classes|classid|classlabels?)"
    r"|(.*(?:label|truth|gnd).*)"
)
_USUAL_VIEWS = ("x", "data", "fea", "feature", "features", "views", "xs")
_NOT_VIEWS = re.compile(r"fold|split|mask|ind(ex|ices)|idx|label|^(train|test)(set|ids?)?$")


def sort_variables(
    address: Address, variables: Variables, options: TableOptions, label: str | None
) -> Bundle:
    """Sort the variables into views and annotations. `label` may name the labels."""
    source = str(address.path)
    part = address.part
    annotations = {
        name: Block(f"{source}:{name}", values)
        for name, value in variables.items()
        if (values := as_annotation(value, name == label or _rank(name) > 0)) is not None
        if len(values) > 1
    }
    if label not in annotations:
        label = _find_label(source, variables, annotations)
    if options.scope in SIDE_FILES:
        return Bundle(source, {}, annotations, label)
    candidates = {name: value for name, value in variables.items() if name not in annotations}
    if part is not None and all(name in variables for name in part.split(",")):
        candidates = {name: variables[name] for name in part.split(",")}
        part = None
    n_samples = None if label is None else len(annotations[label])
    arrays, precomputed = _find_views(source, candidates, n_samples)
    if not arrays:
        need = f"{n_samples} rows or columns, as {label!r} has" if label else "two dimensions"
        labelled = "" if label else ", and none of them is labels"
        raise InputError(
            f"{source} holds no view: none of its variables is a table of numbers with {need}"
            f"{labelled}. It holds {_inventory(variables)}. Save each view as a matrix of samples "
            "by features, with the labels as y."
        )
    views = {name: as_view(f"{source}:{name}", array) for name, array in arrays.items()}
    _put_samples_in_rows(list(views.values()), n_samples, options, precomputed)
    annotations = {n: block for n, block in annotations.items() if n_samples in (None, len(block))}
    bundle = Bundle(source, views, annotations, label, precomputed)
    if address.part is None:
        bundle.notes.append(f"it holds {_inventory(variables)}")
    return bundle.only(part)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.rpartition(".")[2].casefold())


def _rank(name: str) -> int:
    """How strongly a name suggests labels, from 0 to 3."""
    match = _LABEL_NAMES.fullmatch(_plain(name))
    return 0 if match is None else 4 - (match.lastindex or 4)


def _find_label(
    source: str, variables: dict[str, Any], annotations: dict[str, Block]
) -> str | None:
    sizes = {size for value in variables.values() for item in _tables(value) for size in item.shape}
    fitting = [name for name, block in annotations.items() if len(block) in sizes]
    named = [name for name in fitting if _rank(name)] or list(filter(_rank, annotations))
    if not named:
        for name in variables:
            if _rank(name) > 2 and name not in annotations:
                raise InputError(
                    f"{source}:{name} is not one label for each sample: it differs between the "
                    f"views, or gives a sample several. The file holds {_inventory(variables)}; "
                    "name another variable with --label-column."
                )
        return None
    best = [name for name in named if _rank(name) == max(map(_rank, named))]
    first = annotations[best[0]].values
    if not all(np.array_equal(annotations[name].values, first) for name in best[1:]):
        raise InputError(f"{source} could have its labels in {listing(best)}. Use --label-column.")
    return best[0]


def _tables(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if getattr(item, "ndim", 0) > 1 and item.dtype.kind in "fiub"]


def _find_views(
    source: str, variables: dict[str, Any], n_samples: int | None
) -> tuple[dict[str, Any], bool]:
    def fits(table: Any) -> bool:
        return table.ndim == 2 and (n_samples in table.shape if n_samples else min(table.shape) > 1)

    variables = {n: value for n, value in variables.items() if not _NOT_VIEWS.search(_plain(n))}
    cells = {
        name: value
        for name, value in variables.items()
        if isinstance(value, list) and any(fits(_as_rows(t, n_samples)) for t in _tables(value))
    }
    if len(cells) > 1:
        cells = {name: cells[name] for name in cells if _plain(name) in _USUAL_VIEWS} or cells
    if len(cells) > 1:
        raise InputError(
            f"{source} has several cell arrays that could be the views: {listing(cells)}. Name "
            f"one, as in {source}:{next(iter(cells))}"
        )
    for name, items in cells.items():
        if len(_tables(items)) < len(items):
            raise InputError(f"{source}:{name} holds a cell that is not a table of numbers.")
        return {f"view{k}": _as_rows(item, n_samples) for k, item in enumerate(items, 1)}, False
    tables = {name: found[0] for name in variables if len(found := _tables(variables[name])) == 1}
    for stack in tables.values():
        if stack.ndim == 3 and stack.shape[0] == stack.shape[1] == (n_samples or stack.shape[0]):
            return {f"kernel{k + 1}": stack[:, :, k] for k in range(stack.shape[2])}, True
    tables = {name: _as_rows(table, n_samples) for name, table in tables.items()}
    names = sorted((name for name in tables if fits(tables[name])), key=natural_order)
    return {re.sub("__+", "_", name): tables[name] for name in names}, False


def _as_rows(array: Any, n_samples: int | None) -> Any:
    """A stack of images, with the samples first or last, as one row of pixels for each."""
    if array.ndim < 3 or n_samples not in (array.shape[0], array.shape[-1]):
        return array
    stack = array if len(array) == n_samples else np.moveaxis(array, -1, 0)
    return stack.reshape(n_samples, -1)


def _put_samples_in_rows(
    views: list[Block], n_samples: int | None, options: TableOptions, kernels: bool
) -> None:
    shapes = [view.values.shape for view in views]
    if n_samples is None:
        shared = [size for size in shapes[0] if all(size in shape for shape in shapes)]
        n_samples = (shared or shapes[0])[-1 if options.samples_in == "columns" else 0]
    for view, shape in zip(views, shapes, strict=True):
        if n_samples not in shape:
            raise InputError(f"{view.source} is {shape}, but there are {n_samples} samples.")
    # A square view is taken to have the same orientation as the others.
    transposed = {shape[0] != n_samples for shape in shapes if shape[0] != shape[1]}
    if options.samples_in is not None:
        transposed = {options.samples_in == "columns"}
    for view, (rows, columns) in zip(views, shapes, strict=True):
        values = view.values
        if rows == columns and len(transposed) != 1 and not kernels and not _is_symmetric(values):
            raise InputError(
                f"{view.source} is square, so its samples could be rows or columns. Use "
                "--samples-in rows or --samples-in columns."
            )
        if rows != n_samples or (rows == columns and transposed == {True}):
            view.values = sparse.csr_array(values.T) if sparse.issparse(values) else values.T


def _is_symmetric(values: Any) -> bool:
    values = values.astype(np.float64)
    return bool(abs(values - values.T).max() <= 1e-6 * abs(values).max())


def _inventory(variables: dict[str, Any]) -> str:
    def describe(value: Any) -> str:
        if isinstance(value, list):
            return f"{len(value)} cells"
        return " x ".join(map(str, getattr(value, "shape", ()))) or "text"

    shown = [f"{name} ({describe(value)})" for name, value in list(variables.items())[:12]]
    return ", ".join(shown) or "nothing"

"""Views from a GMT file of gene sets."""

import csv
import os
import re
from collections import defaultdict
from numbers import Integral
from typing import Any

import pandas as pd

from kernelweave._checks import check_number, listing
from kernelweave._data.columns import SomeViews
from kernelweave._data.frames import as_pandas, column_names
from kernelweave._readers.formats.files import Address, InputError, read_text


def read_gmt(
    path: str | os.PathLike[str], X: Any, *, min_size: int = 2, encoding: str = "utf-8"
) -> dict[str, list[Any]]:
    r"""Make a view of each gene set in a GMT file.

    Parameters
    ----------
    path : str or path-like
        A file with a line for each set: its name, a description and its genes, between tabs.
    X : data frame
        Data whose columns are named by gene, as ``TP53`` or ``rna:TP53``, in any case. The `X` of a
        `Dataset` also serves.
    min_size : int, default=2
        A set with fewer columns in X is left out.
    encoding : str, default="utf-8"
        The encoding of the file.

    Returns
    -------
    views : dict
        Each set's name and its columns, for an estimator's `views`. The views may overlap.

    Raises
    ------
    InputError
        If the file is not in this format, or none of its sets has enough genes in X.

    Examples
    --------
    >>> import kernelweave as kw
    >>> import pandas as pd
    >>> sets = pd.DataFrame([["repair", "na", "TP53", "BRCA1"], ["growth", "na", "MYC", "EGFR"]])
    >>> sets.to_csv("sets.gmt", sep="\t", header=False, index=False)
    >>> kw.read_gmt("sets.gmt", pd.DataFrame(columns=["BRCA1", "MYC", "TP53"]))
    {'repair': ['BRCA1', 'TP53']}
    """
    check_number("min_size", min_size, at_least=1, whole=True)
    X = as_pandas(X)
    names = column_names(X)
    if names is None:
        raise ValueError("Gene sets need data whose columns have names.")
    columns = defaultdict[str, list[int]](list)
    for position, name in enumerate(names):
        for gene in {name.casefold(), name.casefold().partition(":")[2]} - {""}:
            columns[gene].append(position)
    sets = _read_sets(path, encoding)
    if all(cells[0].casefold() in columns for cells in sets.values()):
        raise InputError(f"{path} has genes where each set's description belongs, in column 2.")
    labels: list[object] = list(range(len(names)))
    if isinstance(X, pd.DataFrame):  # in a view, a number would be a position
        labels = [str(label) if isinstance(label, Integral) else label for label in X.columns]
    views = SomeViews()
    for name, (_, *genes) in sets.items():
        found = sorted({k for gene in genes for k in columns.get(gene.casefold(), ())})
        if len(found) >= min_size:
            views[name] = [labels[k] for k in found]
    if not views:
        raise InputError(
            f"No set in {path} has {min_size} genes among the columns. It names genes as "
            f"{listing(next(iter(sets.values()))[1:], 3)}, and the data as {listing(names, 3)}."
        )
    return views


def _read_sets(path: str | os.PathLike[str], encoding: str) -> dict[str, list[str]]:
    """Each set's description and genes."""
    lines = read_text(Address.of(path).path, encoding, "--encoding ").splitlines()
    sets: dict[str, list[str]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        try:
            name, *cells = (cell.strip() for cell in next(csv.reader([line], delimiter="\t")))
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}.") from None
        if not name or len(cells) < 2:
            raise InputError(
                f"{path}, line {number}, is not a name, a description and genes, between tabs."
            )
        name = re.sub("_{2,}", "_", name)  # two underscores mark a nested parameter
        if name in sets:
            raise InputError(f"{path}, line {number}, repeats the set {name!r}.")
        sets[name] = [cells[0], *(gene.partition(",")[0] for gene in cells[1:])]  # TP53,1.0
    if not sets:
        raise InputError(f"{path} holds no gene set.")
    return sets

"""Rows that lie on a Dask cluster. Only this file may be imported without Dask."""

from typing import Any

from kernelweave._data.join import is_tables


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask collection, or a dict of tables with one among them."""
    tables = data.values() if is_tables(data) else [data]
    return any(type(table).__module__.startswith("dask.") for table in tables)


def refuse_lazy(X: Any, reader: str) -> None:
    if is_lazy(X):
        raise ValueError(
            f"{reader} takes no Dask input here, as it would load every row. If the rows fit in "
            "memory, pass X.compute(). The fit of MKMED, MVMED, SVM-2K and the MKL estimators "
            "runs on a cluster."
        )

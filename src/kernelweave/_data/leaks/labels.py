"""The labels as the door sees them, and codes for "missing" among them."""

from dataclasses import dataclass, field
from shlex import quote

import numpy as np

from kernelweave._arrays import Array
from kernelweave._checks import warn

_NINES = [-float(f"{'9' * whole}.{'9' * part}") for whole in range(1, 10) for part in range(4)]


@dataclass
class Labels:
    """A column of values for each target, or for survival the times and the events."""

    columns: list[Array]
    names: list[str] = field(default_factory=list)
    is_survival: bool = False


def is_missing_code(values: Array) -> Array:
    """Which values look like a code for "missing": -999, say, where no other is negative."""
    coded = np.isin(values, np.array(_NINES, values.dtype if values.dtype.kind == "f" else float))
    return coded & (not (values[~coded] < 0).any())


def check_for_missing_code(values: Array, owner: str, from_file: bool = False) -> None:
    """Refuse labels in which such a code recurs, and warn of one that stands alone."""
    if values.dtype.kind not in "if" or not (values < 0).any():
        return
    codes, counts = np.unique(values[is_missing_code(values)], return_counts=True)
    if not len(codes):
        return
    code = f"{codes[counts.argmax()]:.12g}" if values.dtype.itemsize > 4 else f"{codes[0]:g}"
    if from_file:
        remedy = f"use --missing {quote(code)}; if it is a class, name its column in --categorical"
    else:
        remedy = "drop those rows; if it is a class, pass the labels as strings"
    if counts.max() == 1:
        warn(f"{owner} has the label {code}. If it means no value, {remedy}.")
        return
    raise ValueError(
        f"{owner} has the label {code} in {counts.max():,} rows, and no other negative one. If it "
        f"means no value, {remedy}."
    )

"""Checks of arguments, and the wording of errors and warnings."""

import warnings
from collections.abc import Collection, Iterable, Sized
from inspect import currentframe
from itertools import islice
from math import inf, isfinite
from numbers import Integral, Real
from traceback import walk_stack
from typing import Any


def is_auto(value: object) -> bool:
    """Whether a parameter is "auto". It may be an array, which == would compare by element."""
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: object, options: Collection[object]) -> None:
    """Refuse an argument that is not one of these strings, or None where that is an option."""
    is_name = value is None or isinstance(value, str)
    if not is_name or value not in options:
        raise ValueError(f"{name}={value!r} is not an option; use one of {listing(options, 20)}.")


def check_number(
    name: str,
    value: Any,
    *,
    above: float = -inf,
    at_least: float = -inf,
    at_most: float = inf,
    whole: bool = False,
) -> None:
    """Refuse an argument that is not a finite number within these limits."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and isfinite(value) and value > above and at_least <= value <= at_most:
        return
    limits = {"above": above, "of at least": at_least, "no greater than": at_most}
    stated = " and ".join(
        f"{words} {limit:g}" for words, limit in limits.items() if isfinite(limit)
    )
    kind = "whole" if whole else "finite"
    wanted = f"a {kind} number {stated}".rstrip()
    raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {noun}s"


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for an error message."""
    first = list(islice(items, most + 1))
    text = ", ".join(_plain_repr(item) for item in first[:most])
    if len(first) > most:
        text += ", ..."
    return text


def _plain_repr(value: object) -> str:
    """The repr of a value, without the name of its type if it is one of NumPy's scalars."""
    if hasattr(value, "item"):
        return repr(value.item())
    return repr(value)


def count_rows(X: Any) -> int:
    """Of the user's X, which may be a list, or a sparse matrix that has no length."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def check_length(values: Sized, n_rows: int, name: str) -> None:
    """Refuse an argument that does not have one entry for each row of X."""
    if len(values) != n_rows:
        raise ValueError(
            f"{name} has {len(values)} entries, but X has {n_rows} rows; the numbers of samples "
            "are inconsistent."
        )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's program, however deep within the package this is called."""
    level = 1
    for frame, _ in walk_stack(currentframe()):
        if not frame.f_globals.get("__name__", "").startswith("kernelweave."):
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)

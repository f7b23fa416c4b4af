"""Checks of arguments, and the wording of errors and warnings."""

import warnings
from collections.abc import Collection, Iterable, Sized
from inspect import currentframe
from itertools import islice, takewhile
from math import inf, isfinite
from numbers import Integral, Real
from traceback import walk_stack
from typing import Any


def check_choice(name: str, value: Any, options: Collection[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in options:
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
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and isfinite(value) and value > above and at_least <= value <= at_most:
        return
    limits = {"above": above, "of at least": at_least, "no greater than": at_most}
    stated = " and ".join(
        f"{words} {limit:g}" for words, limit in limits.items() if isfinite(limit)
    )
    kind = "whole" if whole else "finite"
    raise ValueError(f"{name} must be a {kind} number {stated}".rstrip() + f", not {value!r}.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(items: Iterable[Any], most: int = 5) -> str:
    """The first few items, for an error message."""
    shown = [getattr(item, "item", lambda item=item: item)() for item in islice(items, most + 1)]
    return ", ".join(map(repr, shown[:most])) + (", ..." if len(shown) > most else "")


def check_length(values: Sized, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"{name} has {len(values)} entries, but X has {n_rows} rows; the numbers of samples "
            "are inconsistent."
        )


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's program, however deep within the package this is called."""
    frames = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    depth = sum(1 for _ in takewhile(lambda module: module.startswith("kernelweave."), frames))
    warnings.warn(message, category, stacklevel=depth + 1)

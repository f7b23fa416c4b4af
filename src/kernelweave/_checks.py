"""Checks of arguments, with errors that name the argument."""

from collections.abc import Collection, Iterable
from itertools import islice
from math import inf, isfinite
from numbers import Integral, Real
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

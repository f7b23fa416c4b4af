"""The checks that a stored value can be held to, and the record that lists them for a class."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import Any, ClassVar, TypeAlias

import numpy as np

Sizes: TypeAlias = dict[str, Any]
# A check takes one stored value and the sizes known so far.
Check: TypeAlias = Callable[[Any, Sizes], Any]


@dataclass
class Record:
    """A stored class. A file names it as the class is named, and has exactly these `fields`.

    `sizes` gives the sizes that the record sets, and `rules` what must hold between its fields.
    Older files lack the fields that were `added`, which then take their defaults.
    """

    kind: type
    fields: dict[str, Check]
    sizes: Check = lambda value, sizes: {}
    rules: dict[str, Check] = field(default_factory=dict)
    added: tuple[str, ...] = ()
    by_name: ClassVar[dict[str, "Record"]] = {}

    def __post_init__(self) -> None:
        self.by_name[self.kind.__name__] = self

    def __call__(self, value: Any, sizes: Sizes) -> bool:
        """False for a value of another kind. A faulty one of this kind raises ValueError."""
        if type(value) is not self.kind:
            return False
        sizes = sizes | self.sizes(value, sizes)
        for name, check in self.fields.items():
            if not check(getattr(value, name), sizes):
                raise ValueError(
                    f"the {name!r} of a {self.kind.__name__} has the wrong type, shape or values"
                )
        for name, rule in self.rules.items():
            if not rule(value, sizes):
                raise ValueError(f"the rest of the model disagrees with its {name}")
        return True


def _has_size(size: int, letter: str, sizes: Sizes) -> bool:
    """A letter's first use sets it, and "_" is any size."""
    return letter == "_" or sizes.setdefault(letter, size) == size


def array(kinds: str, shape: str, at_least: float = -inf, above: float = -inf) -> Check:
    """An array of one of these dtype kinds, whose numbers are finite and within the bounds."""

    def check(value: Any, sizes: Sizes) -> bool:
        letters = shape.split()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds:
            return False
        if value.ndim != len(letters) or not all(map(_has_size, value.shape, letters, [sizes] * 9)):
            return False
        if value.dtype.kind not in "iuf" or not value.size:
            return True
        return bool(value.min() >= at_least and value.min() > above and value.max() < inf)

    return check


def reals(shape: str, at_least: float = -inf, above: float = -inf) -> Check:
    return array("f", shape, at_least, above)


def positions(shape: str, bound: str) -> Check:
    def check(value: Any, sizes: Sizes) -> bool:
        is_integers = array("iu", shape)(value, sizes)
        if is_integers and not ((value >= 0) & (value < sizes[bound])).all():
            raise ValueError("it has positions that are out of range")
        return is_integers

    return check


def number(at_least: float = -inf, above: float = -inf, finite: bool = True) -> Check:
    return lambda value, _: (
        type(value) in (int, float)
        and (not finite or (isfinite(value) and value >= at_least and value > above))
    )


def whole(at_least: int, below: str = "") -> Check:
    return lambda value, sizes: type(value) is int and at_least <= value < sizes.get(below, 2**63)


def holds(*options: Any) -> Check:
    return lambda value, _: any(type(value) is type(one) and value == one for one in options)


def either(*checks: Check) -> Check:
    return lambda value, sizes: any(check(value, sizes) for check in checks)


def optional(check: Check) -> Check:
    return either(holds(None), check)


def list_of(check: Check, length: str = "_") -> Check:
    return lambda value, sizes: (
        isinstance(value, list)
        and _has_size(len(value), length, sizes)
        and all(check(item, sizes) for item in value)
    )


FLAG = holds(False, True)
TEXT: Check = lambda value, _: isinstance(value, str)  # noqa: E731

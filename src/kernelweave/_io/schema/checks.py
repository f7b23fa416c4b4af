"""The checks that a stored value can be held to, and the record that lists them for a class.

The values come from a file, so they are `Any` until a check has passed them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, isfinite
from typing import Any, ClassVar, TypeAlias

import numpy as np

# What a record tells those inside it: sizes by their letters, and a few facts of the layout.
Sizes: TypeAlias = dict[str, Any]
# A check takes one stored value and the sizes known so far, and says whether it passes.
Check: TypeAlias = Callable[[Any, Sizes], bool]


@dataclass
class Record:
    """A stored class, of which a file has exactly these `fields`.

    `sizes` gives the sizes that the record sets, and `rules` what must hold between its fields.
    Older files lack the fields that were `added`, which then take their defaults.

    Every name here is the code's. Where a file has another for the class or for a field,
    `stored_as` gives it, so the code can be renamed while the format stays.
    """

    kind: type
    fields: dict[str, Check]
    sizes: Callable[[Any, Sizes], Sizes] = lambda value, sizes: {}
    rules: dict[str, Check] = field(default_factory=dict)
    added: tuple[str, ...] = ()
    stored_as: dict[str, str] = field(default_factory=dict)
    by_name: ClassVar[dict[str, "Record"]] = {}

    def __post_init__(self) -> None:
        self.by_name[self.name] = self

    def _stored_name(self, name: str) -> str:
        return self.stored_as.get(name, name)

    @property
    def name(self) -> str:
        """What a file calls the class."""
        return self._stored_name(self.kind.__name__)

    @property
    def stored_fields(self) -> dict[str, str]:
        """The code's name for each field, by its name in a file."""
        return {self._stored_name(name): name for name in self.fields}

    def stored_values(self, value: object) -> dict[str, object]:
        """An object's fields, by their names in a file."""
        return {stored: getattr(value, name) for stored, name in self.stored_fields.items()}

    def build(self, values: dict[str, object]) -> object:
        """The object whose `stored_values` these are. It is not yet checked."""
        names = self.stored_fields
        may_lack = {self._stored_name(name) for name in self.added}
        odd = (values.keys() | may_lack) ^ names.keys()
        if odd:
            raise ValueError(f"a {self.name} lacks, or should not have, the field {min(odd)!r}")
        return self.kind(**{names[stored]: value for stored, value in values.items()})

    def __call__(self, value: object, sizes: Sizes) -> bool:
        """Check a value: False if it is of another kind, and a ValueError if it is faulty."""
        if type(value) is not self.kind:
            return False
        sizes = sizes | self.sizes(value, sizes)
        for stored, name in self.stored_fields.items():
            if not self.fields[name](getattr(value, name), sizes):
                raise ValueError(
                    f"the {stored!r} of a {self.name} has the wrong type, shape or values"
                )
        for name, rule in self.rules.items():
            if not rule(value, sizes):
                raise ValueError(f"the rest of the model disagrees with its {name}")
        return True


def _has_size(size: int, letter: str, sizes: Sizes) -> bool:
    """Whether this is the letter's size. A letter's first use sets it, and "_" is any size."""
    return letter == "_" or sizes.setdefault(letter, size) == size


def array(kinds: str, shape: str, at_least: float = -inf, above: float = -inf) -> Check:
    """An array of one of these dtype kinds, whose numbers are finite and within the bounds."""
    letters = shape.split()

    def check(value: object, sizes: Sizes) -> bool:
        if not isinstance(value, np.ndarray):
            return False
        if value.dtype.kind not in kinds or value.ndim != len(letters):
            return False
        for size, letter in zip(value.shape, letters, strict=True):
            if not _has_size(size, letter, sizes):
                return False
        if value.dtype.kind not in "iuf" or not value.size:
            return True
        least = value.min()
        return bool(least >= at_least and least > above and value.max() < inf)

    return check


def reals(shape: str, at_least: float = -inf, above: float = -inf) -> Check:
    """An array of finite floats."""
    return array("f", shape, at_least, above)


def positions(shape: str, bound: str) -> Check:
    """An array of positions in something whose size is the letter `bound`."""
    is_integers = array("iu", shape)

    def check(value: Any, sizes: Sizes) -> bool:
        if not is_integers(value, sizes):
            return False
        if (value < 0).any() or (value >= sizes[bound]).any():
            raise ValueError("it has positions that are out of range")
        return True

    return check


def number(at_least: float = -inf, above: float = -inf, finite: bool = True) -> Check:
    """One number. The bounds hold only for one that must be finite."""

    def check(value: Any, sizes: Sizes) -> bool:
        if type(value) not in (int, float):
            return False
        return not finite or (isfinite(value) and value >= at_least and value > above)

    return check


def whole(at_least: int, below: str = "") -> Check:
    """One integer, which is less than the size of the letter `below` if that is given."""
    return lambda value, sizes: type(value) is int and at_least <= value < sizes.get(below, 2**63)


def holds(*options: object) -> Check:
    """One of these very values."""
    return lambda value, _: any(type(value) is type(one) and value == one for one in options)


def either(*checks: Check) -> Check:
    return lambda value, sizes: any(check(value, sizes) for check in checks)


def optional(check: Check) -> Check:
    return either(holds(None), check)


def list_of(check: Check, length: str = "_") -> Check:
    def check_list(value: object, sizes: Sizes) -> bool:
        if not isinstance(value, list) or not _has_size(len(value), length, sizes):
            return False
        return all(check(item, sizes) for item in value)

    return check_list


def _is_text(value: object, sizes: Sizes) -> bool:
    return isinstance(value, str)


FLAG = holds(False, True)
TEXT: Check = _is_text

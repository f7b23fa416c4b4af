"""Remembering what texts and images became, so that folds and searches encode each one once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from kernelweave._arrays import Array

_MOST_REMEMBERED = 10**8  # numbers

Item = TypeVar("Item")


class Memo(Generic[Item]):
    """The rows that `encode` gave for some items. Those of one `key` are the same."""

    def __init__(
        self,
        encode: Callable[[list[Item]], Iterable[Array]],
        key: Callable[[Item], Hashable] = lambda item: item,
    ) -> None:
        self._encode = encode
        self._key = key
        self._known: dict[Hashable, Array] = {}

    def __call__(self, items: Sequence[Item]) -> Array:
        """A row for each item."""
        known = self._known
        keys = list(map(self._key, items))
        new = {key: item for key, item in zip(keys, items, strict=True) if key not in known}
        if new:
            known.update(zip(new, self._encode(list(new.values())), strict=True))
        rows = np.array([known[key] for key in keys])
        if len(known) * rows.shape[-1] > _MOST_REMEMBERED:
            self._known = {}
        return rows

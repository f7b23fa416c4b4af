"""Rows in parts, on which work is done where they lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Generic, TypeVar

from kernelweave._runtime.resources import Resources

Part = TypeVar("Part", covariant=True)
Made = TypeVar("Made")


class Shards(ABC, Generic[Part]):
    """The training rows as one part in this process, or as many on a cluster.

    A function of a part is called as function(part, resources, *arguments). It keeps no state that
    matters, so a part that is lost can be made again.
    """

    n_rows: int

    @abstractmethod
    def derive(self, make: Callable[..., Made], *arguments: object) -> "Shards[Made]":
        """New parts, which stay where these are."""

    @abstractmethod
    def total(self, term: Callable[..., Made], *arguments: object) -> Made:
        """The sum, by `+`, of a small result from each part."""

    @abstractmethod
    def recounted(self) -> "Shards[Part]":
        """The parts that still have rows, after a `derive` that dropped some."""


@dataclass
class LocalShards(Shards[Part]):
    """One part, in this process."""

    part: Part
    n_rows: int
    resources: Resources

    def derive(self, make: Callable[..., Made], *arguments: object) -> Shards[Made]:
        return LocalShards(self.total(make, *arguments), self.n_rows, self.resources)

    def total(self, term: Callable[..., Made], *arguments: object) -> Made:
        return term(self.part, self.resources, *arguments)

    def recounted(self) -> Shards[Part]:
        assert isinstance(self.part, Sized)
        return LocalShards(self.part, len(self.part), self.resources)

"""How far a regression's held-out errors reach: to rows near the training rows, and no later."""

from dataclasses import dataclass

from kernelweave._arrays import Array
from kernelweave._model.later_errors import LaterErrors
from kernelweave._model.remoteness import Remoteness


@dataclass
class Reach:
    """`groups` has the group of each row that the model keeps, if the fit had groups. `later` has
    an entry for each column of dates after which the errors grow.
    """

    groups: Array | None
    later: list[LaterErrors]

    def __post_init__(self) -> None:
        self.remoteness: Remoteness | None = None  # measured for the first interval

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"remoteness": None}

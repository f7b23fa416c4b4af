"""What a model that learns from batches keeps for the next one."""

from dataclasses import dataclass

from kernelweave._arrays import Array
from kernelweave._data.sample import Sample
from kernelweave._model.expansion import Expansion
from kernelweave._model.features import Features
from kernelweave._solvers.low_rank.stochastic import AveragedPoint


@dataclass
class Reservoir:
    """A bounded, uniform sample of a stream's distinct rows.

    It holds those whose `priorities`, which follow from their content, are below `threshold`. The
    threshold falls as rows arrive, so a row that has left never comes back, and one that enters is
    new. `total_weights` are over all batches, and `pass_weights` the most in any one.
    """

    sample: Sample
    values: Array
    rows: Array
    priorities: Array
    total_weights: Array
    pass_weights: Array
    threshold: float

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole(self) -> bool:
        """Whether it has turned no row away."""
        return self.threshold == 1

    @property
    def mass(self) -> float:
        """The weight of one pass over the stream, taking a row's return for another pass."""
        return float(self.pass_weights.sum() / self.threshold)


@dataclass
class Descent(AveragedPoint):
    """Where the stochastic solver stands, with the features that its coordinates refer to."""

    features: Features

    def expansion(self) -> Expansion:
        """The model at the average of the steps."""
        features = self.features
        weights = self.averages[:-1]
        return Expansion(
            basis=features.basis,
            weights=features.mixes,
            coef=features.whiteners[0] @ weights,
            planes=None,
            intercept=self.averages[-1] - self.means @ weights,
            single=features.single,
        )


@dataclass
class Stream:
    """All that the next batch needs.

    `tuned_at` counts the rows shown when the weights were last learned, and `prior_mass` is the
    weight of those that `fit` learned from. `recent` has the scores that the latest new rows had
    before they were learned, and then their values.
    """

    reservoir: Reservoir
    descent: Descent
    landmarks: Array
    strength: float
    recent: Array
    tuned_at: int
    prior_mass: float
    seed: int

    @property
    def has_every_row(self) -> bool:
        """Whether the reservoir holds all that the model has learned from."""
        return self.reservoir.is_whole and not self.prior_mass

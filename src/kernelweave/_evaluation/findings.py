"""All that a study found, and what follows from it. The result and the report draw on this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import pandas as pd
from sklearn.base import BaseEstimator

from kernelweave._data.sampling import FEWEST_COMPARABLE_GROUPS
from kernelweave._evaluation.baselines import AVERAGE, alone_name
from kernelweave._evaluation.by_group import Chance, GroupScores
from kernelweave._evaluation.design import Design
from kernelweave._evaluation.question import Question
from kernelweave._evaluation.scoreboard import Difference, Scores, best_of
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.reporter import Scorer

SIGNIFICANCE = 0.05
_MANY_GROUPS = 10

Key = TypeVar("Key")


@dataclass
class Thresholded:
    """The first method at the thresholds that meet a target.

    `threshold` is their median, as a probability of the positive class.
    """

    scores: Scores
    threshold: float


@dataclass
class SignatureFindings:
    """The signature of all rows with its `cautions`, and the scores and `sizes` of each split's."""

    table: pd.DataFrame
    cautions: list[str]
    scores: Scores
    sizes: list[int]
    by_size: dict[int, Scores]


@dataclass
class Findings:
    """The scores of every method, and whatever else the `question` asked for."""

    question: Question
    design: Design
    metric: str
    # The user's methods, of which the first is the one judged.
    given: list[Scores]
    # The methods that it has to beat, other than one view alone.
    baselines: list[Scores]
    # Each view alone, by the view's name.
    singles: dict[str, Scores]
    # The first method's shares of the views, with a row for each split.
    view_weights: pd.DataFrame
    # The first method's scores, with a row for each permutation.
    permuted: pd.DataFrame
    thresholded: Thresholded | None = None
    signature: SignatureFindings | None = None
    # For a report: the first split's model, and the first method without each of some views.
    first_model: BaseEstimator | None = None
    without_view: dict[str, Scores] = field(default_factory=dict)

    # The rows of the comparison

    @property
    def first(self) -> Scores:
        return self.given[0]

    @property
    def scorer(self) -> Scorer:
        return self.first.board.scorer

    @property
    def methods(self) -> list[Scores]:
        """The rows that are not one view alone."""
        methods = list(self.given)
        if self.signature is not None:
            methods.append(self.signature.scores)
        if self.thresholded is not None:
            methods.append(self.thresholded.scores)
        return methods + self.baselines

    @property
    def rivals(self) -> list[Scores]:
        """The methods that owe nothing to the first."""
        derived = {AVERAGE, alone_name(self.question.reference_views)}
        return [other for other in self.given[1:] + self.baselines if other.name not in derived]

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """Every row, by its name."""
        return {scores.name: scores for scores in [*self.methods, *self.singles.values()]}

    @cached_property
    def means(self) -> pd.DataFrame:
        means = [scores.means for scores in self.scores.values()]
        return pd.DataFrame(means, index=pd.Index(list(self.scores), name="method"))

    @cached_property
    def lead(self) -> str:
        """The name of the metric that the text and the report lead with."""
        if self.question.metric is not None:
            return self.metric
        return self.scorer.fairer_metric(self.design.rows.targets.values) or self.metric

    def form(self, metric: str) -> Metric:
        """How the metric of this name is read and written."""
        return self.scorer.form(metric).near(self.first.means[metric])

    # Against chance

    @cached_property
    def chance(self) -> dict[str, float]:
        return self.scorer.chance(self.first.board.pooled_truth)

    @cached_property
    def tested_metric(self) -> str:
        """The name of the metric that is compared with chance."""
        if self.question.metric is not None and self.metric in self.chance:
            return self.metric
        keenest, *others = self.chance
        if len(self.permuted) or self._beats_chance(keenest):
            return keenest
        # Each interval errs upwards 2.5% of the time, so a second may be tried: one tiny class can
        # sink the mean AUC of a useful model.
        if others and self._beats_chance(others[0]):
            return others[0]
        return keenest

    def _beats_chance(self, metric: str) -> bool:
        """By its interval, which for groups says what to expect of new ones."""
        if self.by_group is not None and self.by_group.n_groups < FEWEST_COMPARABLE_GROUPS:
            return False
        low, _ = self.first.intervals[metric]
        return bool(low > self.chance[metric])

    @cached_property
    def by_group(self) -> GroupScores | None:
        return self.design.by_group(self.first)

    @property
    def has_too_few_groups(self) -> bool:
        """Whether it may be for want of groups that the interval does not settle the matter."""
        if self.by_group is None or self.by_group.n_groups >= _MANY_GROUPS:
            return False
        return not self._beats_chance(self.tested_metric)

    @cached_property
    def chance_within_groups(self) -> Chance | None:
        """What the tested metric has to beat, if it is judged within the groups."""
        if self.by_group is None or self.permutations_decide:
            return None
        if not (self.has_too_few_groups and self.by_group.are_mixed):
            return None
        return self.by_group.chance(self.tested_metric)

    @cached_property
    def only_tells_groups_apart(self) -> bool:
        """Whether it is above chance over groups of mixed outcomes, but not within them."""
        groups = self.by_group
        is_judged_across = self.above_chance and self.chance_within_groups is None
        if groups is None or not (is_judged_across and groups.are_mostly_mixed):
            return False
        return not self._beats(groups.chance(self.tested_metric))

    def _beats(self, chance: Chance) -> bool:
        return bool(self.first.means[self.tested_metric] > chance.highest + 1e-12)

    @cached_property
    def p_value(self) -> float | None:
        """The p-value of the permutation test, if there was one."""
        if not len(self.permuted):
            return None
        permuted = self.permuted[self.tested_metric]
        observed = self.first.means[self.tested_metric]
        n_beaten = (permuted < observed - 1e-12).sum()  # an undefined score is not beaten
        return float((1 + len(permuted) - n_beaten) / (1 + len(permuted)))

    @property
    def permutations_decide(self) -> bool:
        """Whether there are enough permutations to reach a small enough p-value."""
        return 1 / (1 + len(self.permuted)) <= SIGNIFICANCE

    @property
    def above_chance(self) -> bool:
        if self.p_value is not None and self.permutations_decide:
            return self.p_value <= SIGNIFICANCE
        if self.chance_within_groups is not None:
            return self._beats(self.chance_within_groups)
        return self._beats_chance(self.tested_metric)

    # Against the views

    def against_best_view(self, metric: str) -> dict[str, Difference]:
        """Each method's gain over the best single view, if there are several."""
        if not self.singles:
            return {}
        best = best_of(list(self.singles.values()), metric)
        return {method.name: method.against(best, metric) for method in self.methods}

    def against_reference(self, metric: str) -> Difference | None:
        views = self.question.reference_views
        return self.first.against(self.scores[alone_name(views)], metric) if views else None

    def view_losses(self) -> pd.DataFrame:
        """What is lost without each view that was dropped, laid out as by `side_by_side`."""
        without = self.side_by_side(self.without_view, self.lead)
        losses = without.rsub(self.first.values(self.lead), axis=0)
        return losses * self.form(self.lead).sign

    def side_by_side(self, methods: Mapping[Key, Scores], metric: str) -> pd.DataFrame:
        """A column for each method and a row for each split, or one row if the metric is pooled."""
        if self.first.is_pooled(metric):
            return pd.DataFrame({key: [scores.means[metric]] for key, scores in methods.items()})
        return pd.DataFrame({key: scores.by_split[metric] for key, scores in methods.items()})

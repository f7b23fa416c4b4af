"""Choosing a short panel of columns, and testing every column. docs/methods.md gives the steps."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from kernelweave._arrays import Array, dense, reciprocal, spans
from kernelweave._checks import check_number
from kernelweave._data.layout import Layout, refuse_empty_view
from kernelweave._data.sample import Lookup, Sample
from kernelweave._data.sampling import permuted_rows
from kernelweave._outcomes.kinds import scorer_for
from kernelweave._outcomes.outcome import Targets
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE, Labels, log_tails, score_tests
from kernelweave._transforms.stage import Transforms
from kernelweave._transforms.training_view import TrainingView

_PERMUTATIONS, _RESAMPLES = 100, 100
_MOST_CANDIDATES, _MOST_ROWS = 2000, 4000
_LONGEST_AUTOMATIC, _LEAST_STABILITY = 20, 0.25
# So heavy a penalty prefers a strong marker to one that only corrects the others, which is what
# makes panels agree between samples. Near copies, which it would let in, are passed over.
_RIDGE, _NEAR_COPY = 12.0, 0.85
_FEW_TARGETS = 3  # with more, the penalty is lighter, so that the panel spreads over them
_CLIP = 3.0
_CLEARLY_CURVED = 1.5  # times the statistic of a trend


@dataclass
class Candidates:
    """The columns of X, each once, however the views overlap.

    `table` has a row for each, in order of its p-value. `values` holds the leading ones as
    standardised numbers, on the `targets`' rows.
    """

    table: pd.DataFrame
    values: Array
    targets: Targets

    @classmethod
    def of(cls, layout: Layout, sample: Sample, targets: Targets, seed: int) -> Self:
        if isinstance(sample.tables[0], Lookup):
            raise ValueError("Precomputed kernels have no features to choose from.")
        random = np.random.default_rng(seed)
        views, table = feature_views(layout, sample)
        table = table.join(_tested(views, targets, random)).sort_values("log_p", kind="stable")
        table = table.drop_duplicates("column", ignore_index=True)
        rows = np.sort(random.permutation(len(sample))[:_MOST_ROWS])
        leading = table[:_MOST_CANDIDATES]
        values = np.empty((len(rows), len(leading)), np.float32)
        for position, part in leading.groupby("table"):
            view = views[position].screened(part["place"].to_numpy())
            numbers = dense(view.filled(view.table[rows]))
            numbers[~sample.present[layout.index(view.name), rows]] = view.moments[0]
            values[:, part.index] = _standardised(numbers, part["curved"].to_numpy(), view.flags)
        return cls(table, values, targets.take(rows))

    def panel(self, size: int | None, seed: int) -> pd.DataFrame:
        """The best rows of the table, with their stability. A size of None is automatic."""
        supported = self.table["q_value"].to_numpy() <= FALSE_DISCOVERY_RATE
        wanted = size or int(np.clip(supported.sum(), 1, _LONGEST_AUTOMATIC))
        points, stability = np.zeros((2, len(self.table)))
        for order in self._resampled_orders(2 * wanted, seed):
            points[order] += np.arange(2 * wanted, 0, -1)[: len(order)]
            stability[order[:wanted]] += 1
        stability /= _RESAMPLES
        order = np.argsort(-points, kind="stable")
        if size is None:
            supported &= stability >= min(_LEAST_STABILITY, stability[supported].max(initial=0))
            order = order[np.argsort(~supported[order], kind="stable")]
        distinct = self._without_near_copies(order[: None if size else supported.sum()], wanted)
        order = np.r_[distinct, order[~np.isin(order, distinct)]][: size or len(distinct)]
        return self.table.assign(stability=stability).iloc[order].reset_index(drop=True)

    def described(self, panel: pd.DataFrame) -> pd.DataFrame:
        """The public table. A direction is for the class or target that a column tells most of."""
        outcome, found = self.targets.outcome, []
        targets = _unit_columns(outcome.standardised(self.targets))
        places = pd.Index(self.table["column"]).get_indexer(panel["column"])
        for place, curved in zip(places, panel["curved"], strict=True):
            effects = self.values[:, place : place + 1].T @ targets
            if not effects.any():
                found.append("none")
                continue
            column = int(np.abs(effects).argmax())
            words = ("central", "extreme") if curved else ("down", "up")
            found.append(
                words[int(effects[0, column] > 0)] + scorer_for(outcome).association(column)
            )
        table = panel.assign(direction=pd.Series(found, dtype=str))
        return table[["view", "feature", "direction", "stability", "q_value"]]

    def _resampled_orders(self, count: int, seed: int) -> list[Array]:
        """The first columns that forward selection takes, on random halves of the groups."""
        random, groups = np.random.default_rng(seed), self.targets.groups
        units = np.arange(len(self.values)) if groups is None else pd.factorize(groups)[0]
        targets = _unit_columns(self.targets.outcome.standardised(self.targets))
        orders = []
        for _ in range(_RESAMPLES // 2):
            half = (random.permutation(units.max() + 1) % 2 == 0)[units]
            for rows in (half, ~half) if not half.all() else (half, half):
                orders.append(_forward_selection(self.values[rows], targets[rows], count))
        return orders

    def _without_near_copies(self, order: Array, count: int) -> Array:
        kept: list[int] = []
        for k in order[order < self.values.shape[1]]:
            products = self.values[:, k] @ self.values[:, kept] / len(self.values)
            if len(kept) < count and not (np.abs(products) > _NEAR_COPY).any():
                kept.append(k)
        return np.array(kept, int)


def check_size(size: Any, layout: Layout) -> int | None:
    """None for "auto"."""
    if isinstance(size, str) and size == "auto":
        return None
    check_number("size", size, at_least=1, whole=True)
    if size > len(used := layout.used):
        raise ValueError(f"size is {size}, but the views have only {len(used)} feature(s).")
    return int(size)


def feature_views(layout: Layout, sample: Sample) -> tuple[list[TrainingView], pd.DataFrame]:
    """Each view's new columns as numbers, and where each of those numbers comes from."""
    steps = Transforms.of([None] * len(layout.names), layout)
    steps = steps.fitted(sample, None, np.ones(len(sample)))
    taken, views, parts = np.zeros(layout.width, bool), list[TrainingView](), []
    for position, table in enumerate(steps(sample).tables):
        name, present = layout.names[position], sample.present[position]
        if not present.any():
            refuse_empty_view(name)
        origins, names = steps.origins(layout, position)
        columns = layout.positions(position)[origins]
        if (new := ~taken[columns]).any():
            taken[columns] = True
            view = TrainingView(name, table, present * 1.0, np.arange(len(sample)), False)
            facts = {"view": name, "feature": np.array(names, object)[new], "column": columns[new]}
            parts.append(pd.DataFrame(facts | {"table": len(views), "place": range(new.sum())}))
            views.append(view if new.all() else view.screened(np.flatnonzero(new)))
    return views, pd.concat(parts, ignore_index=True)


def _tested(
    views: list[TrainingView], targets: Targets, random: np.random.Generator
) -> pd.DataFrame:
    """The screening's tests, checked against permuted labels: χ² is too hopeful for a rare class,
    for a column that is mostly zeros, and for rows in groups.
    """
    values, n_rows = targets.outcome.standardised(targets), len(targets.values)
    assert values is not None
    orders = [permuted_rows(targets.values, targets.groups, random) for _ in range(_PERMUTATIONS)]
    stack = values[[np.arange(n_rows), *orders]]
    logs, curved = [], []
    for view in views:
        batches = [stack[part] for part in spans(len(stack), 10**7 // view.width // stack.shape[2])]
        tests = [score_tests(view, Labels(part, np.ones(part.shape[:2]))) for part in batches]
        statistics, degrees = map(np.concatenate, zip(*tests, strict=True))
        if targets.groups is not None:  # each column's design effect, as in genomic control
            statistics *= degrees[0] * reciprocal(statistics[1:].mean(axis=0))
        logs.append(log_tails(statistics, degrees))
        curved.append(statistics[0, -1] > _CLEARLY_CURVED * statistics[0, 0])
    observed, permuted = np.hstack(logs)[0], np.sort(np.hstack(logs)[1:], axis=None)
    order = np.argsort(observed, kind="stable")
    # Storey's estimate: the columns that chance puts below a p-value, over those that lie there.
    by_chance = permuted.searchsorted(observed[order] + 1e-9, "right") / _PERMUTATIONS
    rates = np.minimum.accumulate((by_chance / np.arange(1, len(order) + 1))[::-1])[::-1]
    q_values = stats.false_discovery_control(np.exp(observed.clip(max=0)))
    q_values[order] = np.clip(rates, q_values[order], 1)
    is_curved = np.concatenate(curved) & (q_values <= FALSE_DISCOVERY_RATE)
    return pd.DataFrame({"log_p": observed, "q_value": q_values, "curved": is_curved})


def _standardised(numbers: Array, curved: Array, flags: Array) -> Array:
    """A column whose effect is U-shaped becomes its distance from the median."""
    numbers[:, curved] = np.abs(numbers[:, curved] - np.median(numbers[:, curved], axis=0))
    limits = np.where(flags, np.inf, _CLIP)
    return _unit_columns(_unit_columns(numbers).clip(-limits, limits))


def _unit_columns(values: Array | None) -> Array:
    assert values is not None
    deviations = values.std(axis=0) * (np.ptp(values, axis=0) > 0)
    return ((values - values.mean(axis=0)) * reciprocal(deviations)).astype(np.float32)


def _forward_selection(values: Array, targets: Array, count: int) -> Array:
    """Each step takes the column that most lowers the ridge objective, and extends a Cholesky
    factor by it.
    """
    values, count = values - values.mean(axis=0), min(count, values.shape[1])
    covariances = values.T @ (targets - targets.mean(axis=0)) / len(values)
    ridge = _RIDGE * min(_FEW_TARGETS / targets.shape[1], 1)
    variances = np.einsum("ij,ij->j", values, values) / len(values) + ridge
    factor, order = np.zeros((count, values.shape[1]), values.dtype), list[int]()
    for step in range(count):
        gains = np.vecdot(covariances, covariances) / variances
        gains[order] = -1
        order.append(best := int(gains.argmax()))
        products = values[:, best] @ values / len(values) - factor[:step, best] @ factor[:step]
        factor[step] = products / (root := np.sqrt(variances[best]))
        covariances -= np.outer(factor[step], covariances[best] / root)
        variances -= factor[step] ** 2
    return np.array(order)

"""What the report finds: three short answers, and the views and columns that the models use."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import KernelPCA

from kernelweave._arrays import Array
from kernelweave._estimators.fewer_views import fixed_weights
from kernelweave._estimators.fusion import KernelFusion
from kernelweave._evaluation.baselines import alone
from kernelweave._evaluation.result import (
    TITLES,
    Evaluation,
    answer,
    comparison,
    metric_names,
    shown,
    split_scores,
)
from kernelweave._evaluation.study import Study
from kernelweave.inspection import feature_importance, view_importance

_NAMED_VIEWS = 4
# A view leads if it has at least this share of the heaviest one's weight.
_LEADING = 0.5
_MAPPED_ROWS, _SHUFFLED_ROWS = 1000, 100
_FEATURED_VIEWS, _LEADING_FEATURES = 6, 10


@dataclass
class Answer:
    question: str
    headline: str
    detail: str


def how_good(result: Evaluation) -> Answer:
    means, (metric, *others) = result.summary.iloc[0], metric_names(result)
    scores = ", ".join(f"{TITLES[name]} {shown(name, means[name])}" for name in others)
    detail = f"With {scores}. "
    if metric == "accuracy":
        commonest = result.predictions["label"].value_counts(normalize=True).iloc[0]
        detail += f"Always naming the commonest class would be right for {commonest:.1%}."
    else:
        detail += "Always guessing the mean would give an R² of about 0."
    headline = f"{shown(metric, means[metric])} {TITLES[metric]}"
    return Answer("How good is the model?", headline, detail)


def does_combining_help(result: Evaluation) -> Answer:
    question, method = "Does combining views help?", result.summary.index[0]
    if method not in result.differences:
        return Answer(question, "There is one view", "With more, each is also scored alone.")
    return Answer(question, answer(result, method).capitalize(), f"{comparison(result, method)}.")


def which_views(result: Evaluation, losses: pd.DataFrame) -> Answer | None:
    """`losses` has a row for each split and a column for each view that could be dropped."""
    shares = result.view_weights.mean().sort_values(ascending=False)
    if len(shares) < 2:
        return None
    parts = []
    if is_learned := np.ptp(shares) > 1e-9:
        listed = (f"{view} {share:.0%}" for view, share in shares[:_NAMED_VIEWS].items())
        parts.append(f"Share of the weight: {', '.join(listed)}.")
        leading = shares.index[shares >= _LEADING * shares.iloc[0]]
    else:
        parts.append("The model weighs every view equally.")
        leading = shares.index[:0]
    if len(costs := losses.mean().dropna().sort_values(ascending=False)) and costs.iloc[0] > 0:
        is_accuracy = metric_names(result)[0] == "accuracy"
        size = f"{100 * costs.iloc[0]:.1f} points" if is_accuracy else f"{costs.iloc[0]:.3f} in R²"
        parts.append(f"Dropping {costs.index[0]} costs the most, {size}.")
        leading = leading if is_learned else costs.index[costs >= _LEADING * costs.iloc[0]]
    more = len(leading) - _NAMED_VIEWS
    headline = ", ".join(f"“{view}”" for view in leading[:_NAMED_VIEWS])
    headline += f" and {more} more" if more > 0 else ""
    return Answer("Which views matter?", headline or "None stands out", " ".join(parts))


def view_losses(study: Study, result: Evaluation) -> pd.DataFrame:
    """The score lost by fitting without each view, with a row for each split."""
    views, rows = study.layout.names, study.rows
    if len(views) == 2:  # dropping one view leaves the other alone, which is already scored
        scores = split_scores(result)
        without = {view: alone(other) for view, other in zip(views, views[::-1], strict=True)}
        losses = scores.rsub(scores[study.entries[0].name], axis=0)
        return pd.DataFrame({view: losses[m] for view, m in without.items() if m in scores})
    if len(views) < 2 or fixed_weights(study.estimator, views) == {}:
        return pd.DataFrame()
    folds = study.splits if study.test is None else study.training_folds()
    return view_importance(study.estimator, rows.X, rows.targets.y, groups=study.groups, cv=folds)


def leading_features(study: Study, model: Any) -> dict[str, pd.Series]:
    """For the heaviest views of the first split's model, on its training rows."""
    if study.rows.pairwise:
        return {}
    train = next(study.parts())[0]
    counts = dict(zip(study.layout.names, train.present.sum(axis=1), strict=True))
    shares = model.view_weights_
    views = sorted((view for view in shares if counts[view] > 1), key=shares.get, reverse=True)
    found = {
        view: feature_importance(model, train.X, view, max_rows=_SHUFFLED_ROWS)
        for view in views[:_FEATURED_VIEWS]
    }
    leading = {view: importance.nlargest(_LEADING_FEATURES) for view, importance in found.items()}
    return {view: importance for view, importance in leading.items() if importance.max() > 0}


def map_samples(study: Study) -> tuple[Array, Array]:
    """Two coordinates for each of a spread of the samples, and their classes or targets."""
    order = np.argsort(study.rows.targets.values.ravel(), kind="stable")
    count = min(len(order), _MAPPED_ROWS)
    chosen = np.sort(order[np.arange(count) * len(order) // count])
    rows = study.rows.take(chosen, chosen)
    params = study.estimator.get_params(deep=False)
    fusion = KernelFusion(weights="uniform")
    fusion.set_params(**{name: params[name] for name in fusion.get_params() if name in params})
    y = rows.targets.y  # as text, classes that are numbers are not taken for a quantity
    fusion.set_params(rank=None).fit(rows.X, y.astype(str) if rows.targets.strata.any() else y)
    kernel = np.asarray(fusion.transform(rows.X), np.float64)
    projection = KernelPCA(2, kernel="precomputed", random_state=0)
    return projection.fit_transform((kernel + kernel.T) / 2), rows.targets.values.ravel()


def notes(study: Study, result: Evaluation) -> Iterator[str]:
    if len(study.splits) > 1:
        yield f"Mean ± standard deviation over {len(study.splits)} splits."
    if result.differences:
        yield "The plain average gives every kernel of every view the same weight."
        for entry in study.entries[1 : study.n_methods]:
            yield f"{comparison(result, entry.name)}: {answer(result, entry.name)}."
    if not study.rows.present.all():
        yield "Where a sample lacks a view, that view alone guesses from the training labels."

"""The three questions that the report answers first."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernelweave._evaluation.result import (
    TITLES,
    Evaluation,
    answer,
    comparison,
    metric_names,
    shown,
)

_NAMED_VIEWS = 4
# A view leads if it has at least this share of the heaviest one's weight.
_LEADING = 0.5


@dataclass
class Answer:
    question: str
    headline: str
    detail: str


def how_good(result: Evaluation) -> Answer:
    own, (metric, *others) = result.summary.iloc[0], metric_names(result)
    scores = ", ".join(f"{TITLES[name]} {shown(name, own[name])}" for name in others)
    detail = f"With {scores}. "
    if metric == "accuracy":
        commonest = result.predictions["label"].value_counts(normalize=True).iloc[0]
        detail += f"Always naming the commonest class would be right for {commonest:.1%}."
    else:
        detail += "Always guessing the mean would give an R² of about 0."
    headline = f"{shown(metric, own[metric])} {TITLES[metric]}"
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

"""The short answers at the top of an evaluation's report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kernelweave._evaluation import statements
from kernelweave._evaluation.findings import Findings
from kernelweave._report.page import Answer

_NAMED_VIEWS = 4
# A view leads if it has at least this share of the first one's weight or cost.
_LEADING = 0.5


def answers(findings: Findings) -> Iterator[Answer]:
    if not findings.above_chance:
        detail = f"{statements.against_chance(findings)} {statements.NAMES_NOTHING}"
        yield Answer("Was anything found?", "Not above chance", detail)
        yield _how_good(findings)
        return
    yield _how_good(findings)
    yield _does_combining_help(findings)
    gain = findings.against_reference(findings.lead)
    if gain is not None:
        yield Answer(
            question=f"What is added to {findings.question.reference_name}?",
            headline=statements.reference_answer(gain).capitalize(),
            detail=f"{statements.over_reference(findings, gain)}.",
        )
    if findings.view_weights.shape[1] > 1:
        yield _which_views(findings)


def _how_good(findings: Findings) -> Answer:
    form = findings.form(findings.lead)
    headline = f"{form.shown(findings.first.means[findings.lead])} {form.title}"
    low, high = findings.first.intervals[findings.lead]
    detail = f"95% interval {form.shown(low)} to {form.shown(high)}."
    if findings.above_chance:
        detail += f" {statements.against_chance(findings, stated=findings.lead)}"
    return Answer("How good is the model?", headline, detail)


def _does_combining_help(findings: Findings) -> Answer:
    question = "Does combining views help?"
    if not findings.singles:
        return Answer(question, "There is one view", "With more, each is also scored alone.")
    name = findings.first.name
    gain = findings.against_best_view(findings.lead)[name]
    detail = statements.over_best_view(name, gain, findings.form(findings.lead))
    return Answer(question, statements.best_view_answer(gain).capitalize(), f"{detail}.")


def _which_views(findings: Findings) -> Answer:
    """The heaviest views, or if all weigh the same, those that cost the most to drop."""
    shares = findings.view_weights.mean().sort_values(ascending=False)
    are_equal = np.ptp(shares) <= 1e-9
    if are_equal:
        detail = "The model weighs every view equally."
        leading = []
    else:
        listed = [f"{view} {share:.0%}" for view, share in shares[:_NAMED_VIEWS].items()]
        detail = f"Share of the weight: {', '.join(listed)}."
        leading = _leading(shares)

    costs = findings.view_losses().mean().dropna().sort_values(ascending=False)
    if len(costs) and costs.iloc[0] > 0:
        form = findings.form(findings.lead)
        size = form.change(costs.iloc[0]).removeprefix("+")
        detail += f" Dropping {costs.index[0]} costs the most, {size} {form.unit_of_change}."
        if are_equal:
            leading = _leading(costs)

    headline = ", ".join(f"“{view}”" for view in leading[:_NAMED_VIEWS])
    if len(leading) > _NAMED_VIEWS:
        headline += f" and {len(leading) - _NAMED_VIEWS} more"
    return Answer("Which views matter?", headline or "None stands out", detail)


def _leading(descending: pd.Series) -> list[str]:
    return list(descending.index[descending >= _LEADING * descending.iloc[0]])

"""The short answers at the top of an evaluation's report."""

from collections.abc import Iterator

import numpy as np

from kernelweave._evaluation import statements
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.metrics import METRICS
from kernelweave._report.page import Answer

_NAMED_VIEWS = 4
# A view leads if it has at least this share of the heaviest one's weight.
_LEADING = 0.5


def answers(findings: Findings) -> Iterator[Answer]:
    if not findings.above_chance:
        detail = f"{statements.against_chance(findings)} {statements.NAMES_NOTHING}"
        yield Answer("Was anything found?", "Not above chance", detail)
    yield _how_good(findings)
    if not findings.above_chance:
        return
    yield _does_combining_help(findings)
    if gain := findings.against_reference(findings.lead):
        headline = statements.reference_answer(gain).capitalize()
        question = f"What is added to {findings.reference}?"
        yield Answer(question, headline, f"{statements.over_reference(findings, gain)}.")
    if findings.view_weights.shape[1] > 1:
        yield _which_views(findings)


def _how_good(findings: Findings) -> Answer:
    lead = METRICS[findings.lead]
    headline = f"{lead.shown(findings.means[findings.lead].iloc[0])} {lead.title}"
    detail = "95% interval {} to {}.".format(*map(lead.shown, findings.intervals[findings.lead]))
    if findings.above_chance:
        detail += f" {statements.against_chance(findings)}"
    return Answer("How good is the model?", headline, detail)


def _does_combining_help(findings: Findings) -> Answer:
    question, metric = "Does combining views help?", findings.lead
    if not (gain := findings.against_best_view(metric).get(findings.first)):
        return Answer(question, "There is one view", "With more, each is also scored alone.")
    detail = f"{statements.comparison(findings.first, gain, metric)}."
    return Answer(question, statements.answer(gain).capitalize(), detail)


def _which_views(findings: Findings) -> Answer:
    shares, metric = findings.view_weights.mean().sort_values(ascending=False), findings.lead
    if is_learned := np.ptp(shares) > 1e-9:
        listed = (f"{view} {share:.0%}" for view, share in shares[:_NAMED_VIEWS].items())
        detail = f"Share of the weight: {', '.join(listed)}."
        leading = shares.index[shares >= _LEADING * shares.iloc[0]]
    else:
        detail, leading = "The model weighs every view equally.", shares.index[:0]
    costs = findings.view_losses().mean().dropna().sort_values(ascending=False)
    if len(costs) and costs.iloc[0] > 0:
        size = METRICS[metric].change(costs.iloc[0]).removeprefix("+")
        detail += (
            f" Dropping {costs.index[0]} costs the most, {size} {METRICS[metric].unit_of_change}."
        )
        leading = leading if is_learned else costs.index[costs >= _LEADING * costs.iloc[0]]
    more = len(leading) - _NAMED_VIEWS
    headline = ", ".join(f"“{view}”" for view in leading[:_NAMED_VIEWS])
    headline += f" and {more} more" if more > 0 else ""
    return Answer("Which views matter?", headline or "None stands out", detail)

"""The findings in words, for the terminal and the report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kernelweave._checks import counted
from kernelweave._evaluation.findings import SIGNATURE, Findings
from kernelweave._evaluation.metrics import METRICS
from kernelweave._evaluation.scoreboard import Difference

LISTED_VIEWS = 20
NAMES_NOTHING = "Whatever views or features it relies on may be noise, so none is named."


def as_text(findings: Findings) -> str:
    table = cells(findings)
    spread = ": mean ± standard deviation" if len(findings.design.splits) > 1 else ""
    lines = [findings.design.description + spread, "", *_aligned(table), *omitted(findings), ""]
    lines += [with_intervals(findings), *detection(findings)]
    if not findings.above_chance:
        return "\n".join([f"{against_chance(findings)} {NAMES_NOTHING}", "", *lines])
    lines += [against_chance(findings), *comparisons(findings)]
    if len(shares := findings.view_weights.mean()) > 1:
        shown = shares if len(shares) <= LISTED_VIEWS else shares.nlargest(LISTED_VIEWS // 2)
        listed = ", ".join(f"{view} {share:.2f}" for view, share in shown.items())
        more = f", and {len(shares) - len(shown):,} lighter ones" * (len(shown) < len(shares))
        lines.append(f"View weights: {listed}{more}")
    if findings.signature is not None:
        lines += ["", signature(findings)]
        lines += _aligned(signature_cells(findings)) if len(findings.signature) else []
    return "\n".join(lines)


def _aligned(table: pd.DataFrame) -> list[str]:
    rows = [["", *table.columns], *([str(name), *row] for name, row in table.iterrows())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def listed_names(findings: Findings) -> list[str]:
    """Of many views, the leading ones; or none, where the lead would be luck."""
    if len(findings.singles) <= LISTED_VIEWS:
        return findings.names
    scores = findings.means[findings.lead][list(findings.singles)] * METRICS[findings.lead].sign
    return [*findings.methods, *scores.nlargest(LISTED_VIEWS // 2 * findings.above_chance).index]


def omitted(findings: Findings) -> list[str]:
    count = len(findings.names) - len(listed_names(findings))
    note = f"The scores of {count:,} more single views are in the summary, --scores and --json."
    return [note] if count else []


def cells(findings: Findings) -> pd.DataFrame:
    """Each mean with its spread, as text."""
    names, board = listed_names(findings), findings.board
    shown = [findings.lead, *(name for name in findings.means if METRICS[name].in_table)]

    def cell(name: str, metric: str) -> str:
        spread, form = board.by_split(name)[metric].std(), METRICS[metric].shown
        has_spread = np.isfinite(spread) and metric not in board.undefined(name)
        return form(findings.means[metric][name]) + f" ± {form(spread, '')}" * bool(has_spread)

    return pd.DataFrame({METRICS[m].title: [cell(name, m) for name in names] for m in shown}, names)


def with_interval(findings: Findings, metric: str, name: str | None = None) -> str:
    form = METRICS[metric]
    low, high = (findings.board.intervals(name) if name else findings.intervals)[metric]
    value = form.shown(findings.means[metric][name or findings.first])
    return f"{form.title} {value} ({form.shown(low, '')} to {form.shown(high, '')})"


def with_intervals(findings: Findings) -> str:
    metrics = dict.fromkeys([findings.lead, *findings.means])
    main = [
        with_interval(findings, name)
        for name in metrics
        if METRICS[name].in_table or name == findings.lead
    ]
    return f"{findings.first}, with 95% intervals: {', '.join(main)}."


def detection(findings: Findings) -> Iterator[str]:
    if not (metrics := [name for name in findings.means if not METRICS[name].in_table]):
        return
    outcome = findings.board.outcome
    label = outcome.decode(np.array([outcome.positive]))[0]  # type: ignore[attr-defined]
    yield f"Detecting {label}: {', '.join(with_interval(findings, name) for name in metrics)}."
    if name := findings.thresholded:
        reached = ", ".join(with_interval(findings, metric, name) for metric in metrics[:3])
        yield (
            f"{name}, by a threshold from each split's training rows, near p({label}) = "
            f"{findings.threshold:.3g}: {reached}."
        )


def against_chance(findings: Findings) -> str:
    metric = findings.tested_metric
    chance = METRICS[metric].shown(findings.chance[metric])
    evidence = f"{with_interval(findings, metric)}, where chance is {chance}"
    if findings.p_value is not None:
        evidence += (
            f"; p = {findings.p_value:.2g} in {counted(len(findings.permuted), 'permutation')}"
        )
    return f"The model is {'' if findings.above_chance else 'not '}above chance: {evidence}."


def comparisons(findings: Findings) -> Iterator[str]:
    for metric in dict.fromkeys([findings.lead, findings.metric]):
        differences = findings.against_best_view(metric)
        for name in findings.methods[: findings.n_given] if differences else ():
            yield f"{comparison(name, differences[name], metric)}: {answer(differences[name])}."
    if gain := findings.against_reference(findings.lead):
        yield f"{over_reference(findings, gain)}: {reference_answer(gain)}."
    yield from against_rivals(findings)


def against_rivals(findings: Findings) -> Iterator[str]:
    if findings.rivals:
        best = findings.board.best(findings.rivals, findings.lead)
        gain = findings.board.difference(findings.first, best, findings.lead)
        size = change(gain, findings.lead)
        yield f"{findings.first} against {best}, the best other method: {size}: {gain.verdict}."


def change(difference: Difference, metric: str) -> str:
    """In the metric's own direction, so a lower error is a minus."""
    form = METRICS[metric]
    low, high = sorted([form.sign * difference.low, form.sign * difference.high])
    size = f"{form.change(form.sign * difference.mean)} {form.unit_of_change}"
    return f"{size} (95% interval {form.change(low)} to {form.change(high)})"


def comparison(name: str, difference: Difference, metric: str) -> str:
    return f"{name} against {difference.baseline}, the best view: {change(difference, metric)}"


def answer(difference: Difference) -> str:
    words = {"better": "combining views helps", "worse": "the best view alone does better"}
    return words.get(difference.verdict, difference.verdict)


def over_reference(findings: Findings, gain: Difference) -> str:
    return f"{findings.first} against {gain.baseline}, the reference: {change(gain, findings.lead)}"


def reference_answer(gain: Difference) -> str:
    words = {"better": "the other views add to it", "worse": "the reference alone does better"}
    return words.get(gain.verdict, "no clear gain")


def signature(findings: Findings) -> str:
    assert findings.signature is not None
    if not len(findings.signature):
        return "The signature is empty: no single feature is associated beyond chance."
    return (
        f"A signature of {counted(len(findings.signature), 'feature')}, chosen on all samples. "
        f"Chosen anew in each split, it has {with_interval(findings, findings.lead, SIGNATURE)}."
    )


def signature_cells(findings: Findings) -> pd.DataFrame:
    assert findings.signature is not None
    table = findings.signature.set_axis(range(1, len(findings.signature) + 1))
    numbers = {
        "stability": table["stability"].map("{:.0%}".format),
        "q_value": table["q_value"].map("{:.1g}".format),
    }
    return table.assign(**numbers).rename(columns={"q_value": "q-value"})

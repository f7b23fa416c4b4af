"""The findings in words, for the terminal and the report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from kernelweave._checks import counted
from kernelweave._evaluation.findings import Findings, SignatureFindings
from kernelweave._evaluation.scoreboard import Difference, Scores, best_of
from kernelweave._fit.signature.dependence import are_sites
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._transforms.screening import FALSE_DISCOVERY_RATE

LISTED_VIEWS = 20
_LISTED_OF_MORE = 10
_LISTED_GROUPS = 20
NAMES_NOTHING = "Whatever views or features it relies on may be noise, so none is named."


def as_text(findings: Findings) -> str:
    """What printing an `Evaluation` gives."""
    heading = findings.design.description
    if len(findings.design.splits) > 1:
        heading += ": mean ± standard deviation"
    lines = [heading, ""]
    lines += _aligned(cells(findings))
    lines += omitted(findings)
    by_group = group_cells(findings)
    if by_group is not None:
        lines += ["", f"{findings.first.name} in each group, while it was held out:"]
        lines += _aligned(by_group)
    lines += ["", with_intervals(findings)]
    lines += detection(findings)
    if not findings.above_chance:
        verdict = f"{against_chance(findings)} {NAMES_NOTHING}"
        return "\n".join([verdict, "", *lines])

    lines.append(against_chance(findings))
    lines += comparisons(findings)
    if findings.view_weights.shape[1] > 1:
        lines.append(_view_weights(findings.view_weights.mean()))
    if findings.signature is not None:
        lines += ["", *signature(findings, findings.signature)]
        if len(findings.signature.table):
            lines += _aligned(signature_cells(findings, findings.signature))
        lines += findings.signature.cautions
    return "\n".join(lines)


def _aligned(table: pd.DataFrame) -> list[str]:
    """A table of text as lines, with its columns flush left."""
    rows = [["", *table.columns]]
    rows += [[str(name), *row] for name, row in table.iterrows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _view_weights(shares: pd.Series) -> str:
    shown = shares if len(shares) <= LISTED_VIEWS else shares.nlargest(_LISTED_OF_MORE)
    text = ", ".join(f"{view} {share:.2f}" for view, share in shown.items())
    if len(shown) < len(shares):
        text += f", and {len(shares) - len(shown):,} lighter ones"
    return f"View weights: {text}"


# The table of scores


def listed(findings: Findings) -> list[Scores]:
    """The rows that a table shows. Of many single views, those are the leading ones."""
    singles = list(findings.singles.values())
    if len(singles) <= LISTED_VIEWS:
        return findings.methods + singles
    if not findings.above_chance:  # any view's lead would be luck
        return findings.methods
    sign = findings.form(findings.lead).sign
    merits = pd.Series([sign * single.means[findings.lead] for single in singles])
    return findings.methods + [singles[k] for k in merits.nlargest(_LISTED_OF_MORE).index]


def omitted(findings: Findings) -> list[str]:
    """A note on the rows that a table leaves out, if there are any."""
    count = len(findings.scores) - len(listed(findings))
    if not count:
        return []
    return [f"The scores of {count:,} more single views are in the summary, --scores and --json."]


def _main_metrics(findings: Findings) -> list[str]:
    """The leading metric, and the others that a table shows."""
    others = [name for name in findings.means if name != findings.lead]
    return [findings.lead] + [name for name in others if findings.form(name).in_table]


def cells(findings: Findings) -> pd.DataFrame:
    """Each mean with its spread between splits, as text."""
    rows = listed(findings)
    columns = {}
    for metric in _main_metrics(findings):
        form = findings.form(metric)
        columns[form.title] = [_cell(scores, metric, form) for scores in rows]
    return pd.DataFrame(columns, index=[_title(findings, scores) for scores in rows])


def _title(findings: Findings, scores: Scores) -> str:
    """A row's name, with the class to detect if it states a sensitivity or a specificity."""
    if findings.thresholded is None or scores is not findings.thresholded.scores:
        return scores.name
    assert findings.scorer.detection is not None
    return f"{scores.name} for {findings.scorer.detection.label}"


def _cell(scores: Scores, metric: str, form: Metric) -> str:
    text = form.shown(scores.means[metric])
    spread = scores.values(metric).std()
    if np.isfinite(spread):
        text += f" ± {form.shown(spread, unit='')}"
    return text


def group_cells(findings: Findings) -> pd.DataFrame | None:
    """The first method's scores in each group as text, if there are few enough to list."""
    groups = findings.by_group
    if groups is None or groups.n_groups > _LISTED_GROUPS or groups.table is None:
        return None
    columns = {"samples": groups.table["n_samples"].map("{:,}".format)}
    for metric in _main_metrics(findings):
        form = findings.form(metric)
        scores = groups.table[metric]
        # Of one class, a mean over classes says no more than the accuracy.
        if scores.notna().any() and (groups.are_mixed or not form.needs_every_stratum):
            columns[form.title] = scores.map(form.shown)
    return pd.DataFrame(columns)


# Scores with their intervals


def _with_intervals(scores: Scores, metrics: list[str], names_class: bool = True) -> str:
    scorer = scores.board.scorer
    parts = []
    for metric in metrics:
        form = scorer.form(metric) if names_class else scorer.metrics[metric]
        form = form.near(scores.means[metric])
        low, high = scores.intervals[metric]
        interval = f"{form.shown(low, unit='')} to {form.shown(high, unit='')}"
        parts.append(f"{form.title} {form.shown(scores.means[metric])} ({interval})")
    return ", ".join(parts)


def with_intervals(findings: Findings) -> str:
    scores = _with_intervals(findings.first, _main_metrics(findings))
    return f"{findings.first.name}, with 95% intervals: {scores}."


def detection(findings: Findings) -> Iterator[str]:
    """How well the positive one of two classes is detected."""
    if findings.scorer.detection is None:
        return
    label = findings.scorer.detection.label
    metrics = [name for name in findings.means if not findings.form(name).in_table]
    yield f"Detecting {label}: {_with_intervals(findings.first, metrics, names_class=False)}."
    thresholded = findings.thresholded
    if thresholded is not None:
        metrics = ["sensitivity", "specificity", "precision"]
        reached = _with_intervals(thresholded.scores, metrics, names_class=False)
        yield (
            f"{_title(findings, thresholded.scores)}, by a threshold from each split's training "
            f"rows, near p({label}) = {thresholded.threshold:.3g}: {reached}."
        )
    yield findings.scorer.detection.alternative


def against_chance(findings: Findings, stated: str | None = None) -> str:
    """The verdict and its evidence. The score in the metric `stated` is not given again."""
    metric = findings.tested_metric
    form = findings.form(metric)
    verdict = "above chance" if findings.above_chance else "not above chance"
    within = findings.chance_within_groups
    if within is None:
        chance = form.shown(findings.chance[metric])
        evidence = f"{_with_intervals(findings.first, [metric])}, where chance is {chance}"
        if metric == stated:
            evidence = f"a guess would score {chance}"
    else:
        verdict += " within the groups"
        evidence = (
            f"{form.title} {form.shown(findings.first.means[metric])}, where labels that are "
            f"shuffled in each group give {form.shown(within.mean)}, and up to "
            f"{form.shown(min(within.highest, form.best))}"
        )
        if findings.above_chance and findings.first.means[metric] <= findings.chance[metric]:
            evidence += f"; yet a guess would score {form.shown(findings.chance[metric])}"
    if findings.p_value is not None:
        permutations = counted(len(findings.permuted), "permutation")
        evidence += f"; p = {findings.p_value:.2g} in {permutations}"
    statement = f"The model is {verdict}: {evidence}."
    if findings.only_tells_groups_apart:
        statement += " Within the groups it is not, so it may only tell one group from another."
    if findings.by_group is not None and findings.has_too_few_groups:
        statement += (
            f" It was tested on {counted(findings.by_group.n_groups, 'group')}, and so few cannot "
            "show how it carries over to new ones."
        )
    return statement


# Differences


def comparisons(findings: Findings) -> Iterator[str]:
    """The user's methods against the best view, and the first against the reference and rivals."""
    if findings.singles:
        for metric in dict.fromkeys([findings.lead, findings.metric]):
            differences = findings.against_best_view(metric)
            for method in findings.given:
                gain = differences[method.name]
                statement = over_best_view(method.name, gain, findings.form(metric))
                yield f"{statement}: {best_view_answer(gain)}."
    added = findings.against_reference(findings.lead)
    if added is not None:
        yield f"{over_reference(findings, added)}: {reference_answer(added)}."
    if findings.rivals:
        yield _against_rivals(findings)


def _against_rivals(findings: Findings) -> str:
    best = best_of(findings.rivals, findings.lead)
    gain = findings.first.against(best, findings.lead)
    size = _change(gain, findings.form(findings.lead))
    return (
        f"{findings.first.name} against {best.name}, the best other method: {size}: {gain.verdict}."
    )


def _change(gain: Difference, form: Metric) -> str:
    """A difference in the metric's own direction, so that a lower error is a minus."""
    low, high = sorted([form.sign * gain.low, form.sign * gain.high])
    size = f"{form.change(form.sign * gain.mean)} {form.unit_of_change}"
    return f"{size} (95% interval {form.change(low)} to {form.change(high)})"


def over_best_view(name: str, gain: Difference, form: Metric) -> str:
    return f"{name} against {gain.baseline}, the best view: {_change(gain, form)}"


def best_view_answer(gain: Difference) -> str:
    words = {"better": "combining views helps", "worse": "the best view alone does better"}
    return words.get(gain.verdict, gain.verdict)


def over_reference(findings: Findings, gain: Difference) -> str:
    size = _change(gain, findings.form(findings.lead))
    return f"{findings.first.name} against {gain.baseline}, the reference: {size}"


def reference_answer(gain: Difference) -> str:
    words = {"better": "the other views add to it", "worse": "the reference alone does better"}
    return words.get(gain.verdict, "no clear gain")


# The signature


def signature_given(findings: Findings) -> str:
    """What the signature is found given, in words: the reference, the groups, both or nothing."""
    known = [findings.question.reference_name]
    if are_sites(findings.design.rows.targets):
        known.append("the groups")
    return " and ".join(filter(None, known))


def given(known: str) -> str:
    """A clause that names what is known, if anything is."""
    return f", given {known}" if known else ""


def signature(findings: Findings, found: SignatureFindings) -> Iterator[str]:
    clause = given(signature_given(findings))
    has_test_set = findings.design.test is not None
    if len(found.table):
        samples = "the training samples" if has_test_set else "all samples"
        tested = "On the test set" if has_test_set else "Chosen anew in each split"
        yield (
            f"A signature of {counted(len(found.table), 'feature')}, chosen on {samples}{clause}. "
            f"{tested}, it alone has {_with_intervals(found.scores, [findings.lead])}."
        )
    else:
        yield f"The signature is empty: no single feature is associated beyond chance{clause}."
    n_weak = (found.table["q_value"] > FALSE_DISCOVERY_RATE).sum()
    if n_weak:
        yield (
            f"Its size was fixed, and {counted(n_weak, 'feature')} with a q-value above "
            f"{FALSE_DISCOVERY_RATE} may be in it by chance."
        )
    if set(found.sizes) != {len(found.table)}:
        guesses = " An empty one guesses from the training labels." if 0 in found.sizes else ""
        yield f"The sizes of the splits' own panels were {_sizes(found.sizes)}.{guesses}"


def _sizes(sizes: list[int]) -> str:
    if len(sizes) <= _LISTED_OF_MORE:
        return ", ".join(map(str, sizes))
    return f"{min(sizes)} to {max(sizes)}, with a median of {np.median(sizes):g}"


def signature_cells(findings: Findings, found: SignatureFindings) -> pd.DataFrame:
    """The signature's table as text, ranked from 1."""
    table = found.table.set_axis(range(1, len(found.table) + 1))
    cells = table[["view", "feature", "direction"]].copy()
    effects = table[["effect", "lower", "upper"]].itertuples(index=False)
    cells[findings.scorer.effect.title] = [
        "{:.2f} ({:.2f} to {:.2f})".format(*row) for row in effects
    ]
    cells["stability"] = table["stability"].map("{:.0%}".format)
    cells["q-value"] = table["q_value"].map("{:.1g}".format)
    return cells

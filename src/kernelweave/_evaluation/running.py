"""Running a study: every method on every split, gathered into its findings."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from kernelweave._evaluation import baselines
from kernelweave._evaluation.baselines import SIGNATURE, Entry
from kernelweave._evaluation.depth import warn_if_depth_predicts
from kernelweave._evaluation.findings import Findings, SignatureFindings, Thresholded
from kernelweave._evaluation.fits import (
    PanelFits,
    PanelPredictions,
    PermutedFits,
    SplitFit,
    Tested,
)
from kernelweave._evaluation.missingness import warn_if_missingness_predicts
from kernelweave._evaluation.scoreboard import Scoreboard, Scores
from kernelweave._evaluation.sharing import Batch, Runner, runner_for
from kernelweave._evaluation.study import MANY_VIEWS, Study

_DROPPED_OF_MANY = 5


def run_study(study: Study, verbose: int, for_report: bool) -> Findings:
    """Fit and score everything. A report also needs a model, and fits without each view."""
    study.design.check(study.scorer)
    targets = study.rows.targets
    warn_if_missingness_predicts(study.rows.present, targets.outcome, targets.values)
    if study.layout is not None:
        warn_if_depth_predicts(study.layout)
    with runner_for(study, verbose) as runner:
        findings = _compare(study, runner, keeps_model=for_report)
        if for_report and findings.above_chance:
            findings.without_view = _without_views(study, runner, findings)
    return findings


def _compare(study: Study, runner: Runner, keeps_model: bool) -> Findings:
    question = study.question
    first, *others = study.entries
    fits = {first.name: _split_fits(study, first, question.threshold, keeps_model)}
    for entry in others:
        fits[entry.name] = _split_fits(study, entry)
    panels = _panel_fits(study)
    permutations = _permuted_fits(study, first)
    runner.run([*fits.values(), panels, permutations])

    board = study.design.scoreboard(study.scorer)
    scores = {name: _scores(name, board, batch.results) for name, batch in fits.items()}
    first_fits = fits[first.name].results
    splits = pd.RangeIndex(1, len(first_fits) + 1, name="split")
    return Findings(
        question,
        study.design,
        study.metric,
        given=[scores[entry.name] for entry in study.given],
        baselines=[scores[entry.name] for entry in study.baselines],
        singles={view: scores[entry.name] for view, entry in study.singles.items()},
        view_weights=pd.DataFrame([fit.view_weights for fit in first_fits], index=splits),
        permuted=pd.DataFrame(permutations.results),
        thresholded=_thresholded(study, board, first_fits),
        signature=_signature(study, board, panels.results),
        first_model=first_fits[0].model,
    )


def _split_fits(
    study: Study, entry: Entry, target: Mapping[str, float] | None = None, keeps_model: bool = False
) -> Batch[Tested]:
    """The entry on every split. Only the first split's model is ever kept."""
    splits = range(len(study.design.splits))
    jobs = [SplitFit(study.design, study.scorer, entry, split, target) for split in splits]
    jobs[0].keeps_model = keeps_model
    return Batch(jobs)


def _panel_fits(study: Study) -> Batch[PanelPredictions]:
    plan = study.signature
    if plan is None:
        return Batch([])
    splits = range(len(study.design.splits))
    return Batch([PanelFits(study.design, study.scorer, plan, split) for split in splits])


def _permuted_fits(study: Study, entry: Entry) -> Batch[dict[str, float]]:
    seed = study.question.random_state
    numbers = range(study.question.permutations)
    return Batch([PermutedFits(study.design, study.scorer, entry, seed, k) for k in numbers])


def _scores(name: str, board: Scoreboard, fits: Sequence[Tested]) -> Scores:
    return Scores(name, board, [fit.prediction for fit in fits])


def _thresholded(study: Study, board: Scoreboard, fits: Sequence[Tested]) -> Thresholded | None:
    """The first method's predictions at each split's own threshold, if a target was given."""
    target = study.question.threshold
    detection = study.scorer.detection
    if target is None or detection is None:
        return None
    (metric,) = target
    name = f"{study.given[0].name} at {100 * target[metric]:g}% {metric}"
    predictions = [detection.at_threshold(fit.prediction, fit.threshold) for fit in fits]
    median = float(np.median([fit.threshold for fit in fits]))
    return Thresholded(Scores(name, board, predictions), detection.on_positive(median))


def _signature(
    study: Study, board: Scoreboard, by_split: Sequence[PanelPredictions]
) -> SignatureFindings | None:
    """The signature of all rows and the scores of each split's own, if one was asked for."""
    plan = study.signature
    if plan is None:
        return None
    scores = Scores(SIGNATURE, board, [split.signature for split in by_split])
    by_size = {}
    # The splits' texts may differ in how many words they have.
    fewest = min((split.by_size for split in by_split), key=len)
    for size in fewest:
        predictions = [split.by_size[size] for split in by_split]
        by_size[size] = Scores(f"panel of {size}", board, predictions)
    sizes = [split.size for split in by_split]
    return SignatureFindings(plan.table, plan.cautions, scores, sizes, by_size)


def _without_views(study: Study, runner: Runner, findings: Findings) -> dict[str, Scores]:
    """The first method's scores without each view, or without each of the heaviest of many."""
    if study.ours is None or not study.judges_ours:
        return {}
    views = list(findings.singles)
    if len(study.views) <= 2:
        if len(views) < 2:
            return {}
        # Dropping one of two views leaves the other alone, which is already scored.
        one, other = views
        return {one: findings.singles[other], other: findings.singles[one]}
    if len(views) > MANY_VIEWS:
        views = list(findings.view_weights[views].mean().nlargest(_DROPPED_OF_MANY).index)
    entries = baselines.without_each(study.ours, study.views, views)
    fits = {view: _split_fits(study, entry) for view, entry in entries.items()}
    runner.run(list(fits.values()))
    board = findings.first.board
    return {view: _scores(entry.name, board, fits[view].results) for view, entry in entries.items()}

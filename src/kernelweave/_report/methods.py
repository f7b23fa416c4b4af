"""What an evaluation ran, as a paragraph for a paper."""

from collections.abc import Iterator

from kernelweave._checks import counted
from kernelweave._evaluation.baselines import last_step
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.statements import signature_given
from kernelweave._evaluation.study import Study
from kernelweave._phrases import in_series, phrase_of
from kernelweave._report.model_sentences import model_sentences


def methods_paragraph(study: Study, findings: Findings) -> str:
    """The model, and after an empty line how it was judged."""
    model = " ".join(_the_model(study, findings))
    judgement = [
        *_the_protocol(study),
        *_the_comparison(findings),
        *_the_intervals(findings),
        *_the_tests(findings),
    ]
    return f"{model}\n\n{' '.join(judgement)}"


def _the_model(study: Study, findings: Findings) -> Iterator[str]:
    data = counted(len(study.rows), "sample")
    labels = study.scorer.summary(study.rows.targets.values)
    if labels:
        data += f" ({labels})"
    if len(study.views) > 1:
        data += f" with {len(study.views):,} views"
    yield f"We fitted {phrase_of(last_step(study.given[0].estimator))} to {data}."
    if findings.first_model is not None:
        which = "The first split's model" if len(study.design.splits) > 1 else "The fitted model"
        yield from model_sentences(findings.first_model, study.rows, which)


def _the_protocol(study: Study) -> Iterator[str]:
    protocol = study.design.description
    yield (
        f"Performance was estimated from {protocol[0].lower()}{protocol[1:]} (random seed "
        f"{study.question.random_state}). Any preprocessing and tuning were repeated within the "
        "training samples of each split."
    )
    if study.scorer.detection is not None:
        yield f"Sensitivity and precision are for detecting “{study.scorer.detection.label}”."
    if study.scorer.metrics_sentence:
        yield study.scorer.metrics_sentence


def _the_comparison(findings: Findings) -> Iterator[str]:
    if findings.singles:
        yield "Each view alone, and all kernels at equal weights, were scored on the same splits."
    if findings.question.reference:
        yield f"The reference was {findings.question.reference_name}."
    if findings.rivals:
        names = ", ".join(rival.name for rival in findings.rivals)
        yield f"The same splits were used for these other methods: {names}."


def _the_intervals(findings: Findings) -> Iterator[str]:
    """The kinds of interval that the report shows, and no others."""
    has_splits = len(findings.design.splits) > 1
    widened = ", widened as the splits share training samples" if has_splits else ""
    yield f"The 95% intervals come from a jackknife over {findings.design.units}{widened}."
    forms = [findings.scorer.metrics[metric] for metric in findings.means]
    shares = in_series(form.title for form in forms if form.is_share)
    errors = in_series(form.title for form in forms if not form.is_share)
    if shares:
        subject = f"For {shares} they" if errors else "They"
        yield (
            f"{subject} are Wilson intervals at the effective sample size (Korn and Graubard, "
            "1998)."
        )
    if errors:
        subject = f"For the {errors} they" if shares else "They"
        yield f"{subject} are symmetric in the logarithm of the error."
    shows_differences = findings.above_chance and bool(findings.singles or findings.rivals)
    is_pooled = all(map(findings.first.is_pooled, [findings.lead, findings.metric]))
    if shows_differences and has_splits and not is_pooled:
        yield (
            "Those of differences between methods are no narrower than the corrected resampled t "
            "interval (Nadeau and Bengio, 2003)."
        )


def _the_tests(findings: Findings) -> Iterator[str]:
    metric = findings.form(findings.tested_metric).title
    if len(findings.permuted):
        permutations = f"{counted(len(findings.permuted), 'permutation')} of the labels"
        if findings.design.rows.targets.groups is not None:
            permutations += ", which respected the groups"
        elif findings.design.steps is not None:
            permutations += ", which moved whole stretches of time"
        yield (
            f"The model's score in {metric} was tested against {permutations}, repeating the "
            "whole procedure each time (Ojala and Garriga, 2010)."
        )
    if findings.chance_within_groups is not None:
        yield (
            f"As the groups were few, the {metric} was compared with that of the same held-out "
            "predictions on labels that were shuffled within each group."
        )
    elif not findings.permutations_decide:
        yield f"The comparison with chance rests on the interval for {metric}."
    if findings.thresholded is not None:
        yield "The decision threshold was chosen on held-out scores within each training set."
    if findings.signature is not None:
        yield from _the_signature(findings)


def _the_signature(findings: Findings) -> Iterator[str]:
    yield (
        "The signature holds the features that forward selection took earliest on 100 random "
        "halves of the data (Meinshausen and Bühlmann, 2010), and was scored by repeating the "
        "selection within each training set. Its q-values come from rank tests of all features "
        "(Benjamini and Hochberg, 1995), checked against permuted labels."
    )
    known = signature_given(findings)
    if known:
        yield (
            f"Features and labels were first regressed on {known}, and the labels' residuals were "
            "permuted among samples that were alike in that respect."
        )
    yield (
        f"Each feature's effect is a {findings.scorer.effect.title}, after its wild values were "
        "winsorised, with a 95% interval from a sandwich estimate of its variance."
    )

"""What an evaluation ran, as a paragraph for a paper."""

from collections.abc import Iterator

from kernelweave._checks import counted
from kernelweave._evaluation.baselines import method_name
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.study import Study

_MODELS = {
    "MKMED": "multi-kernel maximum entropy discrimination (Chao and Sun, 2016)",
    "MVMED": "multi-view maximum entropy discrimination (Sun and Chao, 2013)",
    "SVM-2K": "SVM-2K (Farquhar et al., 2005)",
    "MKL": "multiple kernel learning (Gönen and Alpaydın, 2011)",
    "EMKL": "effective multiple kernel learning (Niu and Duan, 2019)",
    "MKLSurvival": "proportional hazards regression (Cox, 1972) on a combined kernel, with Efron's "
    "handling of ties (Efron, 1977)",
}


def methods_paragraph(study: Study, findings: Findings) -> str:
    sentences = [
        *_the_model(study),
        *_the_comparison(findings),
        *_the_intervals(findings),
        *_the_tests(findings),
    ]
    return " ".join(sentences)


def _the_model(study: Study) -> Iterator[str]:
    name = method_name(study.given[0].estimator)
    data = counted(len(study.rows), "sample")
    if len(study.views) > 1:
        data += f" with {len(study.views):,} views"
    yield f"We fitted {_MODELS.get(name, name)} to {data}."
    protocol = study.design.description
    yield (
        f"Performance was estimated from {protocol[0].lower()}{protocol[1:]} (random seed "
        f"{study.question.random_state}). Any preprocessing and tuning were repeated within the "
        "training samples of each split."
    )
    if study.scorer.metrics_sentence:
        yield study.scorer.metrics_sentence


def _the_comparison(findings: Findings) -> Iterator[str]:
    if findings.singles:
        yield "Each view alone, and all kernels at equal weights, were scored on the same splits."
    if findings.question.reference:
        yield f"The view {findings.question.reference} was the reference."
    if findings.rivals:
        names = ", ".join(rival.name for rival in findings.rivals)
        yield f"The same splits were used for these other methods: {names}."


def _the_intervals(findings: Findings) -> Iterator[str]:
    yield (
        f"The 95% intervals come from a jackknife over {_units(findings)}, as Wilson intervals at "
        "the effective sample size for shares (Korn and Graubard, 1998), widened where splits "
        "share training samples."
    )
    if len(findings.scores) > 1 and len(findings.design.splits) > 1:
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
        yield (
            f"The {metric} was tested against {permutations}, repeating the whole procedure each "
            "time (Ojala and Garriga, 2010)."
        )
    if not findings.permutations_decide:
        yield f"The model was compared with chance by the interval of its {metric}."
    if findings.thresholded is not None:
        yield "The decision threshold was chosen on held-out scores within each training set."
    if findings.signature is not None:
        yield (
            "The signature holds the features that forward selection took earliest on 100 random "
            f"halves of the {_units(findings)} (Meinshausen and Bühlmann, 2010), and was scored by "
            "repeating the selection within each training set. Its q-values come from rank tests "
            "of all features (Benjamini and Hochberg, 1995), checked against permuted labels."
        )


def _units(findings: Findings) -> str:
    return "samples" if findings.design.rows.targets.groups is None else "groups"

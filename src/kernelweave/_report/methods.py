"""What an evaluation ran, as a paragraph for a paper."""

from collections.abc import Iterator

from kernelweave._checks import counted
from kernelweave._evaluation.baselines import method_name
from kernelweave._evaluation.findings import Findings
from kernelweave._evaluation.metrics import METRICS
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
    return " ".join([*_the_model(study, findings), *_the_tests(study, findings)])


def _the_model(study: Study, findings: Findings) -> Iterator[str]:
    name = method_name(study.entries[0].estimator)
    views = f" with {len(study.views):,} views" * (len(study.views) > 1)
    yield f"We fitted {_MODELS.get(name, name)} to {counted(len(study.rows), 'sample')}{views}."
    protocol = findings.design.description
    yield (
        f"Performance was estimated from {protocol[0].lower()}{protocol[1:]} (random seed "
        f"{study.question.random_state}). Any preprocessing and tuning were repeated within the "
        "training samples of each split."
    )
    if "c_index" in findings.means:
        yield (
            "The scores are Harrell's C (Harrell et al., 1982), Uno's C (Uno et al., 2011) and the "
            "Brier score (Graf et al., 1999), the last averaged over deciles of the event times."
        )
    if findings.singles:
        yield "Each view alone, and all kernels at equal weights, were scored on the same splits."
    if findings.reference:
        yield f"The view {findings.reference} was the reference."
    if rivals := [entry.name for entry in study.entries[1:] if entry.name in findings.rivals]:
        yield f"The same splits were used for these other methods: {', '.join(rivals)}."


def _the_tests(study: Study, findings: Findings) -> Iterator[str]:
    units = "samples" if study.rows.targets.groups is None else "groups"
    yield (
        f"The 95% intervals come from a jackknife over {units}, as Wilson intervals at the "
        "effective sample size for shares (Korn and Graubard, 1998), widened where splits share "
        "training samples."
    )
    if len(findings.names) > 1 and len(findings.design.splits) > 1:
        yield (
            "Those of differences between methods are no narrower than the corrected resampled t "
            "interval (Nadeau and Bengio, 2003)."
        )
    metric = METRICS[findings.tested_metric].title
    if count := len(findings.permuted):
        yield (
            f"The {metric} was tested against {counted(count, 'permutation')} of the labels"
            f"{', which respected the groups' * (units == 'groups')}, repeating the whole "
            "procedure each time (Ojala and Garriga, 2010)."
        )
    if not findings.permutations_decide:
        yield f"The model was compared with chance by the interval of its {metric}."
    if findings.thresholded:
        yield "The decision threshold was chosen on held-out scores within each training set."
    if findings.signature is not None:
        yield (
            f"The signature holds the features that forward selection took earliest on 100 random "
            f"halves of the {units} (Meinshausen and Bühlmann, 2010), and was scored by repeating "
            "the selection within each training set. Its q-values come from rank tests of all "
            "features (Benjamini and Hochberg, 1995), checked against permuted labels."
        )

"""The methods paragraph says what the fitted model did, and nothing that it did not."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from synthetic import make_smooth, make_survival, make_views

import kernelweave as kw
from kernelweave._evaluation.question import HoldOut, Question
from kernelweave._evaluation.running import run_study
from kernelweave._evaluation.study import Study
from kernelweave._kernels.formulas import BY_NAME as KERNELS
from kernelweave._phrases import phrase_of
from kernelweave._report.methods import methods_paragraph
from kernelweave._report.references import cited_in
from kernelweave._solvers.losses import BaseLoss
from kernelweave._transforms.scaling import Scaling
from kernelweave.weights import LpNorm, Weighting

X, Y, VIEWS = make_views(40, gaps=(3, 3))
QUICK = {"kernels": "rbf", "n_jobs": 1}


def paragraph(model, X=X, y=Y, **hold_out):
    study = Study(
        model,
        X,
        y,
        **dict.fromkeys(["groups", "test", "ids", "test_ids"]),
        hold_out=HoldOut(**hold_out or {"train_size": 0.6, "repeats": 1}),
        question=Question(),
    )
    return methods_paragraph(study, run_study(study, verbose=0, for_report=True))


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


def test_every_built_in_part_has_its_own_phrase():
    kinds = [*KERNELS.values(), *descendants(Scaling)]
    kinds += [kind for kind in descendants(Weighting) if "learn" in vars(kind)]
    kinds += [kind for kind in descendants(BaseLoss) if not kind.__subclasses__()]
    ours = [kind for kind in kinds if kind.__module__.startswith("kernelweave.")]
    assert len(ours) > 30
    assert [kind.__name__ for kind in ours if "_phrase" not in vars(kind)] == []


def test_a_users_subclass_does_not_borrow_its_parents_phrase():
    class Mine(LpNorm):
        pass

    assert phrase_of(Mine(p=3)) == "Mine(p=3)"


@pytest.mark.parametrize(
    ("model", "said", "unsaid"),
    [
        (
            kw.MKMEDClassifier(VIEWS, c=4, n_jobs=1),
            ["automatic weighting", "candidate kernels", "c = 4", "fixed", "no low-rank", "Wilson"],
            ["Missing", "lacked", "Nyström", "logarithm", "Nadeau", "widened", "the rest"],
        ),
        (
            kw.MKLClassifier(VIEWS, loss="squared_hinge", weights="l2", rank=9, C=1, **QUICK),
            ["squared hinge", "p = 2", "of rank 9", "Gaussian (gamma = ", "standardised columns"],
            ["exact", "automatic", "linear"],
        ),
        (
            kw.MVMEDClassifier(VIEWS, kernels="linear", scale=None, normalize=None, c=[2, 4]),
            ["own score", "linear kernels on unscaled", "not normalised", "between 2 and 4"],
            ["standardised", "kernel weights were", "Gaussian"],
        ),
        (
            kw.SVM2KClassifier(VIEWS, C={"a": 1, "b": 2}, calibrate=False, **QUICK),
            ["disagreement", "C = 1 for a, 2 for b"],
            ["calibrated"],
        ),
        (kw.EMKLClassifier(VIEWS, rank=8), ["8 landmarks", "squared error", "uniform"], ["hinge"]),
        (
            kw.MKMEDClassifier(VIEWS, transforms={"b": PCA(2)}, c=4, **QUICK),
            ["“b” by PCA(n_components=2)"],
            ["“a” by"],
        ),
        (
            make_pipeline(PCA(2), kw.MKMEDClassifier(c=4, **QUICK)),
            ["through PCA(n_components=2)", "maximum entropy", "used 1 kernel"],
            ["kernel weights were"],
        ),
        (LogisticRegression(C=3), ["LogisticRegression(C=3)"], ["kernel"]),
    ],
)
def test_it_follows_the_model(model, said, unsaid):
    text = paragraph(model)
    assert [words for words in said if words not in text] == []
    assert [words for words in unsaid if words in text] == []


def test_gaps_and_typed_columns_are_named():
    frame = pd.DataFrame(X, columns=list("pqrstuv")).assign(site=["north", "south"] * 20)
    frame.loc[3, "p"] = np.nan
    frame.loc[5, ["t", "u", "v"]] = np.nan
    views = {"sheet": ["p", "q", "site"], "assay": ["t", "u", "v"]}
    model = kw.MKMEDClassifier(views, c=4, **QUICK)
    text = paragraph(model, frame)
    assert "“sheet” by one-hot" in text
    assert "imputed by their column's mean" in text
    assert "lacked a view" in text
    assert "imputed" not in paragraph(model, frame.fillna({"p": 0}))


def test_precomputed_kernels_have_no_scaling():
    kernels = np.stack([X[:, own] @ X[:, own].T for own in VIEWS.values()], axis=-1)
    text = paragraph(kw.MKMEDClassifier(kernels="precomputed", c=4), kernels)
    assert "it had precomputed kernels." in text


def test_a_regression_cites_no_interval_for_shares():
    features, target, views = make_smooth(80)
    text = paragraph(kw.MKLRegressor(views, **QUICK), features, target, folds=2)
    assert "Wilson" not in text
    assert "logarithm of the error" in text
    assert "Nadeau" in text
    assert not any("Korn" in reference for reference in cited_in(text))


def test_survival_names_each_scores_interval():
    features, times, views = make_survival(60)
    text = paragraph(kw.MKLSurvival(views, C=1, **QUICK), features, times)
    assert f"({times['event'].sum():.0f} events)" in text
    assert "For Harrell's C and Uno's C they are Wilson" in text
    assert "For the Brier score they are symmetric" in text


@pytest.mark.parametrize(
    ("positive", "named", "other"), [(None, "well", "ill"), ("ill", "ill", "well")]
)
def test_a_sensitivity_names_its_class_and_how_to_change_it(positive, named, other):
    result = kw.evaluate(
        kw.MKMEDClassifier(c=4, **QUICK),
        X,
        np.array(["ill", "well"])[Y],
        folds=2,
        metric="sensitivity",
        threshold={"sensitivity": 0.9},
        positive=positive,
    )
    lines = [line for line in str(result).splitlines() if "sensitivity" in line]
    assert len(lines) >= 5
    assert all(named in line for line in lines)
    assert f"--positive {other}, or positive={other!r}" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["positive"] == result.positive == named

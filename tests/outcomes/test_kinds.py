"""The table of kinds is all that an evaluation and its report need to know of an outcome."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsClassifier

import kernelweave as kw
from kernelweave._outcomes import kinds
from kernelweave._outcomes.outcome import Outcome
from kernelweave._outcomes.reporters.metric import Metric
from kernelweave._outcomes.reporters.prediction import Prediction
from kernelweave._outcomes.reporters.reporter import Chart, Colouring, Scorer


class Tagger(BaseEstimator):
    def fit(self, X, y):
        self.model_ = KNeighborsClassifier().fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X)


class Tags(Outcome):
    def read(self, y, n_rows):
        return np.asarray(y, int)


@dataclass
class TagScorer(Scorer):
    metrics: ClassVar = {"hamming": Metric("share of tags right", percent=True)}

    def predict(self, estimator, X):
        return Prediction.without_scores(estimator.predict(X))

    def columns(self, prediction):
        return {f"predicted{k}": column for k, column in enumerate(prediction.values.T)}

    def label_columns(self, values):
        return {f"tag{k}": column for k, column in enumerate(values.T)}

    def scores(self, truth, prediction):
        return {"hamming": np.mean(truth == prediction.values)}

    def guess(self, values, n_rows):
        commonest = values.mean(axis=0).round().astype(int)
        return Prediction.without_scores(np.tile(commonest, (n_rows, 1)))

    def chance(self, values):
        return self.scores(values, self.guess(values, len(values)))

    def independence(self, values, categories):
        return 1.0

    def colouring(self, values):
        return Colouring(values.sum(axis=1), title="tags")

    def charts(self, values, tested, predictions, groups):
        from kernelweave._outcomes.reporters.drawing import new_axes

        yield Chart("tags", "Tags", "", new_axes("tag"))


def test_a_new_row_in_the_table_is_evaluated_and_reported(monkeypatch, tmp_path):
    kind = kinds.Kind(Tags, TagScorer, lambda estimator: isinstance(estimator, Tagger))
    monkeypatch.setattr(kinds, "KINDS", [kind, *kinds.KINDS])
    X = np.random.default_rng(0).normal(size=(90, 3))
    result = kw.evaluate(Tagger(), X, X > 0, folds=3, permutations=2, report=tmp_path / "r.html")
    table = result.predictions
    is_right = table.filter(like="tag").to_numpy() == table.filter(like="predicted").to_numpy()
    assert result.summary.loc["Tagger", "hamming"] == pytest.approx(is_right.mean())
    assert result.above_chance
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "share of tags right" in page
    assert 'id="tags"' in page


def test_evaluations_and_reports_name_no_kind_of_outcome():
    root = Path(kw.__file__).parent
    paths = [*root.glob("_evaluation/*.py"), *root.glob("_report/*.py")]
    a_kind = re.compile(r"_outcomes(\.reporters)?\.(classes|numbers|survival|clusters)\b")
    assert len(paths) > 20
    assert [path.name for path in paths if a_kind.search(path.read_text("utf-8"))] == []


def test_several_targets_are_refused_in_training_and_in_the_test_set():
    X = np.random.default_rng(0).normal(size=(30, 3))
    model = kw.MKLRegressor(kernels="linear")
    with pytest.raises(ValueError, match=r"one target, but y is \(30, 2\)"):
        kw.evaluate(model, X, X[:, :2])
    with pytest.raises(ValueError, match=r"one target, but y is \(30, 2\)"):
        kw.evaluate(model, X, X[:, :1], test=(X, X[:, :2]))

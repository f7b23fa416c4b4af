"""A matrix of distances as a --view beside tables."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import make_tables, refusal, run, table_of
from scipy.spatial.distance import cdist

import kernelweave as kw
from kernelweave.kernels import RBF, Similarity

RNA, PROTEIN, LABELS = make_tables(60)
D = pd.DataFrame(cdist(RNA, RNA), RNA.index, RNA.index.rename(None))
QUICK = ["--kernel", "protein=rbf", "-c", "4", "--weights", "uniform"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(ids=RNA.index):
        names = dict(zip(RNA.index, ids, strict=True))
        tables = {"protein": PROTEIN[:45], "new": PROTEIN[45:], "labels": LABELS[:45]}
        tables |= {"small": D.iloc[:45, :45], "large": D.iloc[::-1, ::-1]}
        for name, table in tables.items():
            table = pd.DataFrame(table).rename(index=names, columns=names)
            table.rename_axis(None if name in ("small", "large") else "sample").to_csv(
                f"{name}.csv"
            )

    return write


def fit(matrix):
    views = ["--view", f"tree={matrix}.csv", "--view", "protein.csv", "--labels", "labels.csv"]
    return run("fit", *views, *QUICK, "-o", "model.kw")


def in_python():
    X = PROTEIN.reset_index()
    views = {"tree": ["sample"], "protein": "p_*"}
    kernels = {"tree": Similarity.from_distances(D), "protein": RBF()}
    model = kw.MKMEDClassifier(views, kernels=kernels, c=4, weights="uniform")
    return model.fit(X[:45], LABELS[:45].to_numpy()), X[45:]


def probabilities(*arguments):
    return table_of(run("predict", "model.kw", *arguments).stdout).iloc[:, 2:].to_numpy()


@pytest.mark.parametrize("ids", [RNA.index, range(1, 61), range(700, 100, -10)])
def test_new_samples_come_with_a_larger_matrix(write, ids):
    write(ids)
    assert "distances among 45 samples" in fit("small").stderr
    message = refusal("predict", "model.kw", "--view", "protein=new.csv")
    assert f"'{ids[45]}'" in message
    assert "--view tree=FILE" in message
    model, new = in_python()
    found = probabilities("--view", "protein=new.csv", "--view", "tree=large.csv")
    assert found == pytest.approx(model.predict_proba(new), abs=1e-3)


def test_a_model_keeps_a_matrix_that_is_larger_than_the_table(write):
    write()
    assert "Read 45 samples" in fit("large").stderr
    model, new = in_python()
    expected = pytest.approx(model.predict_proba(new), abs=1e-3)
    assert probabilities("--view", "protein=new.csv") == expected
    kw.save(model, "model.kw")
    assert probabilities("new.csv") == expected


def test_a_labelled_sample_may_lack_the_table_or_the_matrix(write):
    write()
    PROTEIN[5:45].to_csv("protein.csv")
    D.iloc[:42, :42].to_csv("small.csv")
    data = kw.read_data(views={"tree": "small.csv", "protein": "protein.csv"}, labels="labels.csv")
    assert data.X.isna().sum().tolist() == [3, 5, 5, 5]
    assert data.X.iloc[:42, 0].tolist() == RNA.index[:42].tolist()
    with pytest.raises(ValueError, match="'tree' stands for a matrix"):
        kw.MKMEDClassifier(data.views).fit(data.X, data.y)


def test_evaluate_scores_it_alone_and_reports_it(write, tmp_path):
    write()
    LABELS.to_csv("labels.csv")
    views = ["--view", "tree=small.csv", "--view", "protein.csv", "--labels", "labels.csv"]
    test = ["--test-view", "tree=large.csv", "--test-view", "protein=new.csv"]
    result = run("evaluate", *views, *test, *QUICK, "--json", "--report", "report.html")
    assert "tree alone" in json.dumps(json.loads(result.stdout))
    assert "Test set: 15 samples" in result.stderr
    assert "supplied-distance" in (tmp_path / "report.html").read_text("utf-8")


def test_a_named_kernel_takes_its_columns_for_features(write):
    write()
    views = {"tree": "small.csv", "protein": "protein.csv"}
    data = kw.read_data(views=views, precomputed={"tree": False})
    assert (data.kernels, data.X.shape) == ({}, (45, 48))
    assert np.isfinite(data.X.to_numpy()).all()

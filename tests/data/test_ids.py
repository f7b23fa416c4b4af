"""Labels beside a frame with IDs, inside scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ShuffleSplit,
    cross_val_score,
    permutation_test_score,
)
from synthetic import make_views

import kernelweave as kw

X, Y, VIEWS = make_views(60)
MODEL = kw.MKMEDClassifier(VIEWS, kernels="rbf", c=4)
TEXT = [f"s{k}" for k in range(60)]


@pytest.mark.parametrize("ids", [TEXT, np.arange(1, 61), np.arange(60)[::-1] + 1000])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, random_state=0)])
def test_cross_validation_takes_ids_on_one_side_only(ids, cv):
    expected = cross_val_score(MODEL, X, Y, cv=cv)
    for rows, labels in (
        (pd.DataFrame(X, ids), pd.Series(Y)),
        (pd.DataFrame(X), pd.Series(Y, ids)),
    ):
        assert_array_equal(
            cross_val_score(MODEL, rows, labels, cv=cv, error_score="raise"), expected
        )


@pytest.mark.parametrize("ids", [TEXT, np.arange(60), np.arange(1, 61), np.arange(60).astype(str)])
def test_labels_in_another_order_are_still_refused(ids):
    frame, order = pd.DataFrame(X, ids), np.random.default_rng(0).permutation(60)
    numbers = pd.to_numeric(frame.index, errors="coerce")
    for labels in (pd.Series(Y, ids), *[pd.Series(Y, numbers)] * int(numbers.notna().all())):
        with pytest.raises(ValueError, match="disagree"):
            cross_val_score(MODEL, frame, labels.iloc[order], cv=3, error_score="raise")
    with pytest.raises(ValueError, match="disagree"):
        MODEL.fit(frame, pd.Series(Y).iloc[order])


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        (np.delete(np.arange(61), 5), np.delete(np.arange(61), 50)),  # each lost another row
        ([f"s{k}" for k in range(160, 100, -1)], range(101, 161)),
        (TEXT, np.random.default_rng(0).permutation(90)[:60]),
    ],
)
def test_numbers_that_may_be_ids_are_not_taken_for_positions(ids, labels):
    with pytest.raises(ValueError, match="disagree"):
        MODEL.fit(pd.DataFrame(X, ids), pd.Series(Y, list(labels)))


def test_groups_keep_their_names_and_may_have_no_weight():
    groups = np.where(np.arange(60) % 2, "v1", "v1.0")
    assert MODEL.fit(X, Y, groups=groups).score(X, Y) > 0.9
    assert MODEL.fit(X, Y, sample_weight=groups == "v1", groups=groups).score(X, Y) > 0.8


def test_labels_may_have_either_byte_order():
    assert MODEL.fit(X, Y.astype(">i4")).score(X, Y) > 0.9


def test_tables_that_were_reordered_still_need_labels_with_ids():
    frame = pd.DataFrame(X, TEXT)
    joined, views = kw.join_views({"a": frame.iloc[::-1, :4], "b": frame.iloc[:, 4:]})
    with pytest.raises(ValueError, match="different orders"):
        cross_val_score(kw.MKMEDClassifier(views), joined, pd.Series(Y), error_score="raise")


@pytest.mark.parametrize("reordered", [False, True])
def test_the_permutation_test_is_named_with_the_way_round(reordered):
    frame = pd.DataFrame(X, TEXT)
    tables = {"a": frame.iloc[:, :4], "b": frame.iloc[:: -1 if reordered else 1, 4:]}
    rows, labels, _ = kw.join_views(tables, pd.Series(Y, TEXT))
    with pytest.raises(ValueError, match=r"permutation_test_score.*X.to_numpy\(\) and y.to_numpy"):
        permutation_test_score(MODEL, rows, labels, n_permutations=1)
    found = permutation_test_score(MODEL, rows.to_numpy(), labels.to_numpy(), n_permutations=4)
    assert found[2] == 0.2


def test_groups_reach_fit_under_metadata_routing():
    rng, groups = np.random.default_rng(0), np.arange(120) // 6
    y = rng.integers(2, size=20)[groups]
    patient = rng.normal(size=(20, 10))[groups] + rng.normal(0, 0.05, (120, 10))
    rows = np.hstack([rng.normal(size=(120, 3)) + y[:, None], patient])
    model = kw.MKMEDClassifier({"real": slice(3), "patient": slice(3, None)}, kernels="rbf")
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"c": [4]}, cv=GroupKFold(2)).fit(rows, y, groups=groups)
    assert search.best_estimator_.view_weights_ == model.fit(rows, y, groups=groups).view_weights_
    assert search.best_estimator_.view_weights_["patient"] < 0.5
    assert model.fit(rows, y).view_weights_["patient"] > 0.5

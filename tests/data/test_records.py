"""Frames with text, categories, dates and lists, as they are."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from estimators import each_estimator, fitted, make, scores
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from synthetic import make_records

import kernelweave as kw
from kernelweave.transforms import Text

FRAME, Y = make_records(60)
NEW, TRUTH = make_records(40, 1)
TWO = {"table": ["age", "member", "shop", "day", "photo"], "text": ["review"]}


def test_a_frame_is_divided_by_type_and_the_text_is_found():
    model = kw.MKMEDClassifier().fit(FRAME, Y)
    assert list(model.view_weights_) == ["numbers", "categories", "review", "photo"]
    assert model.view_weights_["review"] > 0.8
    assert model.score(NEW[NEW.columns[::-1]], TRUTH) == 1


@pytest.mark.parametrize("column", ["day", "shop", "review"])
@pytest.mark.filterwarnings("ignore:Column .* had no value")
def test_a_column_that_training_never_filled_is_ignored(column):
    frame, new = (own.astype({"shop": "string", "review": "string"}) for own in (FRAME, NEW))
    model = make("mkmed").fit(frame.assign(**{column: frame[column].shift(len(frame))}), Y)
    blank = new.assign(**{column: new[column].shift(len(new))})
    assert np.corrcoef(scores(model, new), scores(model, blank))[0, 1] > 0.99


@pytest.mark.parametrize("gap", [np.nan, None, ""])
@pytest.mark.parametrize("beside", ["age", "shop"])
def test_words_in_a_column_that_training_never_filled_are_ignored_with_a_warning(gap, beside):
    model = make("mkmed").fit(FRAME[[beside]].assign(note=gap), Y)
    expected = scores(model, NEW[[beside]].assign(note=gap))
    for cell in ("seen twice", 3.5):
        with pytest.warns(UserWarning, match="'note' had no value in training"):
            assert_allclose(scores(model, NEW[[beside]].assign(note=cell)), expected)


def test_numbers_flags_and_numbers_as_objects_stay_one_view():
    frame = FRAME[["age", "member"]].assign(more=FRAME["age"].astype(object))
    assert list(make("mkmed").fit(frame, Y).view_weights_) == ["all"]


@each_estimator
def test_every_estimator_takes_them_with_gaps_and_saves_them(name, tmp_path):
    frame = FRAME.mask(np.eye(60, 6, dtype=bool))
    new = NEW.mask(np.eye(40, 6, dtype=bool)).replace({"shop": {"web": "unseen"}})
    model = fitted(make(name, TWO), frame, Y)
    kw.save(model, tmp_path / "model.kw")
    expected = scores(model, new)
    assert np.ptp(expected) > 0.01
    assert_allclose(scores(kw.load(tmp_path / "model.kw"), new), expected)
    assert_allclose(scores(model, new[7:8]), expected[7:8], atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame: frame.astype({"shop": "category", "review": object, "member": "boolean"}),
        lambda frame: frame.assign(day=frame["day"].dt.strftime("%d/%m/%Y")),
        lambda frame: frame.assign(day=frame["day"].dt.date),
        lambda frame: frame.assign(day=frame["day"].dt.tz_localize("UTC")),
    ],
)
def test_storage_changes_nothing(convert):
    plain, other = (make("mkmed").fit(frame, Y) for frame in (FRAME, convert(FRAME)))
    for model, new in ((plain, convert(NEW)), (other, NEW)):
        assert_allclose(scores(model, new), scores(plain, NEW), atol=1e-6)


def test_dates_give_a_trend_and_cycles():
    days = pd.date_range("2020-01-01", periods=900)[np.random.default_rng(0).permutation(900)]
    y = (
        np.cos(2 * np.pi * days.day_of_year / 365)
        + (days.day_of_week > 4)
        + (days - days.min()).days / 400
    )
    frame, y = pd.DataFrame({"day": days}), np.asarray(y)
    assert kw.MKLRegressor().fit(frame[:250], y[:250]).score(frame[250:], y[250:]) > 0.95


def test_the_order_of_day_and_month_is_learned_or_refused():
    model = make("mkmed").fit(FRAME.assign(day=FRAME["day"].dt.strftime("%d/%m/%Y")), Y)
    written, meant = (NEW[:1].assign(day=day) for day in ("01/02/2021", pd.Timestamp("2021-02-01")))
    assert_allclose(scores(model, written), scores(model, meant))
    with pytest.raises(ValueError, match=r"'day'.*order of day and month"):
        make("mkmed").fit(FRAME, Y).predict(written)


@pytest.mark.parametrize(
    ("column", "cells"),
    [("age", ["old"]), ("age", [np.inf]), ("day", ["soon"]), ("photo", [[1.0]])],
)
def test_a_cell_of_another_kind_is_named(column, cells):
    with pytest.raises(ValueError, match=f"column '{column}'"):
        make("mkmed").fit(FRAME, Y).predict(NEW[:1].assign(**{column: cells}))


def test_codes_stay_the_same_categories_when_a_gap_makes_them_floats():
    frame = pd.DataFrame(
        {"code": pd.Categorical(Y + 7 + 2 * (np.arange(60) < 9)), "age": FRAME["age"]}
    )
    new = pd.DataFrame({"code": [7.0, 8.0, np.nan], "age": 50.0})
    with pytest.warns(UserWarning, match="missing"):
        assert list(make("mkmed").fit(frame, Y).predict(new)[:2]) == [0, 1]


def test_weights_are_repeats_and_batches_go_on():
    counts = np.arange(60) % 3
    weighted = make("mkmed", {"all": "*"}).fit(FRAME, Y, sample_weight=counts)
    repeated = make("mkmed", {"all": "*"}).fit(
        FRAME.iloc[np.arange(60).repeat(counts)], Y.repeat(counts)
    )
    assert_allclose(scores(weighted, NEW), scores(repeated, NEW), atol=1e-5)
    model = make("mkmed", TWO, rank=30).partial_fit(FRAME[:40], Y[:40], [0, 1])
    model.partial_fit({"table": FRAME[40:50][TWO["table"]]}, Y[40:50])
    assert model.partial_fit(FRAME[50:], Y[50:]).score(NEW, TRUTH) > 0.8


def test_text_takes_a_views_strings_and_works_in_a_pipeline():
    frame = pd.DataFrame({"job": np.where(Y, "senior nurse", "police officer")})
    model = make("mkmed", {"job": "job"}, transforms={"job": Text()}).fit(frame, Y)
    assert list(model.predict(pd.DataFrame({"job": ["Officer II", "nurses"]}))) == [0, 1]
    pipeline = make_pipeline(Text(), make("mkmed")).fit(FRAME["review"], Y)
    assert pipeline.score(list(NEW["review"]), TRUTH) == 1


def test_scikit_learns_encoders_get_the_raw_columns(tmp_path):
    steps = {"text": TfidfVectorizer(), "shop": OneHotEncoder()}
    model = make("mkmed", {"text": "review", "shop": "shop"}, transforms=steps).fit(FRAME, Y)
    assert model.score(NEW, TRUTH) == 1
    with pytest.raises(ValueError, match="TfidfVectorizer"):
        kw.save(model, tmp_path / "model.kw")


def test_patterns_and_selectors_follow_a_column_transformer(tmp_path):
    steps = [
        ("shop", OneHotEncoder(sparse_output=False), ["shop"]),
        ("n", StandardScaler(), ["age"]),
    ]
    frame = ColumnTransformer(steps).set_output(transform="pandas").fit_transform(FRAME)
    expected = scores(make("mkmed", {"a": slice(3), "b": [3]}).fit(frame, Y), frame)
    model = make("mkmed", {"a": "shop__*", "b": make_column_selector("^n_")}).fit(frame, Y)
    kw.save(model, tmp_path / "model.kw")
    assert_allclose(scores(again := kw.load(tmp_path / "model.kw"), frame), expected)
    assert again.views["b"] == ["n__age"]
    exact = frame.rename(columns={"n__age": "shop__*"})
    assert (
        len(
            kw.inspection.feature_importance(
                make("mkmed", {"a": "shop__*"}).fit(exact, Y), exact, "a"
            )
        )
        == 1
    )
    with pytest.raises(ValueError, match=r"'g_\*'"):
        make("mkmed", {"a": "g_*"}).fit(frame, Y)


def test_positions_that_leave_columns_unused_get_a_warning(recwarn):
    X = np.random.default_rng(0).normal(size=(60, 5))
    kw.evaluate(make("mkmed", {"a": slice(2), "b": slice(2, None)}), X, Y, folds=2)
    make("mkmed", {"a": ["age"]}).fit(FRAME, Y)
    assert not recwarn
    with pytest.warns(UserWarning, match="leave 1 of 5 columns unused: 4"):
        make("mkmed", {"a": slice(2), "b": [2, 3]}).fit(X, Y)


def test_an_evaluation_and_importances_name_the_raw_columns():
    model = make("mkmed")
    result = kw.evaluate(model, FRAME, Y, folds=2)
    assert result.summary["accuracy"].idxmax() in ("review alone", "MKMED")
    assert kw.inspection.view_importance(model, FRAME, Y, cv=2).mean().idxmax() == "review"
    model = make("mkmed", {"all": "*"}).fit(FRAME, Y)
    assert kw.inspection.feature_importance(model, FRAME, "all").index[0] == "review"


def test_a_category_may_be_spelled_as_another_reader_does_and_strangers_are_named():
    model = make("mkmed").fit(pd.DataFrame({"code": np.where(Y, "01", "TRUE")}), Y)
    assert list(model.predict(pd.DataFrame({"code": [True, 1, " 01"]}))) == [0, 1, 1]
    with pytest.warns(UserWarning, match="Most of column 'code'.*'other'"):
        model.predict(pd.DataFrame({"code": ["other"] * 5}))


def test_a_row_in_another_date_order_does_not_change_its_neighbours():
    model = make("mkmed").fit(FRAME.assign(day=FRAME["day"].dt.strftime("%d/%m/%Y")), Y)
    with pytest.raises(ValueError, match="order of day and month"):
        model.predict(NEW[:2].assign(day=["01/08/2024", "12/25/2024"]))


def test_lists_reach_a_transformer_as_numbers_and_text_reaches_a_union():
    union = make_union(TfidfVectorizer(), TfidfVectorizer(analyzer="char"))
    model = make("mkmed", transforms={"photo": PCA(2), "review": union}).fit(FRAME, Y)
    assert model.score(NEW, TRUTH) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_a_view_keeps_its_worth_under_a_transform_that_uses_the_labels(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=420)
    shop = np.where(rng.random(420) < 0.75, np.array(["north", "south"])[y], "web")
    frame = pd.DataFrame({"x": rng.normal(size=420) + y, "shop": shop})
    model = kw.MKMEDClassifier(transforms={"categories": TargetEncoder()})
    assert model.fit(frame[:120], y[:120]).score(frame[120:], y[120:]) > 0.83


def test_blank_text_is_missing():
    frame, y = make_records(40, 0)
    model = kw.MKMEDClassifier(kernels="rbf", weights="uniform", c=4)
    model.fit(frame.assign(review=frame["review"].mask(np.arange(40) == 0)), y)
    blank, missing = (model.predict_proba(frame.assign(review=gap)) for gap in (" ", None))
    np.testing.assert_array_equal(blank, missing)

"""Inputs that trip kernel libraries, on every estimator that they apply to."""

import numpy as np
import pandas as pd
import pytest
from estimators import each, each_classifier, each_estimator, each_with, fitted, make, scores
from numpy.testing import assert_allclose, assert_array_equal
from reference import rbf_stack
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from synthetic import make_records, make_views

import kernelweave as kw
from kernelweave.inspection import coefficients, explain
from kernelweave.kernels import RBF, ChiSquared, Polynomial

each_kernel_machine = each_with("kernels")


@pytest.fixture
def data():
    return make_views(30, 3)


def frames_of(X, y, views):
    ids = pd.Index(["007", "NA", "1e5", "=A1", "<b>", *map(str, range(len(y) - 5))])
    frames = {name: pd.DataFrame(X[:, own], ids).add_prefix("x") for name, own in views.items()}
    return frames, pd.Series(y, ids)


@each_estimator
def test_rows_and_columns_are_matched_by_name(name, data):
    X, y, views = data
    frames, labels = frames_of(*data)
    weights = labels + 1.0
    expected = scores(make(name, views).fit(X, y, sample_weight=y + 1), X)
    shuffled = {"a": frames["a"], "b": frames["b"][::-1]}
    model = make(name).fit(shuffled, labels[::-1], sample_weight=weights.sort_index())
    assert_allclose(
        scores(model, {**frames, "b": frames["b"].iloc[::-1, ::-1]}), expected, atol=1e-5
    )
    for wrong, message in [
        ({"a": frames["a"], "B": frames["b"]}, "no view 'B'"),
        ({**frames, "b": frames["b"].drop(columns="x1")}, "'b' needs the columns 'x1'"),
        ({"a": X[:10, :4], "b": X[:9, 4:]}, "'a' has 10, 'b' has 9"),
        ({**frames, "a": frames["a"].rename({"NA": "007"})}, "repeats the sample IDs '007'"),
    ]:
        with pytest.raises(ValueError, match=message):
            scores(model, wrong)
    with pytest.raises(ValueError, match="different orders"):
        model.fit(shuffled, y, sample_weight=y + 1)


@each_estimator
@pytest.mark.parametrize("normalize", ["trace", "sphere"])
def test_a_rows_score_does_not_depend_on_its_batch(name, normalize, data):
    X, y, views = data
    model = make(name, views, kernels=["rbf", "linear"], normalize=normalize).fit(X, y)
    new = X[::-1] + 0.5
    expected = scores(model, np.vstack([new, 10 * X]))
    for size in (1, 3, len(X)):
        assert_allclose(scores(model, new[:size]), expected[:size], atol=1e-9)


@each_estimator
@pytest.mark.parametrize("fault", ["zeros and means", "repeats", "all alike"])
def test_degenerate_rows_give_finite_scores(name, fault, data):
    X, y, views = data
    if fault == "zeros and means":
        X[:10], X[:, 1], X[:, views["b"]] = 0, 7, 0
        X[10] = np.delete(X, 10, axis=0).mean(axis=0)
    elif fault == "repeats":
        X, y = np.vstack([X, X, X]), np.r_[y, y, (y + 1) % 3]
    else:
        X[:] = 0.1
    n_clusters = 1 if fault == "all alike" else 3  # more than the distinct rows are refused
    model = make(name, views, tuned=True, tol=1e-3, n_clusters=n_clusters).fit(X, y)
    assert getattr(model, "converged_", True)
    assert len(scores(model, X)) == len(X)
    assert np.isfinite(scores(model, X + 1)).all()
    assert sum(model.view_weights_.values()) == pytest.approx(1)


@pytest.mark.parametrize("normalize", ["trace", None])
@pytest.mark.parametrize(
    "weights", ["auto", "grid", "l1", "l2", "alignment", "easymkl", "consensus"]
)
def test_a_constant_view_earns_no_weight(weights, normalize):
    X, y, views = make_views(450)  # enough rows for float32
    X[:, views["b"]] = 3
    model = make("mkmed", views, weights=weights, normalize=normalize, tol=1e-3, calibrate=False)
    assert model.fit(X, y).view_weights_["b"] < 1e-3


@each_kernel_machine
def test_precomputed_kernels_of_the_wrong_shape_or_kind_are_refused(name, data):
    X, y, views = data
    K, model = rbf_stack(X, views), make(name, kernels="precomputed")
    for wrong, message in [
        (np.moveaxis(K, 2, 0), "last axis"),
        ([K[:, :, 0], K[:9, :9, 1]], "differ in shape"),
        (np.dstack([K[:, :, 0], 1 - K[:, :, 1]]), "kernel 1 .* distances"),
        (np.dstack([K[:, :, 0], np.triu(K[:, :, 1])]), "kernel 1 .* not symmetric"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(wrong, y)
    model.fit(K, y)
    for wrong in (K[:, :4], K[:4, :4], K[:, :, :1]):
        with pytest.raises(ValueError, match=r"\(n_rows, 30, 2\)"):
            scores(model, wrong)


@each_kernel_machine
def test_precomputed_kernels_give_the_scores_of_features(name, data):
    X, y, views = data
    stacked = make(name, kernels="precomputed", weights="auto").fit(rbf_stack(X, views), y)
    direct = make(name, views, kernels=RBF(0.2), scale=None, weights="auto").fit(X, y)
    square = rbf_stack(X + 1, views, X)
    assert_allclose(scores(stacked, square), scores(direct, X + 1), atol=1e-5)


@pytest.mark.parametrize("name", ["svm", "svm2k", "ridge", "survival"])
def test_nested_cross_validation_cuts_precomputed_kernels_both_ways(name, data):
    X, y, views = data

    def predictions(model, given):
        search = GridSearchCV(model, {"C": [0.3, 3]}, cv=KFold(2))
        method = "decision_function" if is_classifier(model) else "predict"
        return cross_val_predict(search, given, y, cv=KFold(2), method=method)

    assert_allclose(
        predictions(make(name, kernels="precomputed", calibrate=False), rbf_stack(X, views)),
        predictions(make(name, views, kernels=RBF(0.2), scale=None, calibrate=False), X),
        atol=1e-5,
    )


@each_kernel_machine
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("change", [lambda K: K - 0.5 * np.eye(len(K)), np.negative])
def test_an_indefinite_kernel_is_named_and_survived(name, change, data):
    X, y, views = data
    K = rbf_stack(X, views)
    K[:, :, 1] = change(K[:, :, 1])
    with pytest.warns(UserWarning, match="kernel 1 .* indefinite"):
        model = make(name, kernels="precomputed", tuned=True, tol=1e-3).fit(K, y)
    assert np.isfinite(scores(model, K)).all()
    assert np.isfinite(model.weights_).all()


@each(lambda model: {"kernels", "weights"} <= model.get_params().keys())
@pytest.mark.parametrize("weights", ["auto", "l1", "consensus"])
def test_twin_and_zero_kernels_get_finite_weights(name, weights, data):
    X, y, _ = data
    weights = "alignment" if weights == "l1" and "survival" in name else weights
    K = rbf_stack(X, {"all": slice(None)}) * [1, 1, 0]
    model = make(name, kernels="precomputed", weights=weights, tol=1e-3).fit(K, y)
    assert (model.weights_ >= 0).all()
    assert model.weights_[:2].sum() > 0.6
    assert np.isfinite(scores(model, K)).all()


@each_estimator
def test_float32_far_from_zero_and_uint8_are_as_centred_float64(name, data):
    X, y, views = data
    X = np.round(20 * X + 128)
    model = make(name, views, scale=None)
    expected = scores(model.fit(X - 128, y), X - 128)
    for given in ((X + 10**4).astype(np.float32), X.astype(np.uint8)):
        assert_allclose(scores(model.fit(given, y), given), expected, atol=1e-5)


@each_kernel_machine
@pytest.mark.parametrize("kernel", [Polynomial(), Polynomial(7, gamma=1e60)])
def test_a_kernel_of_absurd_scale_is_named(name, kernel):
    model = make(name, {"a": [0, 1], "b": [1, 0]}, kernels=kernel, scale=None, normalize=None)
    with pytest.raises(ValueError, match="scale"):
        model.fit([[1, 99999], [2, 99999]], [0, 1])


@each_kernel_machine
def test_chi_squared_skips_empty_bins_and_refuses_negatives(name, data):
    X, y, views = data
    X = np.floor(np.abs(X))
    model = make(name, views, kernels=ChiSquared(0.3))
    expected = scores(model.fit(X, y), X)
    padded = np.hstack([X, np.zeros((len(X), 2))])
    model.set_params(views={**views, "b": slice(4, None)}).fit(padded, y)
    assert_allclose(scores(model, padded), expected, atol=1e-6)
    padded[3, 5] = -1
    with pytest.raises(ValueError, match="'b' has a negative"):
        scores(model, padded)


@each_classifier
def test_labels_of_any_kind_give_one_model(name):
    X, y, views = make_views(30)
    plain = make(name, views).fit(X, y)
    for names in (np.array(["no", "yes"]), np.array([False, True]), np.array([1, 5])):
        for labels in (list(names[y]), pd.Series(pd.Categorical(names[y], names[::-1]))):
            model = make(name, views).fit(X, labels)
            assert_array_equal(model.classes_, names)
            assert_array_equal(model.predict(X), names[plain.predict(X)])
            assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    threshold = model.threshold_for(sensitivity=0.8)
    assert threshold == plain.threshold_for(sensitivity=0.8)
    assert_array_equal(
        model.predict(X, threshold=threshold), names[plain.predict(X, threshold=threshold)]
    )


@each_classifier
def test_one_class_a_class_of_one_row_and_ids_as_labels(name, data):
    X, y, views = data
    with pytest.raises(ValueError, match="only one class"):
        make(name, views).fit(X, y * 0)
    y[0] = 7
    assert make(name, views, tuned=True, tol=1e-3).fit(X, y).predict_proba(X).shape == (30, 4)
    with pytest.warns(UserWarning, match="sample ID"):
        make(name, views, calibrate=False, tol=0.1).fit(X, np.arange(30))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"y": [np.nan, *map(str, y[1:])]}, "no label .* row 0"),
        (lambda X, y: {"y": [1, *map(str, y[1:])]}, "mixes text"),
        (lambda X, y: {"y": np.ma.masked_equal(y, 2)}, "no label"),
        (lambda X, y: {"y": dict(enumerate(y))}, "pandas.Series"),
        (lambda X, y: {"sample_weight": "balanced"}, "sample_weight must"),
        (lambda X, y: {"sample_weight": y + 1e300}, "Divide them"),
        (lambda X, y: {"sample_weight": y * 1e-300}, "Divide them"),
        (lambda X, y: {"X": X * 1e200}, "too large"),
        (lambda X, y: {"X": X * 1e-200}, "too small"),
        (lambda X, y: {"X": pd.DataFrame(X).assign(site=["low", *X[1:, 0]])}, "'site'.* 'low'"),
        (lambda X, y: {"X": {"a": pd.DataFrame(X, [np.nan, *range(29)])}}, "no sample ID in row 0"),
        (lambda X, y: {"X": {"a": pd.DataFrame(X)[:0]}}, "'a' has no rows"),
    ],
)
def test_what_would_be_misread_is_refused(change, message, data):
    X, y, _ = data
    for name in ("mkmed", "emkl"):
        with pytest.raises(ValueError, match=message):
            make(name).fit(**{"X": X, "y": y} | change(X, y))


def test_gaps_in_columns_of_objects_are_gaps(data):
    X, y, views = data
    objects = pd.DataFrame(X).astype(object).mask(X > 2, pd.NA)
    expected = scores(make("mkmed", views).fit(np.where(X > 2, np.nan, X), y), X)
    assert_allclose(scores(make("mkmed", views).fit(objects, y), X), expected)
    assert (objects.dtypes == "object").all()


@each_estimator
def test_integer_weights_are_repeats_and_zero_is_absence(name):
    X, y, views = make_views(40, 3)
    counts = np.random.default_rng(0).integers(0, 4, len(y)) * (y != 2)
    if "survival" in name:  # to Efron's correction, copies are ties and a weight is not
        counts = np.minimum(counts, 1)
    X[counts == 0] *= 100
    weighted = make(name, views, tuned=True).fit(X, y, sample_weight=counts)
    repeated = make(name, views, tuned=True).fit(X.repeat(counts, axis=0), y.repeat(counts))
    found = scores(weighted, X[counts > 0] + 0.3)
    if name == "fusion":
        found = found.repeat(counts, axis=1)
    elif name != "clustering":
        assert counts[weighted.support_].all()
    assert_allclose(found, scores(repeated, X[counts > 0] + 0.3), atol=1e-4)


@each_classifier
@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
def test_rare_classes_win_alike_in_labels_scores_and_probabilities(name, multiclass):
    X, y, views = make_views(400, 10)
    model = make(name, views, multiclass=multiclass).fit(X[:60], np.maximum(y[:60] - 7, 0))
    assert len(set(model.predict(X))) > 1
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))
    assert_array_equal(model.decision_function(X).argmax(axis=1), model.predict(X))


@each_estimator
def test_untidy_sparse_and_read_only_input_is_as_dense_and_unchanged(name):
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    columns, values = rng.integers(80, size=(30, 6)), rng.uniform(1, 2, 180)
    columns[:, 4] = columns[:, 1] = y
    X = sparse.csr_array((values.copy(), columns.flatten(), np.arange(31) * 6), (30, 80))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    dense, model = X.toarray(), make(name, {"a": slice(40), "b": slice(40, 80)})
    for array in (X.data, X.indices, X.indptr, dense, y):
        array.flags.writeable = False
    expected = scores(model.fit(dense, y), dense)
    for given in (X, sparse.coo_matrix(X)):
        assert_allclose(scores(model.fit(given, y), given), expected, atol=1e-5)
    assert_array_equal(X.indices, columns.ravel())
    assert_array_equal(X.data, values)


@pytest.mark.parametrize("rank", [None, 12])
def test_novelty_detection_warns_of_a_kernel_that_surrounds_the_origin(rank, data):
    with pytest.warns(UserWarning, match="surround the origin"):
        make("one_class", kernels="linear", rank=rank, tol=1e-3).fit(data[0])


@each_estimator
def test_a_model_is_unchanged_by_a_second_fit_or_a_change_to_its_data(name, data):
    X, y, views = data
    new, kernels = X + 0.5, {"a": RBF(), "b": RBF()}
    first = make(name, views, kernels=kernels).fit(X, y)
    expected = scores(first, new)
    X *= 3
    make(name, views, kernels=kernels).fit(X[::-1], y)
    with pytest.raises(ValueError, match="infinity"):
        first.fit(X * np.inf, y)
    assert_array_equal(scores(first, new), expected)


# What is made of a fit besides its scores: an estimator, and its answer for some rows.
ANSWERS = {
    "interval": (lambda: make("ridge"), lambda model, X: model.predict_interval(X)),
    "threshold": (
        lambda: make("mkmed"),
        lambda model, X: model.predict_proba(X) - model.threshold_for(sensitivity=0.8),
    ),
    "curves": (lambda: make("survival"), lambda model, X: model.predict_survival_function(X)),
    "explain": (lambda: make("mkmed"), lambda model, X: np.sort(explain(model, X))),
    "slopes": (
        lambda: make("ridge", kernels="linear"),
        lambda model, X: np.outer(model.predict(X), coefficients(model)),
    ),
    "signature": (lambda: kw.Signature(size=2), lambda model, X: model.transform(X)),
    "consensus": (lambda: make("svm", weights="consensus"), scores),
    "emkl_weights": (lambda: make("emkl", weights="auto", kernel={"a": "laplacian"}), scores),
    "gaussian_prior": (lambda: make("mkmed", c=0.3, margin_prior="gaussian"), scores),
    "compound": (lambda: make("svm", kernels=2 * RBF() * RBF() + Polynomial(2)), scores),
    "std": (lambda: make("ridge"), lambda model, X: model.predict(X, return_std=True)[1]),
    "per_target": (lambda: make("ridge", per_target_weights=True), scores),
    "reference": (lambda: kw.Signature(size=2, reference="a"), kw.Signature.transform),
}
each_answer = pytest.mark.parametrize(("build", "answer"), ANSWERS.values(), ids=list(ANSWERS))


@each_answer
def test_other_answers_follow_names_and_neither_batch_nor_storage(build, answer):
    X, y, views = make_views(30)
    X = np.round(20 * X + 128)
    expected = answer(model := build().set_params(views=views).fit(X, y), X)
    for size in (1, 3):
        assert_allclose(answer(model, X[:size]), expected[:size], atol=1e-6)
    for given in (X.astype(np.uint8), X.astype(np.float32)):
        given.flags.writeable = False
        assert_allclose(answer(model.fit(given, y), given), expected, atol=1e-3)
    frames, labels = frames_of(X, y, views)
    model = build().fit({"a": frames["a"], "b": frames["b"][::-1]}, labels[::-1])
    turned = {**frames, "b": frames["b"].iloc[::-1, ::-1]}
    assert_allclose(answer(model, turned), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"no view 'B'|needs the columns"):
        answer(model, {"a": frames["a"][:3], "B": frames["b"][:3]})


@each_answer
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_other_answers_are_finite_on_constants_and_repeats(build, answer, form):
    X, y, views = make_views(20)
    X[:5], X[:, 1], X[:, views["b"]] = 0, 7, 0
    X, y = form(np.vstack([X, X, X])), np.r_[y, y, 1 - y]
    found = answer(build().set_params(views=views).fit(X, y), X)
    assert found.shape[0] == 60
    assert np.isfinite(found.data if sparse.issparse(found) else found).all()


@pytest.mark.parametrize("name", ["mkmed", "emkl", "survival", "clustering"])
def test_typed_columns_are_matched_by_id_and_left_unchanged(name):
    frame, y = make_records(30)
    ids = pd.Index(["007", "NA", "1e5", "=A1", "<b>", *(f"s{k}" for k in range(25))])
    frame = frame.set_axis(ids).assign(shop=np.resize(ids[:5], 30), same="ever the same")
    table, text, before = frame.drop(columns="review"), frame[["review"]], frame.copy()
    expected = scores(make(name, {"a": list(table), "b": ["review"]}).fit(frame, y), frame)
    model = make(name).fit({"a": table, "b": text[::-1]}, pd.Series(y, ids)[::-1])
    assert_allclose(scores(model, {"a": table.iloc[:, ::-1], "b": text[::-1]}), expected, atol=1e-5)
    with pytest.raises(ValueError, match="'a' needs the columns 'shop'"):
        scores(model, {"a": table.drop(columns="shop"), "b": text})
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("name", ["mkmed", "emkl", "survival", "clustering"])
def test_gene_sets_with_odd_names_and_twins_are_fitted_and_saved(name, data, tmp_path):
    X, y, _ = data
    frame = pd.DataFrame(X, columns=["007", "NA", "1e5", "=A1", "<b>", "g*", "g1"])
    (tmp_path / "sets.gmt").write_text(
        "NA\t\t007\tNA\t1e5\n007\t\t1e5\tNA\t007\n=x\t\t=A1\t<b>\tg*\n"
    )
    model = fitted(make(name, kw.read_gmt(tmp_path / "sets.gmt", frame), weights="auto"), frame, y)
    by_position = make(name, {"NA": [0, 1, 2], "007": [0, 1, 2], "=x": [3, 4, 5]}, weights="auto")
    expected = scores(by_position.fit(X[:, :6], y), X[:, :6])
    kw.save(model, tmp_path / "model.kw")
    assert_allclose(
        scores(kw.load(tmp_path / "model.kw"), frame.iloc[:, ::-1]), expected, atol=1e-5
    )

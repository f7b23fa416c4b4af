import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import normalised, rbf_stack
from scipy import sparse
from sklearn.metrics import pairwise
from sklearn.preprocessing import StandardScaler
from synthetic import make_views

import kernelweave as kw
from kernelweave import kernels
from kernelweave.kernels import RBF, Linear, Polynomial


def tanimoto(X, Z):
    return np.array([[x @ z / (x @ x + z @ z - x @ z or 1) for z in Z] for x in X])


FORMULAS = [
    (Linear(), pairwise.linear_kernel),
    (Polynomial(), pairwise.polynomial_kernel),
    (Polynomial(2, 0.5, 2), lambda X, Z: (0.5 * X @ Z.T + 2) ** 2),
    (RBF(0.3), lambda X, Z: pairwise.rbf_kernel(X, Z, 0.3)),
    (kernels.Laplacian(0.3), lambda X, Z: pairwise.laplacian_kernel(X, Z, 0.3)),
    (kernels.Cosine(), pairwise.cosine_similarity),
    (kernels.ChiSquared(0.3), lambda X, Z: pairwise.chi2_kernel(X, Z, 0.3)),
    (kernels.HistogramIntersection(), lambda X, Z: np.minimum(X[:, None], Z).sum(axis=2)),
    (kernels.Tanimoto(), tanimoto),
]


def counts(n_rows=70, width=90, density=0.08):
    table = 3 * sparse.random_array((n_rows, width), density=density, rng=0).toarray()
    table[3] = table[:, 5] = 0
    return table


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kernel", "formula"), FORMULAS)
def test_kernel_objects_compute_their_formula(kernel, formula, form):
    X = counts()
    assert_allclose(kernel(form(X[:20]), form(X[10:])), formula(X[:20], X[10:]), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix])
@pytest.mark.parametrize("how", ["trace", "sphere", None])
@pytest.mark.parametrize(("kernel", "formula"), [*FORMULAS, (pairwise.linear_kernel,) * 2])
def test_statistics_come_from_training_rows(kernel, formula, how, form):
    X = counts()
    fusion = kw.KernelFusion(kernels=kernel, scale=None, normalize=how).fit(form(X[:50]))
    expected = normalised(formula(X, X), 50, how)[:, :50]
    assert_allclose(fusion.transform(form(X)), expected, atol=1e-10)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kernel", "formula"), FORMULAS[:6])
def test_standard_scaling_centres_sparse_views_too(kernel, formula, form):
    X = counts(width=40)
    X = X[:, X[:50].any(axis=0)]
    scaled = StandardScaler().fit(X[:50]).transform(X)
    fusion = kw.KernelFusion(kernels=kernel, scale="standard", normalize=None).fit(form(X[:50]))
    assert_allclose(fusion.transform(X), formula(scaled, scaled[:50]), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(("name", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
def test_default_gamma_is_one_over_the_mean_distance(binary, name, metric):
    distances = pairwise.pairwise_distances(binary[0], metric=metric)
    fusion = kw.KernelFusion(kernels=name, scale=None, normalize=None)
    assert_allclose(fusion.fit_transform(binary[0]), np.exp(-distances / distances.mean()))


@pytest.mark.parametrize("how", ["trace", "sphere", None])
@pytest.mark.parametrize("lacking", [0, 10])
@pytest.mark.parametrize("kernel", [Linear(), RBF(0.2), [Linear(), Polynomial(2)]])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_pruned_model_scores_as_the_whole_kernel_does(how, lacking, kernel, form):
    X, y, views = make_views(90, 3, widths=(4, 40))
    X[:, 4:] *= np.random.default_rng(0).random((90, 40)) < 0.08
    X[60 - lacking : 65, views["b"]] = np.nan
    settings = {"views": views, "kernels": kernel, "normalize": how, "weights": [0.3, 0.7]}
    model = kw.MKMEDClassifier(c=4, **settings).fit(form(X[:60]), y[:60])
    fusion = kw.KernelFusion(**settings).fit(X[:60])
    with pytest.warns(UserWarning, match="'b' in 5 of 90") if not lacking else np.errstate():
        K, scores = fusion.transform(X), model.decision_function(X)
    assert_allclose(scores, K[:, model.support_] @ model.dual_coef_.T + model.intercept_, atol=1e-8)
    assert np.linalg.eigvalsh(K[:60]).min() > -1e-9
    parts = model.view_contributions(X[:50])
    assert_allclose(parts.sum(axis=1) + model.intercept_, scores[:50], atol=1e-9)
    for rows in (slice(0, 1), slice(4, 7), slice(0, 60)):
        assert_allclose(model.decision_function(X[rows]), scores[rows], atol=1e-10)


def test_a_linear_model_keeps_no_rows(tmp_path):
    X, y, _ = make_views(300, widths=(200, 200), gaps=(1, 1))
    kw.save(kw.MKLClassifier(kernels="linear", C=1).fit(X, y), tmp_path / "model.kw")
    assert (tmp_path / "model.kw").stat().st_size < X.nbytes / 20


@pytest.mark.parametrize("n_rows", [80, 600])
def test_offsets_types_and_units_do_not_matter(n_rows):
    X, y, views = make_views(n_rows)
    X = np.round(8 * X + 100)

    def scores(data, **settings):
        model = kw.MKMEDClassifier(views, c=4, weights="uniform", tol=1e-4, **settings)
        return model.fit(data, y).decision_function(data)

    plain = {"kernels": ["rbf", "linear"], "scale": None}
    expected = scores(X - 100, **plain)
    assert_allclose(scores((X + 10**4).astype(np.float32), **plain), expected, atol=1e-3)
    assert_allclose(scores(X.astype(np.uint8), **plain), expected, atol=1e-3)
    assert_allclose(scores(X * [[1e6] * 4 + [1e-6] * 3]), scores(X), atol=1e-3)


@pytest.mark.parametrize("how", ["trace", "sphere", None])
@pytest.mark.parametrize("kernel", ["auto", "linear", "cosine", "tanimoto"])
def test_degenerate_rows_and_views_give_finite_scores(kernel, how):
    X, y, views = make_views(280)
    X[0], X[:, 1] = 0, 7
    X[1] = np.delete(X[:80], 1, axis=0).mean(axis=0)
    X[:, views["b"]] = 0.1
    model = kw.MKMEDClassifier(views, kernels=kernel, normalize=how).fit(X[:80], y[:80])
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.score(X[80:], y[80:]) > 0.75


def test_a_huge_sparse_view_stays_sparse_and_unchanged():
    rng = np.random.default_rng(0)
    y, columns = np.arange(200) % 2, rng.integers(2, 2 * 10**6, (200, 20))
    columns[:, 7], columns[:, 9] = y, y  # unsorted and repeated
    X = sparse.csr_array((np.ones(4000), columns.ravel(), np.arange(201) * 20), (200, 2 * 10**6))
    X.data.flags.writeable = X.indices.flags.writeable = False
    for scale in ("auto", "standard"):
        model = kw.MKMEDClassifier(kernels=["rbf", "linear"], scale=scale, max_memory="200MB")
        assert model.fit(X, y).score(X, y) == 1
    assert_array_equal(X.indices, columns.ravel())


def test_histogram_kernels_refuse_negative_values():
    X, y = counts(), np.arange(70) % 2
    model = kw.MKLClassifier({"bins": slice(None)}, kernels="chi2").fit(X, y)
    X[8, 8] = -1
    for use in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match="'bins' has a negative"):
            use(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda K: K[:, :4], "must be square"),
        (lambda K: np.moveaxis(K, 2, 0), "last axis"),
        (lambda K: np.dstack([K[:, :, 0], 1 - K[:, :, 1]]), "kernel 1 .* distances"),
        (lambda K: np.dstack([K[:, :, 0], np.triu(K[:, :, 1])]), "kernel 1 .* not symmetric"),
        (lambda K: np.where(K[1, 2, 0] == K, np.inf, K), "kernel 0 .* infinity"),
        (lambda K: np.where(K[1, 2, 0] == K, np.nan, K)[:, :, 0], "kernel 0 .* NaN"),
    ],
)
def test_what_is_no_kernel_is_refused(binary, change, message):
    X, y, views = binary
    with pytest.raises(ValueError, match=message):
        kw.MKMEDClassifier(kernels="precomputed").fit(change(rbf_stack(X, views)), y)


def test_precomputed_shapes_at_prediction(binary):
    X, y, views = binary
    K = rbf_stack(X, views)
    model = kw.MKMEDClassifier(kernels="precomputed").fit(K, y)
    for wrong in (K[:, :4], K[:4, :4], K[:, :, 0]):
        with pytest.raises(ValueError, match=r"\(n_rows, 80, 2\)"):
            model.predict(wrong)
    with pytest.raises(ValueError, match="sphere"):
        model.set_params(normalize="sphere").fit(K, y)


@pytest.mark.parametrize("weights", ["auto", "l1", "alignment", "easymkl"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_indefinite_kernel_is_named_and_survived(binary, weights):
    X, y, views = binary
    K = rbf_stack(X, views)
    K[:, :, 1] -= 0.3 * np.eye(len(y))
    with pytest.warns(UserWarning, match="kernel 1 .* indefinite"):
        model = kw.MKMEDClassifier(kernels="precomputed", weights=weights).fit(K, y)
    assert np.isfinite(model.predict_proba(K)).all()

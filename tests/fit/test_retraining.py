"""An earlier model's kernel weights, given to a fit on new data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from synthetic import make_survival, make_views

import kernelweave as kw


def by_name(model):
    return dict(zip(model.kernel_names_, model.weights_, strict=True))


def make_shops(n_rows, n_shops, seed):
    """Customers whose class follows their age and their shop, about equally."""
    rng = np.random.default_rng(seed)
    shops = rng.permutation(np.arange(n_rows) % n_shops)
    age = rng.normal(size=n_rows)
    X = pd.DataFrame({"age": age, "shop": [f"shop{shop}" for shop in shops]})
    return X, age + np.where(shops % 2, 1, -1) > 0


@pytest.mark.parametrize(
    "model",
    [
        kw.MKMEDClassifier(c=4),
        kw.MKMEDClassifier(c=4, weights="alignment"),
        kw.MKLSurvival(C=1),
    ],
    ids=["full", "basic", "smooth"],
)
@pytest.mark.parametrize("form", [by_name, lambda model: model.weights_], ids=["names", "list"])
def test_the_same_data_gives_the_same_model_in_every_dictionary(model, form):
    X, y, views = make_survival(80) if isinstance(model, kw.MKLSurvival) else make_views(80)
    model = clone(model).set_params(views=views).fit(X, y)
    again = clone(model).set_params(weights=form(model)).fit(X, y)
    assert by_name(again) == by_name(model)
    assert_allclose(again.view_contributions(X), model.view_contributions(X), atol=0.01)


@pytest.mark.parametrize(("before", "after"), [(2, 3), (40, 41), (41, 40)])
def test_names_survive_new_categories(before, after):
    model = kw.MKMEDClassifier(c=8).fit(*make_shops(400, before, seed=0))
    again = kw.MKMEDClassifier(c=8, weights=by_name(model))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The weights were learned on other kernels")
        again.fit(*make_shops(600, after, seed=1))
    assert again.weights_.sum() == pytest.approx(model.weights_.sum())
    assert again.score(*make_shops(400, after, seed=2)) > 0.9  # the shop alone gives 0.84


def test_a_view_keeps_its_weight_when_its_kernels_change():
    X, y, _ = make_views(120, widths=(60, 3), gaps=(3, 2))
    narrow = {"a": X[:, :40], "b": X[:, 60:]}
    wide = {"a": X[:, :60], "b": X[:, 60:]}
    weights = {"a:linear(clipped)": 0.6, "a:rbf(standard)": 0.1, "b:linear(clipped)": 0.3}
    model = kw.MKMEDClassifier(c=4, weights=weights).fit(narrow, y)
    assert {name: weight for name, weight in by_name(model).items() if weight} == weights

    with pytest.warns(UserWarning, match=r"not offered 'a:linear\(clipped\)'"):
        again = kw.MKMEDClassifier(c=4, weights=by_name(model)).fit(wide, y)
    assert again.view_weights_ == pytest.approx({"a": 0.7, "b": 0.3})
    heirs = [weight for name, weight in by_name(again).items() if name not in by_name(model)]
    assert_allclose(heirs, 0.6 / len(heirs))
    with pytest.raises(ValueError, match=r"dict\(zip\(model.kernel_names_, model.weights_\)\)"):
        kw.MKMEDClassifier(c=4, weights=model.weights_).fit(wide, y)


def test_a_retired_kernels_weight_goes_to_the_rest_of_its_view():
    X, y, views = make_views(40)
    uniform = kw.MKMEDClassifier(views, c=4, weights="uniform").fit(X, y)
    weights = dict.fromkeys(uniform.kernel_names_, 0.0)
    weights |= {"a:rbf(standard)": 0.1, "a:rbf(root)": 0.3, "b:rbf(root)": 0.2}
    with pytest.warns(UserWarning, match="learned on other kernels"):
        model = clone(uniform).set_params(weights=weights | {"a:rbf(standard x9)": 0.4}).fit(X, y)
    expected = weights | {"a:rbf(standard)": 0.2, "a:rbf(root)": 0.6}
    assert by_name(model) == pytest.approx(expected)


def test_views_by_type_may_come_and_go():
    X, y = make_shops(100, 4, seed=0)
    model = kw.MKMEDClassifier(kernels="rbf", c=4, weights={"numbers:rbf": 2})
    with pytest.warns(UserWarning, match="'categories', which got an average weight"):
        assert by_name(model.fit(X, y)) == {"numbers:rbf": 1, "categories:rbf": 1}
    model.set_params(weights={"numbers:rbf": 1, "categories:rbf": 3, "shop:rbf": 4})
    with pytest.warns(UserWarning, match="not offered 'shop:rbf'"):
        assert by_name(model.fit(X, y)) == {"numbers:rbf": 2, "categories:rbf": 6}


@pytest.mark.parametrize(
    "name",
    ["numbres:rbf(standard)", "numbers:rfb(standard)", "numbers:rbf(standrad)", "numbers", 3],
)
def test_a_misspelt_name_is_refused_even_without_weight(name):
    X, y = make_shops(60, 4, seed=0)
    weights = by_name(kw.MKMEDClassifier(c=4, weights="uniform").fit(X, y))
    with pytest.raises(ValueError, match="No kernel is named"):
        kw.MKMEDClassifier(c=4, weights=weights | {name: 0}).fit(X, y)


def test_the_users_own_views_and_kernels_neither_come_nor_go():
    X, y, views = make_views(40)
    tables = {name: X[:, columns] for name, columns in views.items()}
    for weights in (
        {"a:rbf": 1},
        {"a:rbf": 1, "b:rbf": 1, "c:rbf": 1},
        {"a:rbf": 1, "b:cosine": 1},
    ):
        with pytest.raises(ValueError, match="must name each view"):
            kw.MKMEDClassifier(views, kernels="rbf", weights=weights).fit(X, y)
        with pytest.raises(ValueError, match="must name each view"):
            kw.MKMEDClassifier(kernels="rbf", weights=weights).fit(tables, y)

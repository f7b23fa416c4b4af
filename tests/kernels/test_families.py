"""Families of columns, which one wide table's names show."""

import numpy as np
import pandas as pd
import pytest

import kernelweave as kw
from kernelweave._kernels.families import find_families
from kernelweave._report.model_sentences import family_sentences


def named(sizes, pattern="{family}_{k}"):
    return [pattern.format(family=family, k=k) for family, n in sizes.items() for k in range(n)]


def sizes_of(names):
    return {family.name: len(family.columns) for family in find_families(names)}


@pytest.mark.parametrize(
    "pattern",
    ["{family}_{k}", "wavelet-H{k}_{family}_Mean", "{family}.x{k}.mean", "ct {family} {k} a"],
)
def test_the_family_may_stand_at_several_places(pattern):
    assert sizes_of(named({"shape": 5, "GLCM": 25}, pattern)) == {"glcm": 25, "shape": 5}


@pytest.mark.parametrize(
    ("sizes", "n_families"),
    [
        ({"a": 5, "b": 24}, 0),
        ({"a": 4, "b": 26}, 0),
        ({"a": 5, "b": 24, "c": 1}, 3),
        (dict.fromkeys("abcdefghijklmno", 5), 15),
        (dict.fromkeys("abcdefghijklmnop", 5), 0),
    ],
)
def test_there_must_be_a_few_of_some_size(sizes, n_families):
    assert len(find_families(named(sizes, "{family}_{family}{k}"))) == n_families


def test_a_small_family_is_not_drowned():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 306)), columns=named({"shape": 6, "texture": 300}))
    y = np.square(X.iloc[:, :6]).sum(axis=1).to_numpy() + X.iloc[:, :6].sum(axis=1).to_numpy()
    model = kw.MKLRegressor().fit(X[:120], y[:120])
    assert model.view_weights_.keys() == {"all"}
    assert model.kernel_names_[model.weights_.argmax()] == "all:rbf(quantile of shape)"
    (sentence,) = family_sentences(model._model)
    assert f"“shape” {model.weights_.max():.2f}" in sentence

    unnamed = kw.MKLRegressor().fit(X[:120].to_numpy(), y[:120])
    assert model.score(X[120:], y[120:]) > unnamed.score(X[120:].to_numpy(), y[120:]) + 0.1


def test_views_of_the_users_own_are_left_whole():
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(40, 41)), columns=named({"a": 20, "b": 21})
    )
    model = kw.MKLRegressor({"most": slice(0, 40), "last": [40]}).fit(X, X["a_0"] + X["b_0"])
    assert not any(" of " in name for name in model.kernel_names_)

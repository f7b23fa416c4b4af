"""The docstrings, from which the reference is made, agree with the code."""

import ast
import dataclasses
import doctest
import inspect
import re
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import kernelweave as kw
from kernelweave._estimators.docstrings import documented

PUBLIC = {
    name: getattr(module, name)
    for module in (kw, kw.inspection, kw.kernels, kw.transforms, kw.weights)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
# Users receive these and never construct them, so they have attributes and no parameters.
RECEIVED = ["Dataset", "Evaluation", "Problem"]
ERRORS = [name for name in PUBLIC if name.endswith("Error")]
ESTIMATORS = [name for name in kw.__all__ if hasattr(getattr(kw, name), "fit")]
METHODS = {
    f"{name}.{member}": method
    for name, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for member, method in inspect.getmembers(kind, inspect.isroutine)
    if member[0] != "_" or member == "__call__"
    if (getattr(method, "__module__", None) or "").startswith("kernelweave")
}
del METHODS["Evaluation.of"]  # it takes a private type
CALLABLES = {name: PUBLIC[name] for name in PUBLIC if name not in RECEIVED + ERRORS} | METHODS


def section(target, title):
    """The text under a numpydoc heading."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(target), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


def entries(target, title):
    """The type of each name in a section, all of which must have a description."""
    found = {}
    for entry in filter(None, re.split(r"\n+(?=\S)", section(target, title).strip())):
        match = re.fullmatch(r"\**(\w+) : (.+)\n    \S[\s\S]*\.", entry)
        assert match, entry
        found[match[1]] = match[2]
    return found


@pytest.mark.parametrize("name", CALLABLES)
def test_parameters_and_defaults_are_those_of_the_signature(name):
    parameters = dict(inspect.signature(CALLABLES[name]).parameters)
    parameters.pop("self", None)
    described = entries(CALLABLES[name], "Parameters")
    assert list(described) == list(parameters)
    for key, parameter in parameters.items():
        text = described[key].partition(", default=")[2]
        stated = np.inf if text == "inf" else ast.literal_eval(text) if text else parameter.empty
        assert stated == parameter.default, key


def test_whatever_returns_something_says_what():
    for name, target in CALLABLES.items():
        if not inspect.isclass(target):
            returns = inspect.signature(target).return_annotation is not None
            assert bool(entries(target, "Returns")) == returns, name


@pytest.mark.parametrize("name", ESTIMATORS)
def test_attributes_are_those_of_a_fitted_estimator(name):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    y = X["a"] > 0 if "Classifier" in name else X["a"]
    if name == "MKLSurvival":
        y = pd.DataFrame({"time": np.exp(y), "event": True})
    model = PUBLIC[name]({"a": ["a"], "b": ["b"]})
    quick = {"kernels": "rbf", "c": 4, "C": 1, "n_clusters": 2}
    model.set_params(**{key: quick[key] for key in quick.keys() & model.get_params().keys()})
    fitted = {key for key in vars(model.fit(X, y)) if key[0] != "_" and key[-1] == "_"}
    fitted |= {key for key in vars(PUBLIC[name]) if key[0] != "_" and key[-1] == "_"}  # properties
    assert set(entries(PUBLIC[name], "Attributes")) == fitted


@pytest.mark.parametrize("name", RECEIVED)
def test_received_types_describe_their_fields_and_properties(name):
    kind = PUBLIC[name]
    members = {field.name for field in dataclasses.fields(kind)} | set(vars(kind))
    public = {key for key in members if key[0] != "_"}
    explained = {key for key in public if isinstance(vars(kind).get(key), property)}
    assert all(vars(kind)[key].__doc__ for key in explained)
    methods = {key for key in public if callable(getattr(kind, key, None))}
    assert set(entries(kind, "Attributes")) == public - explained - methods


@pytest.mark.parametrize("name", PUBLIC)
def test_examples_run(name, tmp_path, monkeypatch):
    assert ">>>" in section(PUBLIC[name], "Examples")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    report = []
    result = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    plt.close("all")
    assert not result.failed, "".join(report)


def test_own_entries_win_and_parameters_follow_the_signature():
    shared = "b : int\n    Shared.\nunused : int\n    Shared.\na : int\n    Shared.\n"

    @documented(shared, "x_ : int\n    Shared.\ny_ : int\n    Shared.\n", "x_ : str\n    Later.\n")
    @dataclasses.dataclass
    class Example:
        """A summary.

        Parameters
        ----------
        b : str
            Its own.

        Attributes
        ----------
        y_ : str
            Its own.
        """

        a: int
        b: str

    assert list(entries(Example, "Parameters").items()) == [("a", "int"), ("b", "str")]
    assert list(entries(Example, "Attributes").items()) == [("y_", "str"), ("x_", "str")]


def test_the_decorator_does_nothing_where_python_drops_docstrings():
    # The file is run alone: under -OO, importing the estimators would compile scikit-learn anew.
    script = (
        f"import runpy; module = runpy.run_path({inspect.getfile(documented)!r})\n"
        "@module['documented'](module['TRAINING'])\n"
        "def fit(X): 'A summary.'\n"
        "print(fit.__doc__)"
    )
    run = subprocess.run([sys.executable, "-OOB", "-c", script], capture_output=True, text=True)
    assert run.stdout.strip() == "None", run.stderr

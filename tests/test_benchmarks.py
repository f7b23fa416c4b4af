"""The manual's benchmark commands exist, and the parts that reach private names still run."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from synthetic import make_views

import kernelweave as kw
from benchmarks import speed
from benchmarks.__main__ import QUESTIONS, main, parse

ROOT = Path(__file__).parent.parent


def test_the_manual_has_a_command_for_every_part():
    manual = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    documented = set()
    for command in re.findall(r"python -m benchmarks ([^`\n]+)", manual):
        parts, _ = parse(shlex.split(command, comments=True))
        documented.update(parts.values())
    assert documented == {part for module in QUESTIONS.values() for part in module.PARTS.values()}


def test_the_solver_is_timed_alone():
    X, y, _ = make_views(40)
    fits = speed.stored_kernel_fits(rbf_kernel(X), y)
    libsvm = fits["SVC"]()
    expected = np.zeros(len(y))
    expected[libsvm.support_] = libsvm.dual_coef_[0]
    assert_allclose(fits["solver, hinge"]().a, expected, atol=0.02)


def test_the_products_are_timed():
    X, y, _ = make_views(100)
    model = kw.MKLClassifier(kernels="rbf", C=1)
    share, rate = speed.product_share_and_rate(lambda: model.fit(X, y))
    assert share > 0
    assert rate > 0


def test_the_suites_means(tmp_path, capsys):
    """Every table is one that the default gets wholly right, so its error is 0."""
    labels = np.arange(40) % 2
    frame = pd.DataFrame({"x": labels + np.linspace(0, 0.1, 40), "y": labels.astype(str)})
    for name in ("tables/first", "tables/second", "radiomics/third"):
        path = tmp_path / f"{name}.parquet"
        path.parent.mkdir(exist_ok=True)
        frame.to_parquet(path)
    (tmp_path / "rivals.csv").write_text(
        "suite,table,released,catboost\n"
        "tables,first,0.01,0.03\n"
        "tables,second,0.07,0.15\n"
        "radiomics,third,0.3,\n"
    )
    main(["suites", "tables", "radiomics", "--data", str(tmp_path), "--tiny"])
    printed = capsys.readouterr().out
    assert "| 2, error over the release's | 0.250 | 1.000 | 2.000 |" in printed
    assert "Over 10% behind CatBoost: 0\n" in printed
    assert "| 1, mean AUC in % | 100.00 | 70.00 |" in printed


def test_a_part_says_which_folder_it_lacks():
    with pytest.raises(SystemExit, match="--data"):
        main(["accuracy", "rivals"])

"""Files that format 1 wrote must open, and score the same, in every later release."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernelweave as kw

FOLDER = Path(__file__).parent / "model_files"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.kw")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:Views that every training row had")
def test_an_old_file_scores_as_it_did(path):
    model = kw.load(path)
    with np.load(FOLDER / "expected.npz") as arrays:
        X, expected = arrays["K" if path.stem == "precomputed" else "X"], arrays[path.stem]
    methods = ("predict_proba", "decision_function", "transform", "predict")
    method = next(getattr(model, name) for name in methods if hasattr(model, name))
    assert_allclose(method(X), expected, atol=1e-9)

"""An altered model file is refused, or gives a model that can be used without harm.

Such a model may refuse its rows, but it must not read out of bounds or exhaust the memory.
"""

import random

import numpy as np
import pytest
import trials
from alterations import altered, explanations
from frozen_models import FOLDER, as_input, outputs

import kernelweave as kw


def sound_files(folder):
    """The path of each frozen file and of its copy in today's format, with rows for its model."""
    frozen = []
    upgraded = []
    for path in sorted(FOLDER.glob("*.kw")):
        with np.load(path.with_suffix(".npz")) as recorded:
            X = recorded["X"]
        if X.ndim:
            X = np.concatenate([X] * 6)  # enough rows for the product that skips zeros
        kw.save(kw.load(path), folder / path.name)
        frozen.append((path, X))
        upgraded.append((folder / path.name, X))
    return frozen + upgraded


def use(model, X):
    """Predict, explain, and go on learning if the model can."""
    outputs(model, X)
    explanations(model, X)
    if getattr(model, "rank_", None) and hasattr(model, "partial_fit"):
        rows = as_input(model, X)
        model.partial_fit(rows, np.roll(model.predict(rows), 1, axis=0))


def is_harm(error):
    if isinstance(error, MemoryError):
        return not isinstance(error, kw.MemoryBudgetError)
    return str(error) == "index is out of bounds"  # numba's words


@pytest.mark.filterwarnings("ignore")
def test_an_altered_model_file_does_no_harm(long_run, tmp_path):
    files = sound_files(tmp_path)

    def trial(seed):
        rng = random.Random(seed)
        path, X = rng.choice(files)
        _, content = altered(path.read_bytes(), rng)
        (tmp_path / "altered.kw").write_bytes(content)
        try:
            model = kw.load(tmp_path / "altered.kw")
        except kw.ModelFileError:
            return "refused"
        try:
            use(model, X)
        except Exception as error:
            if is_harm(error):
                raise
            return f"loaded; using it raised {type(error).__name__}"
        return "loaded and used"

    if long_run:
        for path, X in files:  # compiles, before any clock runs
            use(kw.load(path), X)
        trials.counted(trials.under_caps(trial, long_run))
    else:
        counts = trials.counted(trials.in_this_process(trial, range(150)))
        assert counts["refused"] > 100
        assert counts["loaded and used"] > 10

"""Load altered copies of the model files under test, and use those that load.

Each must load or get our own error, within 1 GB and 20 seconds. Compiled loops run with bounds
checks, so that a stray read is a fault even where it would not crash.
"""

import argparse
import os
import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from capped import report

import kernelweave as kw
from kernelweave._io.model_file import ModelFileError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from alterations import altered, explanations
from frozen_models import FOLDER, outputs


def learn_on(model, X):
    if getattr(model, "rank_", None) and hasattr(model, "partial_fit"):
        model.partial_fit(X, np.roll(model.predict(X), 1))


def main(numbers, scratch):
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(scratch))
    warnings.simplefilter("ignore")
    originals = [
        (path, np.load(path.with_suffix(".npz"))["X"]) for path in sorted(FOLDER.glob("*.kw"))
    ]
    # Enough rows for the product that skips zeros.
    originals = [(path, np.concatenate([X] * 6) if X.ndim else X) for path, X in originals]
    for path, X in originals[:]:  # and each again in today's format
        kw.save(kw.load(path), scratch / path.name)
        originals.append((scratch / path.name, X))
    for path, X in originals:  # compile before any clock runs
        outputs(model := kw.load(path), X)
        explanations(model, X)
        learn_on(model, X)

    def trial(number):
        rng = random.Random(number)
        path, X = rng.choice(originals)
        (scratch / "altered.kw").write_bytes(altered(path.read_bytes(), rng)[1])
        try:
            model = kw.load(scratch / "altered.kw")
        except ModelFileError:
            return "refused"
        try:
            outputs(model, X)
            explanations(model, X)
            learn_on(model, X)
        except Exception as error:
            if isinstance(error, MemoryError) and not isinstance(error, ValueError):
                raise
            if str(error) == "index is out of bounds":  # numba's words
                raise
            return f"loaded; using it raised {type(error).__name__}"
        return "loaded and used"

    return report(trial, numbers)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--files", type=int, default=10_000)
    options.add_argument("--first", type=int, default=0, help="the seed of the first file")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(range(given.first, given.first + given.files), Path(folder)) > 0)

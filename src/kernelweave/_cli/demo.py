"""The command demo: two halves of an image, which are better together, and a view of noise."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from kernelweave import MKMEDClassifier
from kernelweave._cli.console import Given, inform, show
from kernelweave._cli.evaluate import evaluated
from kernelweave._cli.files import write_csv
from kernelweave._data.column_types import PLAIN
from kernelweave._io.spreadsheet import as_csv
from kernelweave._readers.roles.dataset import Dataset, Reading

_SAMPLES = 400
_NEW_SAMPLES = 5
# Each split takes five self-tuning fits, and the demo should answer within a few seconds.
_SPLITS = 4
_TRAINING_ROWS = 150
_ORIGIN = """\
These are handwritten digits of 8 by 8 pixels (Alpaydin and Kaynak, through scikit-learn).
We cut each image into two views, its top half and its bottom half.
The third view, noise, is random numbers that we added, and says nothing about the digit.
"""


def run_demo(given: Given) -> None:
    tables, digits = _digits()
    known = {name: table[:_SAMPLES] for name, table in tables.items()}
    labels = digits[:_SAMPLES]
    inform(given, _ORIGIN)
    if given["write"]:
        new = {f"new_{name}": table[_SAMPLES:] for name, table in tables.items()}
        _write(Path(given["write"]), known | new | {"labels": labels.to_frame()}, given)
    reading = Reading(
        labels.index,
        converters={name: [PLAIN] * table.shape[1] for name, table in known.items()},
        columns={name: list(table) for name, table in known.items()},
    )
    arrays = {name: table.to_numpy(float) for name, table in known.items()}
    dataset = Dataset(arrays, labels.index, reading, labels.to_numpy(), task="classification")
    # Fits this small lose more to starting threads than they could gain.
    model = MKMEDClassifier(views=dataset.views, n_jobs=1)
    show(evaluated(model, dataset, None, given, repeats=_SPLITS, train_size=_TRAINING_ROWS))
    if not given["write"]:
        inform(given, "\nTo get these tables as CSV files, run: kernelweave demo --write demo")


def _digits() -> tuple[dict[str, pd.DataFrame], pd.Series]:
    pixels, digits = load_digits(return_X_y=True, as_frame=True)
    random = np.random.default_rng(0)
    rows = np.sort(random.choice(len(digits), _SAMPLES + _NEW_SAMPLES, replace=False))
    ids = pd.Index([f"image{row:04}" for row in rows], name="sample")
    pixels = pixels.iloc[rows].set_axis(ids).astype(int)
    noise = pd.DataFrame(random.integers(0, 17, (len(ids), 32)), ids).add_prefix("random_")
    tables = {"top": pixels.iloc[:, :32], "bottom": pixels.iloc[:, 32:], "noise": noise}
    return tables, digits.iloc[rows].set_axis(ids).rename("digit")


def _write(folder: Path, tables: dict[str, pd.DataFrame], given: Given) -> None:
    files = {folder / f"{name}.csv": table.reset_index() for name, table in tables.items()}
    for path, table in files.items():  # labels.csv may well be the user's own
        if path.exists() and path.read_bytes() != as_csv(table):
            raise ValueError(f"{path} exists, and would be overwritten. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, table in files.items():
        write_csv(table, str(path))
    inform(given, f"Saved {', '.join(path.name for path in files)} in {folder}\n")

"""Does the verdict hold for sites, subjects, repeated rows and time?"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.neighbors import KNeighborsClassifier

import kernelweave as kw
from benchmarks.shared.designs import CLEAR_GAP, DESIGNS, N_MARKERS, repeated_subjects, sites
from benchmarks.shared.output import table

WIDTH = 10
MEMORY = 0.95  # the correlation between one row and the next, in time


def with_groups(design, rng, gap):
    data = design(rng, gap, WIDTH)
    return {"X": data.X, "y": data.y, "groups": data.groups}


def seven_sites(rng, gap, width):
    return sites(rng, range(14, 28, 2), np.linspace(0.2, 0.8, 7), gap, width)


def subjects_in_a_column(rng, gap):
    data = repeated_subjects(rng, gap, WIDTH)
    X = pd.DataFrame(data.X).add_prefix("x").assign(subject=data.groups)
    return {"X": X, "y": data.y}


def each_row_twice(rng, gap):
    data = sites(rng, [60], [0.5], gap, WIDTH)
    return {"X": np.tile(data.X, (2, 1)), "y": np.tile(data.y, 2)}


def drifting(rng, gap):
    """The labels and every column wander slowly, each on its own."""
    steps = rng.normal(size=(600, WIDTH + 1)) * np.sqrt(1 - MEMORY**2)
    series = lfilter([1], [1, -MEMORY], steps, axis=0)
    X = series[:, 1:]
    y = series[:, 0] > np.median(series[:100, 0])
    X[:, :N_MARKERS] += gap * y[:, None]
    return {"X": X, "y": y, "order": np.arange(len(y))}


def verdicts(options):
    """How often nearest neighbours are above chance, with no signal and with a clear one."""
    draws = {name: partial(with_groups, design) for name, design in DESIGNS.items()}
    draws["seven confounded sites"] = partial(with_groups, seven_sites)
    draws["subjects in a column, no groups"] = subjects_in_a_column
    draws["each row twice, no groups"] = each_row_twice
    draws["drifting, with order"] = drifting
    model = KNeighborsClassifier(5, weights="distance", algorithm="kd_tree")
    count = options.repeats(100)
    with table("Design", "Draws", "No signal", "A clear signal") as row:
        for name in options.chosen_sets(list(draws)):
            rng = np.random.default_rng(options.seed)
            found = []
            for gap in (0, CLEAR_GAP):
                results = (kw.evaluate(model, **draws[name](rng, gap)) for _ in range(count))
                found.append(sum(result.above_chance for result in results))
            row(name, count, *found)


def real(options):
    """The default model on stem cells by study, and on the gut bacteria of 19 infants."""
    folder = options.folder("data") / "studies"
    cells = kw.read_data(folder / "stemcells.csv.gz", label_column="celltype", groups="study")
    infants = kw.read_data(
        folder / "infants_genera.csv.gz",
        labels=folder / "infants_labels.csv",
        label_column="Study.Group",
    )
    studies = {
        "Stem cells, by study": (cells.X, cells.y, cells.groups),
        "Fibroblasts or not, by study": (cells.X, cells.y == "Fibroblast", cells.groups),
        "Infants, with no groups given": (infants.X, infants.y, None),
        "Infants, split freely": (infants.X, infants.y, np.arange(len(infants.y))),
    }
    with table("Study", "AUC", "Above chance") as row:
        for name, (X, y, groups) in studies.items():
            result = kw.evaluate(kw.MKMEDClassifier(), X, y, groups=groups)
            row(name, f"{result.summary['auc'].iloc[0]:.2f}", str(result.above_chance))


PARTS = {"verdicts": verdicts, "real": real}

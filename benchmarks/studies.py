"""Do the verdict and the markers hold for sites, subjects, repeated rows and time?"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.neighbors import KNeighborsClassifier

import kernelweave as kw
from benchmarks.shared import covariates
from benchmarks.shared.designs import CLEAR_GAP, DESIGNS, N_MARKERS, repeated_subjects, sites
from benchmarks.shared.output import percent, table
from benchmarks.shared.reads import CLEAR_FOLD, simulated_reads, two_depths

WIDTH = 10
MEMORY = 0.95  # the correlation between one row and the next, in time


def with_groups(design, rng, gap):
    data = design(rng, gap, WIDTH)
    return {"X": data.X, "y": data.y, "groups": data.groups}


def seven_sites(rng, gap, width):
    return sites(rng, range(14, 28, 2), np.linspace(0.2, 0.8, 7), gap, width)


def twelve_sites(rng, gap, width):
    return sites(rng, range(10, 22), np.linspace(0.2, 0.8, 12), gap, width)


GROUPED = DESIGNS | {"seven confounded sites": seven_sites, "twelve confounded sites": twelve_sites}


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
    draws = {name: partial(with_groups, design) for name, design in GROUPED.items()}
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


def markers(options):
    """How often a signature is not empty with no signal, and has a true marker with a clear one."""
    cases = {name: partial(covariates.by_groups, design) for name, design in GROUPED.items()}
    for name, design in DESIGNS.items():
        if design is not repeated_subjects:  # whose class the subject settles
            cases[f"reference: {name}"] = partial(covariates.by_reference, design)
    cases["reference: one noisy site"] = covariates.by_noisy_site
    for labels in (covariates.classes, covariates.numbers, covariates.survival):
        cases[f"reference: age, for {labels.__name__}"] = partial(covariates.by_age, labels)
    draws = range(options.repeats(100))
    with table("Design", "Draws", "No signal", "A clear signal") as row:
        for name in options.chosen_sets(list(cases)):
            rng = np.random.default_rng(options.seed)
            n_false = sum(len(cases[name](rng, 0).table_) > 0 for _ in draws)
            n_found = sum(covariates.has_a_marker(cases[name](rng, CLEAR_GAP)) for _ in draws)
            row(name, len(draws), n_false, n_found)


def effects(options):
    """How often the 95% interval of one feature's effect, given three sites, covers the truth."""
    rng = np.random.default_rng(options.seed)
    with table("Rows", "Difference, %", "Slope, %", "Hazard ratio, %") as row:
        for n_rows in (30, 150):
            covered = [list(covariates.covers(rng, n_rows)) for _ in range(options.repeats(200))]
            row(n_rows, *(percent(share, 0) for share in np.mean(covered, axis=0)))


def depths(options):
    """What the default finds in read counts when one of two random classes has half the depth."""
    infants = pd.read_csv(options.folder("data") / "studies" / "infants_genera.csv.gz", index_col=0)
    sources = {
        "Simulated": partial(simulated_reads, spread=0.5),
        "Infants": lambda rng: infants.to_numpy(int),
    }
    count = options.repeats(100)
    with table("Counts", "Signal", "Draws", "Above chance", "With markers") as row:
        for name in options.chosen_sets(sources):
            rng = np.random.default_rng(options.seed)
            for signal, fold in {"None": 1, "Clear": CLEAR_FOLD}.items():
                draws = (two_depths(rng, sources[name](rng), fold) for _ in range(count))
                row(name, signal, count, *np.sum([findings(X, y) for X, y in draws], axis=0))


def findings(X, y):
    """Whether the default is above chance, and whether there is a signature."""
    result = kw.evaluate(kw.MKMEDClassifier(), X, y)
    return result.above_chance, kw.Signature().fit(X, y).get_support().any()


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
    with table("Study", "AUC", "Above chance", "Markers") as row:
        for name, (X, y, groups) in studies.items():
            result = kw.evaluate(kw.MKMEDClassifier(), X, y, groups=groups, signature=True)
            auc = result.summary["auc"].iloc[0]
            row(name, f"{auc:.2f}", str(result.above_chance), len(result.signature))


def paired(options):
    """The signature of a vaccine trial's stimulations, with and without the subject."""
    X = pd.read_csv(options.folder("data") / "studies" / "vac18.csv.gz", index_col=0)
    y = X.pop("stim")
    views = {"genes": "ILMN_*", "subject": ["subject"]}
    with table("Reference", "Markers") as row:
        for reference in (None, "subject"):
            row(str(reference), len(kw.Signature(views, reference=reference).fit(X, y).table_))


PARTS = {
    "verdicts": verdicts,
    "markers": markers,
    "effects": effects,
    "depths": depths,
    "real": real,
    "paired": paired,
}

"""Raw frames with no arguments, against pipelines built by hand. `--data` has the two CSV files."""

import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from common import parser, print_table
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import kernelweave as kw

TARGETS = {"clothing_reviews": "Recommended IND", "employee_salaries": "current_annual_salary"}


def load(folder, name):
    frame = pd.read_csv(folder / f"{name}.csv.gz")
    frame = frame.drop_duplicates() if name == "employee_salaries" else frame
    return frame.drop(columns=TARGETS[name]), frame[TARGETS[name]].to_numpy()


def by_hand(X, model):
    strings = X.select_dtypes(exclude="number").nunique()
    steps = [
        (StandardScaler(), list(X.select_dtypes("number"))),
        (OneHotEncoder(handle_unknown="ignore"), list(strings.index[strings < 700])),
    ]
    for column in strings.index[strings > 40]:
        steps.append((TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), column))
    filled = FunctionTransformer(lambda X: X.fillna(dict.fromkeys(strings.index, "")))
    return make_pipeline(filled, make_column_transformer(*steps), model)


def linear(X, regression):
    penalties = np.logspace(-2, 2, 9)
    logistic = LogisticRegressionCV(Cs=penalties, cv=3, scoring="neg_log_loss", max_iter=300)
    return by_hand(X, RidgeCV(penalties) if regression else logistic)


def lightgbm(X, regression):
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMRegressor if regression else LGBMClassifier
    return by_hand(X, kind(n_estimators=300, min_child_samples=5, verbose=-1))


def ours(X, regression, **settings):
    return (kw.MKLRegressor if regression else kw.MKMEDClassifier)(**settings)


def score(make, X, y, seed):
    """AUC or R² in %, and the mean time of a fit."""
    regression, found = y.dtype.kind == "f", []
    for train, test in ShuffleSplit(3, train_size=2000, test_size=1000, random_state=seed).split(X):
        start, model = time.perf_counter(), make(X, regression).fit(X.iloc[train], y[train])
        seconds, new = time.perf_counter() - start, X.iloc[test]
        if regression:
            found.append((model.score(new, y[test]), seconds))
        else:
            found.append((roc_auc_score(y[test], model.predict_proba(new)[:, 1]), seconds))
    quality, seconds = np.mean(found, axis=0)
    return f"{100 * quality:.1f} in {seconds:.0f} s"


def growth(X, y):
    """Low-rank fits on reviews whose words are drawn at random from the real ones."""
    words, rng = np.array(" ".join(X["Review Text"].dropna()).split()), np.random.default_rng(0)
    for n_rows, length in ((2000, 20), (20_000, 20), (2000, 200)):
        rows = rng.integers(len(X), size=n_rows)
        texts = [" ".join(row) for row in rng.choice(words, (n_rows, length))]
        frame, costs = X.iloc[rows].assign(**{"Review Text": texts}), []
        for traced in (False, True):
            tracemalloc.start() if traced else None
            start = time.perf_counter()
            kw.MKMEDClassifier(rank=300).fit(frame, y[rows])
            costs.append(
                tracemalloc.get_traced_memory()[1] if traced else time.perf_counter() - start
            )
        tracemalloc.stop()
        yield f"{n_rows:,}", length, f"{costs[0]:.0f}", f"{costs[1] / 1e6:.0f}"


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", help="the first words of some rows, or growth")
    options.add_argument("--text-model", default="all-MiniLM-L6-v2")
    options.add_argument("--seed", type=int, default=0, help="of the splits")
    given = options.parse_args()
    warnings.simplefilter("ignore")
    text = kw.transforms.Text(given.text_model)
    methods = {
        "kernelweave": ours,
        "Pretrained too": lambda *data: ours(*data, transforms=text),
        "Linear pipeline": linear,
        "LightGBM pipeline": lightgbm,
    }
    sets = [load(given.data, name) for name in TARGETS]
    chosen = [name for name in methods if name.startswith(tuple(given.only or [""]))]
    rows = ((name, *(score(methods[name], *data, given.seed) for data in sets)) for name in chosen)
    print_table(["", *TARGETS], rows)
    if "growth" in (given.only or ["growth"]):
        print_table(["Rows", "Words a review", "Seconds", "Peak MB"], growth(*sets[0]))

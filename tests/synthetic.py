"""Small seeded data sets."""

import numpy as np
import pandas as pd


def make_views(n_rows, n_classes=2, widths=(4, 3), gaps=None, seed=0):
    """X, y and views named a, b, ...; `gaps` says how far apart each view puts the classes."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    tables, views = [], {}
    for position, (width, gap) in enumerate(zip(widths, gaps or [1.5] * len(widths), strict=True)):
        centres = rng.normal(size=(n_classes, width))
        centres -= centres.mean(axis=0)
        centres *= gap / np.sqrt((centres**2).sum(axis=1).mean())
        start = sum(widths[:position])
        views[chr(ord("a") + position)] = slice(start, start + width)
        tables.append(centres[y] + rng.normal(size=(n_rows, width)))
    return np.hstack(tables), y, views


def make_smooth(n_rows):
    """X, a target with little noise to which each view adds much, and the views."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 6))
    y = np.sin(1.5 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.7 * X[:, 3]
    return X, y + rng.normal(0, 0.1, n_rows), {"a": slice(0, 3), "b": slice(3, 6)}


def make_records(n_rows, seed=0):
    """A frame with each kind of column, and two classes that its text tells apart."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 2
    filler = rng.choice(["red", "wool", "coat", "size", "long", "soft", "warm"], (n_rows, 4))
    verdicts = np.where(y, "lovely", "awful")
    frame = {
        "age": rng.uniform(20, 80, n_rows),
        "member": rng.random(n_rows) < 0.5,
        "shop": rng.choice(["north", "south", "web"], n_rows),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=n_rows), "D"),
        "review": [
            " ".join([verdict, *words]) for verdict, words in zip(verdicts, filler, strict=True)
        ],
        "photo": list(rng.normal(size=(n_rows, 3))),
    }
    return pd.DataFrame(frame), y


def make_survival(n_rows, seed=0, decimals=1):
    """X, a frame of tied and censored times, and views, of which only a tells the risk."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    ends, lost = rng.exponential(np.exp(X[:, 1] / 2 - X[:, 0])), rng.exponential(2, n_rows)
    y = pd.DataFrame({"time": np.minimum(ends, lost).round(decimals), "event": ends <= lost})
    return X, y, {"a": slice(0, 3), "b": slice(3, 6)}

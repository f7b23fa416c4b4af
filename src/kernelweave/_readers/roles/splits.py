"""Saved splits: columns that say which samples train and which test."""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array
from kernelweave._checks import listing
from kernelweave._readers.formats.files import InputError

_TRAIN = ("train", "training")
_TEST = ("test", "testing")


def saved_splits(columns: dict[str, Array]) -> list[tuple[Array, Array]]:
    """Each column holds train and test, or true and false as its name explains, or fold names."""
    splits = []
    for role, values in columns.items():
        name = role.removeprefix("splits:")
        words = pd.Series(values).astype(str).str.casefold().str.removesuffix(".0").to_numpy()
        used = ~pd.isna(values)
        train = np.isin(words, _TRAIN) & used
        test = np.isin(words, _TEST) & used
        hinted = [word for word in ("train", "test") if word in name.casefold()]
        if np.isin(words[used], ("true", "false", "1", "0")).all() and len(hinted) == 1:
            test = (np.isin(words, ("true", "1")) == (hinted == ["test"])) & used
            train = ~test & used
        marks = sorted(set(words[used]))
        if (train.any() or test.any()) and (train | test)[used].all():
            found = [(train, test)]
        elif not (train.any() or test.any()) and {"true", "false"}.isdisjoint(marks):
            found = [(used & (words != mark), words == mark) for mark in marks]
        else:
            found = []
        if not found or not all(part.any() for split in found for part in split):
            raise InputError(
                f"The splits' column {name!r} holds {listing(marks) or 'nothing'}. It must hold "
                "both train and test and nothing else, or each sample's fold; an empty cell leaves "
                "a sample out. Pass over other columns with --drop splits=COLUMN."
            )
        splits += [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in found]
    return splits

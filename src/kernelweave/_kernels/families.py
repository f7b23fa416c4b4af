"""Families of columns, as their names show them: `wavelet_glcm_Contrast` is of the family `glcm`.

They do for one wide table what views do for several. A family of five columns gets a weight of its
own, where in one kernel a family of five hundred would drown it.
"""

import re
from collections import Counter

import numpy as np

from kernelweave._transforms.training_view import Family

_NARROWEST_TABLE = 30
_FEWEST_COLUMNS = 5
_MOST_FAMILIES = 15
_PLACES = (-2, 0, 1)  # of the word that may name the family, the likeliest first
_OTHERS = "other columns"  # no word, as it has a space


def find_families(names: list[str]) -> list[Family]:
    """The families by the first place in the names that shows a few. There may be none."""
    if len(names) < _NARROWEST_TABLE:
        return []
    by_column = [re.findall(r"[^\W_]+", name.casefold()) for name in names]
    for place in _PLACES:
        words = [own[place] if len(own) > 1 else _OTHERS for own in by_column]
        counts = Counter(words)
        large = {word for word in counts if counts[word] >= _FEWEST_COLUMNS} - {_OTHERS}
        if 2 <= len(large) <= _MOST_FAMILIES:
            labels = np.array([word if word in large else _OTHERS for word in words])
            return [Family(str(one), np.flatnonzero(labels == one)) for one in np.unique(labels)]
    return []

"""Which way each marker goes with the labels, and how far."""

import numpy as np
import pandas as pd

from kernelweave._arrays import Array, reciprocal
from kernelweave._fit.signature.dependence import Dependence
from kernelweave._fit.signature.features import tamed
from kernelweave._outcomes.outcome import Targets
from kernelweave._outcomes.reporters.effects import Marker
from kernelweave._outcomes.reporters.reporter import Scorer

EFFECT_COLUMNS = ["effect", "lower", "upper"]
_NONE = ("none", np.nan, np.nan, np.nan)


def effects_of(
    values: Array, are_curved: Array, targets: Targets, dependence: Dependence, scorer: Scorer
) -> pd.DataFrame:
    """For each column of `values`: its "direction" in words, and its effect with the bounds."""
    rows = [
        _effect(feature, is_curved, targets, dependence, scorer)
        for feature, is_curved in zip(tamed(values).T, are_curved, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["direction", *EFFECT_COLUMNS])
    return table.astype({"direction": str} | dict.fromkeys(EFFECT_COLUMNS, float))


def _effect(
    feature: Array, is_curved: bool, targets: Targets, dependence: Dependence, scorer: Scorer
) -> tuple[str, float, float, float]:
    """On the class or target that the feature tells most of, in the rows that have the feature."""
    rows = np.flatnonzero(~np.isnan(feature))
    if not len(rows):
        return _NONE
    feature = feature[rows]
    if is_curved:
        feature = np.abs(feature - np.median(feature))
    dependence = dependence.take(rows)
    reference = dependence.reference
    labels = scorer.marked(targets)[rows]
    left = reference.residuals(labels)
    strengths = np.abs(reference.residuals(feature[:, None])[:, 0] @ left)
    strengths *= reciprocal(np.linalg.norm(left, axis=0))
    if not strengths.any():
        return _NONE
    strongest = int(strengths.argmax())
    marker = Marker(
        feature, labels[:, strongest], targets.values[rows], reference, dependence.units
    )
    effect, lower, upper = scorer.effect.measure(marker)
    if effect > scorer.effect.neutral:
        word = "extreme" if is_curved else "up"
    else:
        word = "central" if is_curved else "down"
    return word + scorer.association(strongest), effect, lower, upper

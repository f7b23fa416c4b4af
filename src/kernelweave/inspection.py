"""Which views and features a model relies on, and how sure that is."""

from kernelweave._inspection.displays import (
    ExplanationDisplay,
    FeatureImportanceDisplay,
    ViewImportanceDisplay,
    WeightStabilityDisplay,
)
from kernelweave._inspection.explanation import coefficients, explain
from kernelweave._inspection.importance import feature_importance
from kernelweave._inspection.refitting import view_importance, weight_stability

__all__ = [
    "ExplanationDisplay",
    "FeatureImportanceDisplay",
    "ViewImportanceDisplay",
    "WeightStabilityDisplay",
    "coefficients",
    "explain",
    "feature_importance",
    "view_importance",
    "weight_stability",
]

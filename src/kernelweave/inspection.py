"""Which views and features a model relies on, and how sure that is."""

from kernelweave._inspection.displays import (
    FeatureImportanceDisplay,
    ViewImportanceDisplay,
    WeightStabilityDisplay,
)
from kernelweave._inspection.importance import feature_importance, view_importance, weight_stability

__all__ = [
    "FeatureImportanceDisplay",
    "ViewImportanceDisplay",
    "WeightStabilityDisplay",
    "feature_importance",
    "view_importance",
    "weight_stability",
]

"""Where each public name is defined.

A name is imported on first use, so that the command line answers --help without loading
scikit-learn, and a model file loads only the estimator that it names.
"""

from importlib import import_module
from typing import Any

_NAMES_BY_MODULE = {
    "_data.join": ["join_views"],
    "_estimators.clustering": ["MKLClustering"],
    "_estimators.emkl": ["EMKLClassifier", "EMKLRegressor"],
    "_estimators.fusion": ["KernelFusion"],
    "_estimators.mkl": ["MKLClassifier", "MKLOneClass", "MKLRegressor"],
    "_estimators.mkmed": ["MKMEDClassifier", "MVMEDClassifier"],
    "_estimators.signature": ["Signature"],
    "_estimators.survival": ["MKLSurvival"],
    "_estimators.svm2k": ["SVM2KClassifier"],
    "_evaluate": ["evaluate"],
    "_evaluation.result": ["Evaluation"],
    "_evaluation.scoreboard": ["Difference"],
    "_io.model_file": ["ModelFileError", "load", "save"],
    "_readers.formats.files": ["InputError"],
    "_readers.gene_sets": ["read_gmt"],
    "_readers.read": ["read_data", "read_table"],
    "_readers.roles.dataset": ["Dataset"],
    "_runtime.devices.base": ["MissingDeviceError"],
    "_runtime.memory": ["MemoryBudgetError"],
}
HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}


def exported(name: str) -> Any:
    """The public class or function of this name."""
    return getattr(import_module(f"kernelweave.{HOMES[name]}"), name)

"""Multiple kernel learning for multi-view data."""

from importlib import import_module
from typing import TYPE_CHECKING

from kernelweave import _exports
from kernelweave._version import __version__ as __version__

if TYPE_CHECKING:
    from kernelweave import inspection as inspection
    from kernelweave import kernels as kernels
    from kernelweave import transforms as transforms
    from kernelweave import weights as weights
    from kernelweave._data.join import join_views as join_views
    from kernelweave._estimators.clustering import MKLClustering as MKLClustering
    from kernelweave._estimators.emkl import EMKLClassifier as EMKLClassifier
    from kernelweave._estimators.emkl import EMKLRegressor as EMKLRegressor
    from kernelweave._estimators.fusion import KernelFusion as KernelFusion
    from kernelweave._estimators.mkl import MKLClassifier as MKLClassifier
    from kernelweave._estimators.mkl import MKLOneClass as MKLOneClass
    from kernelweave._estimators.mkl import MKLRegressor as MKLRegressor
    from kernelweave._estimators.mkmed import MKMEDClassifier as MKMEDClassifier
    from kernelweave._estimators.mkmed import MVMEDClassifier as MVMEDClassifier
    from kernelweave._estimators.signature import Signature as Signature
    from kernelweave._estimators.survival import MKLSurvival as MKLSurvival
    from kernelweave._estimators.svm2k import SVM2KClassifier as SVM2KClassifier
    from kernelweave._evaluate import evaluate as evaluate
    from kernelweave._evaluation.result import Evaluation as Evaluation
    from kernelweave._evaluation.scoreboard import Difference as Difference
    from kernelweave._io.model_file import ModelFileError as ModelFileError
    from kernelweave._io.model_file import load as load
    from kernelweave._io.model_file import save as save
    from kernelweave._readers.formats.files import InputError as InputError
    from kernelweave._readers.gene_sets import read_gmt as read_gmt
    from kernelweave._readers.read import read_data as read_data
    from kernelweave._readers.read import read_table as read_table
    from kernelweave._readers.roles.dataset import Dataset as Dataset
    from kernelweave._runtime.devices.base import MissingDeviceError as MissingDeviceError
    from kernelweave._runtime.memory import MemoryBudgetError as MemoryBudgetError

_SUBMODULES = ("inspection", "kernels", "transforms", "weights")
__all__ = [*_exports.HOMES, *_SUBMODULES]


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _exports.HOMES:
        return _exports.exported(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

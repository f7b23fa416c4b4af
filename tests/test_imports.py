"""Imports run one way, and reach only the public parts of other packages."""

import ast
from pathlib import Path

import kernelweave as kw

# Each part may import those on later lines, and no other.
LAYERS = [
    ["__init__", "__main__"],
    ["_cli"],
    ["_evaluate"],
    ["_report"],
    ["_evaluation"],
    ["inspection"],
    ["_inspection", "_readers"],
    ["_io"],
    ["_estimators"],
    ["_dask"],
    ["_lowrank"],
    ["_emkl"],
    ["_tuning"],
    ["weights"],
    ["_solvers"],
    ["_expansion"],
    ["_gram", "kernels"],
    ["_kernels"],
    ["_views"],
    ["_compiled", "_resources", "_calibration"],
    ["_devices"],
    ["_memory"],
    ["_arrays", "_checks", "_extras"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ROOT = Path(kw.__file__).parent


def imports():
    """For each import statement in the source: the file's part, and the dotted name in pieces."""
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    yield part, ".".join([*prefix, alias.name]).split(".")


IMPORTS = list(imports())


def test_imports_run_one_way():
    assert {part for part, _ in IMPORTS} <= set(DEPTH), "Give the new part its place in LAYERS."
    edges = {
        (part, name[1])
        for part, name in IMPORTS
        if name[0] == "kernelweave" and name[1:] and name[1] in DEPTH.keys() - {part}
    }
    assert ("_estimators", "_tuning") in edges
    assert {(part, used) for part, used in edges if DEPTH[used] <= DEPTH[part]} == set()


def test_only_public_names_of_other_packages_are_imported():
    outside = [name for _, name in IMPORTS if name[0] not in ("kernelweave", "__future__")]
    private = [name for name in outside if any(n[0] == "_" and n[-1] != "_" for n in name)]
    assert private == []


def test_numba_is_imported_by_the_compiled_package_alone():
    assert {part for part, name in IMPORTS if name[0] in ("numba", "llvmlite")} == {"_compiled"}

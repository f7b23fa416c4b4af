"""Imports run one way, and reach only the public parts of other packages."""

import ast
import re
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import kernelweave as kw
from kernelweave._io.value_codec import CLASSES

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
    ["_fit"],
    ["_model"],
    ["_outcomes"],
    ["weights"],
    ["_solvers"],
    ["_gram", "kernels", "transforms"],
    ["_kernels"],
    ["_transforms"],
    ["_data"],
    ["_runtime"],
    ["_arrays", "_checks", "_exports", "_extras", "_phrases", "_version"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
ROOT = Path(kw.__file__).parent
TYPES = {name: getattr(kw, name) for name in kw.__all__ if name[0].isupper()}
ESTIMATORS = {name: kind for name, kind in TYPES.items() if hasattr(kind, "fit")}


@cache
def nodes(path):
    """The import statements and the uses of attributes in a file."""
    everything = ast.walk(ast.parse(path.read_text("utf-8")))
    kinds = ast.Import, ast.ImportFrom, ast.Attribute
    return [node for node in everything if isinstance(node, kinds)]


def imports():
    """For each import statement in the source: the file's part, and the dotted name in pieces."""
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in nodes(path):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    yield part, ".".join([*prefix, alias.name]).split(".")


def test_imports_run_one_way():
    assert {part for part, _ in imports()} <= set(DEPTH), "Give the new part its place in LAYERS."
    edges = {
        (part, name[1])
        for part, name in imports()
        if name[0] == "kernelweave" and name[1:] and name[1] in DEPTH.keys() - {part}
    }
    assert ("_estimators", "_fit") in edges
    assert {(part, used) for part, used in edges if DEPTH[used] <= DEPTH[part]} == set()


def module_graph(package):
    """Each module of the package in this folder, with those of them that it imports.

    Imports inside functions and under TYPE_CHECKING count. A name that is not a module stands for
    the module that it comes from.
    """
    paths = {}
    for path in package.rglob("*.py"):
        pieces = path.relative_to(package.parent).with_suffix("").parts
        paths[".".join(pieces).removesuffix(".__init__")] = path
    graph = {}
    for module, path in paths.items():
        used = set()
        for node in nodes(path):
            if isinstance(node, ast.Import):
                used.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import."
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    used.add(submodule if submodule in paths else node.module)
        graph[module] = used & paths.keys()
    return graph


def test_no_modules_import_each_other_in_a_circle():
    graph = module_graph(ROOT)
    assert "kernelweave._runtime.memory" in graph["kernelweave._runtime.resources"]
    TopologicalSorter(graph).prepare()  # its CycleError lists the modules of a circle


@pytest.mark.parametrize(
    "source",
    ["def f():\n    import toy", "if TYPE_CHECKING:\n    from toy.a import A", "from toy import a"],
)
def test_a_circle_is_found_wherever_the_import_stands(source, tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    (package / "__init__.py").write_text("from toy.a import A")
    (package / "a.py").write_text("from toy.b import B")
    (package / "b.py").write_text(source)
    with pytest.raises(CycleError):
        TopologicalSorter(module_graph(package)).prepare()


def test_only_public_names_of_other_packages_are_imported():
    outside = [name for _, name in imports() if name[0] not in ("kernelweave", "__future__")]
    private = [name for name in outside if any(n[0] == "_" and n[-1] != "_" for n in name)]
    assert private == []


def test_numba_is_imported_by_the_runtime_alone():
    assert {part for part, name in imports() if name[0] in ("numba", "llvmlite")} == {"_runtime"}


def private_attributes(*parts):
    """Those that the files of these packages use of any object but their own."""
    for path in (path for part in parts for path in (ROOT / part).rglob("*.py")):
        for node in nodes(path):
            is_private = isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*", node.attr)
            if is_private and ast.unparse(node.value) not in ("self", "cls"):
                yield f"{path.name}: {ast.unparse(node)}"


def test_outer_layers_and_weightings_touch_no_private_attribute():
    parts = "_cli", "_report", "_evaluation", "_inspection", "_io", "weights"
    assert list(private_attributes(*parts)) == []


def test_weightings_use_only_the_documented_part_of_the_gram():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    sources = [path.read_text("utf-8") for path in (ROOT / "weights").glob("_[!b]*.py")]
    used = {name for text in sources for name in re.findall(r"(?:gram|problem)\.(\w+)", text)}
    assert "inner" in used
    assert [name for name in used if not re.search(rf"[`.]{name}\b", page)] == []


def test_estimators_are_two_levels_deep():
    for kind in ESTIMATORS.values():
        ours = [base for base in kind.__mro__ if base.__module__.startswith("kernelweave")]
        assert [base.__name__ for base in ours if hasattr(base, "get_params")][1:] in (
            [],
            ["Estimator"],
        )


def test_model_files_can_name_no_top_level_type_but_the_estimators():
    assert {"Dataset", "Evaluation", "InputError"} <= TYPES.keys()
    assert TYPES.keys() & CLASSES.keys() == ESTIMATORS.keys() - {"Signature"}

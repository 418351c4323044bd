"""Rules of the source layout that the import contracts cannot express."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

PACKAGES = ["checks", "pymc_models"]
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("package", PACKAGES)
def test_modules_have_no_import_cycle(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 10


def test_type_names_are_defined_once():
    paths = defaultdict(list)
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef | ast.TypeAlias):
                name = node.name if isinstance(node, ast.ClassDef) else node.name.id
                paths[name].append(path.relative_to(ROOT).as_posix())
    assert "Fit" in paths
    assert {name: each for name, each in paths.items() if len(each) > 1} == {}

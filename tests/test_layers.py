"""Imports follow the flow of data that docs/architecture.md shows."""

import ast
import re

from tests.support.project import REPOSITORY

PACKAGE = REPOSITORY / "launcher"
# Plain data and pure helpers, which any layer may use.
SHARED = ("plan.job", "rundir.layout", "rundir.records", "script.quoting", "script.container", "results.reduction")
# ${hosts:} asks the SSH executor for its inventory, and the sampler reads GPUs with the local executor's binding.
AGAINST_THE_FLOW = {("sweep/study.py", "executors"), ("usage/sampler.py", "executors.local")}


def imports(node):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module == "launcher":
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module.startswith("launcher."):
        yield node.module.removeprefix("launcher.")
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def test_a_layer_imports_only_those_above_it_in_the_table():
    layers = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (REPOSITORY / "docs/architecture.md").read_text(), re.M)
    wrong = set()
    for path in PACKAGE.rglob("*.py"):
        name = str(path.relative_to(PACKAGE))
        if not name.startswith("__"):
            own = layers.index(re.match(r"\w+", name)[0])
            used = set(imports(ast.parse(path.read_text()))) - set(SHARED)
            wrong |= {(name, module) for module in used if layers.index(module.split(".")[0]) > own}
    assert wrong == AGAINST_THE_FLOW

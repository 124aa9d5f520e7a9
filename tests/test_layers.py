"""Each package imports only what docs/architecture.md lets it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jupyter_gpushare"
BINDING = {"model", "client", "gate", "nvidia", "binding"}
FRONT = BINDING | {"doctor", "profiling"}
ALLOWED = {
    "model": set(),
    **dict.fromkeys(["scheduling", "nvidia", "gate", "client", "simulator"], frozenset({"model"})),
    "broker": {"model", "scheduling", "nvidia", "gate"},
    **dict.fromkeys(["binding", "doctor", "profiling"], BINDING),
    **dict.fromkeys(["widgets", "server", "hub"], FRONT),
    "kernel": FRONT | {"widgets"},
    "rig": BINDING | {"simulator"},
    "cli": FRONT | {"rig", "broker", "simulator", "kernel", "server", "hub"},
}
IMPURE = {"asyncio", "os", "pathlib", "random", "socket", "subprocess", "threading", "time"}


def imports_of(package):
    """Each imported module, with the file that imports it."""
    for path in (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((alias.name.split("."), path.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from (([*node.module.split("."), alias.name], path.name) for alias in node.names)


@pytest.mark.parametrize("package", sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")))
def test_a_package_keeps_to_its_layer(package):
    allowed = {package, "__version__", *ALLOWED[package]}
    ours = [(parts, file) for parts, file in imports_of(package) if parts[0] == PACKAGE.name and parts[1:]]
    assert [(file, parts[1]) for parts, file in ours if parts[1] not in allowed] == []


def test_scheduling_has_no_clock_and_no_io():
    assert [(file, parts[0]) for parts, file in imports_of("scheduling") if parts[0] in IMPURE] == []


@pytest.mark.parametrize("package", ["binding", "doctor", "profiling", "broker", "client", "gate"])
def test_only_the_fronts_know_ipython(package):
    assert [file for parts, file in imports_of(package) if parts[0] == "IPython"] == []

"""Imports run one way."""

import ast

import pytest
from samples import ROOT

# What each part may import of ctlc. Only the run time's own modules are copied into a compiled package.
ALLOWED = {
    "dsl": ("ctlc.dsl", "ctlc.stdlib.runtime"),
    "compiler": ("ctlc.compiler", "ctlc.dsl", "ctlc.stdlib.library", "ctlc.stdlib.runtime"),
    "backends": ("ctlc.backends", "ctlc.compiler", "ctlc.stdlib.runtime"),
    "stdlib": ("ctlc.stdlib", "ctlc.compiler", "ctlc.dsl"),
    "stdlib/runtime": ("ctlc.stdlib.runtime",),
    "backends/numba/runtime": ("ctlc.backends.numba.runtime", "ctlc.stdlib.runtime"),
    "backends/torch/runtime": ("ctlc.backends.torch.runtime", "ctlc.stdlib.runtime"),
}


def imports(file):
    package = ["ctlc", *file.parent.relative_to(ROOT).parts]
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


@pytest.mark.parametrize("part", ALLOWED)
def test_a_part_imports_only_what_lies_beneath_it(part):
    found = {(file.name, name) for file in (ROOT / part).rglob("*.py") for name in imports(file)}
    own = {(file, name) for file, name in found if name.split(".")[0] == "ctlc"}
    assert own
    assert {(file, name) for file, name in own if not name.startswith(ALLOWED[part])} == set()

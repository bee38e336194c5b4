"""The degree of expressions as polynomials in some buffers, read from the graph."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import Buffer, Node, walk
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.operations import mul


def linear_args(node: Node) -> tuple[Node, ...]:
    """The arguments in which a node is jointly linear while its others are held. A product has none."""
    if node.op == "scatter":
        return tuple(part.value for part in graph.parts(node))
    if node.op in ("add", "sub", "neg", "sum") and node.kind == "real":
        return node.args
    return node.args[:1] if node.op in ("gather", "div") else node.args[1:] if node.op == "where" else ()


def _is_undone(node: Node) -> bool:
    """Whether a node squares a root or an absolute value, as `norm(x)^2` does."""
    return node.op == "mul" and node.args[0] is node.args[1] and node.args[0].op in ("sqrt", "abs")


def degrees(roots: Iterable[Node], variables: Iterable[Buffer]) -> dict[Node, float]:
    """The degree of each node under `roots`, arguments first. It is inf where a node is no polynomial."""
    wanted, found = set(variables), dict[Node, float]()
    for node in walk(roots):
        if _is_undone(node):
            found[node] = found[node.args[0].args[0]] * (1 if node.args[0].op == "sqrt" else 2)
        elif node.op == "mul":
            found[node] = sum(found[arg] for arg in node.args)
        else:
            linear = linear_args(node)
            curved = any(found[arg] for arg in node.args if arg not in linear) or (
                node.op == "div" and found[node.args[1]]
            )
            own = node.op == "load" and node.data in wanted
            found[node] = math.inf if curved else max([own, *(found[arg] for arg in linear)])
    return found


def degree(roots: Iterable[Node], variables: Iterable[Buffer]) -> float:
    listed = list(roots)
    found = degrees(listed, variables)
    return max((found[root] for root in listed), default=0)


def excess(roots: Iterable[Node], variables: Iterable[Buffer], limit: int) -> list[Node]:
    """A chain of nodes whose degree is over `limit`, from the innermost to a root. It is empty if no root's is."""
    listed = list(roots)
    found = degrees(listed, variables)
    chain: list[Node] = []
    while node := next((each for each in listed if found[each] > limit), None):
        chain.append(node)
        listed = list(node.args[0].args if _is_undone(node) else node.args)
    return chain[::-1]


def without_roots(array: Array) -> Array:
    """Squares of roots and of absolute values written out, so that their derivatives are right at zero."""

    def rule(_: Node, node: Node) -> Node | None:
        if not _is_undone(node):
            return None
        inner = node.args[0].args[0]
        return inner if node.args[0].op == "sqrt" else mul(inner, inner)

    return array.map(rewrite(array.nodes, rule).__getitem__)


def has_poles(roots: Iterable[Node], variables: Iterable[Buffer]) -> bool:
    """Whether some root takes a log or a power of a function of the variables, or divides by one, or has sqrt(x)."""
    found = degrees(roots, variables)
    return any(
        (node.op in ("log", "pow") and found[node])
        or (node.op == "div" and found[node.args[1]])
        or (node.op == "sqrt" and found[node.args[0]] == 1)
        for node in found
    )


def meet(roots: Iterable[Node], first: Iterable[Buffer], second: Iterable[Buffer]) -> bool:
    """Whether some root is more than a function of the `first` buffers plus one of the `second`."""
    listed = list(roots)
    one, other = graph.dependents(listed, first), graph.dependents(listed, second)
    for node in one & other:
        varying = [arg for arg in node.args if arg in one or arg in other]
        if not (len(varying) == 1 if node.op == "mul" else set(varying) <= set(linear_args(node))):
            return True
    return False

"""Putting definitions after those that they use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import networkx

from ctlc.dsl.errors import Span


def in_order(spans: Mapping[str, Span], uses: Mapping[str, Iterable[str]]) -> list[str]:
    """The names of `spans`, each after those that it uses, and otherwise as written."""
    graph = networkx.DiGraph()
    graph.add_nodes_from(spans)
    graph.add_edges_from((name, used) for name in spans for used in uses[name] if used in spans)
    written = {name: n for n, name in enumerate(spans)}
    try:
        return list(networkx.lexicographical_topological_sort(graph.reverse(copy=False), key=written.__getitem__))
    except networkx.NetworkXUnfeasible:
        cycle = [name for name, _ in networkx.find_cycle(graph)]
    if len(cycle) == 1:
        raise spans[cycle[0]].error(f"{cycle[0]} is defined in terms of itself", "a definition cannot be recursive")
    message = f"these are defined in terms of each other: {' -> '.join([*cycle, cycle[0]])}"
    raise spans[cycle[0]].error(message, "define one of them without the others")

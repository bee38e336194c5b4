"""A result as rows of a label and a text. It goes by the kind of each field, so new fields need nothing here."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..result import INPUTS, Estimate, Result

_ELSEWHERE = ("algorithm", "seed", "maximise", "paths", "converged", "history", "warnings", "stopped", *INPUTS)
_MOST_ROWS = 8  # of one array of estimates
_MOST_NUMBERS = 16  # of one plain array


def summary(name: str, result: Result) -> str:
    lines = table(result)
    width = max((len(label) for label, _ in lines), default=0)
    return "\n".join([f"{name}: {facts(result)}", *(f"  {label:<{width}}  {text}".rstrip() for label, text in lines)])


def table(result: Result, most: int = _MOST_ROWS) -> list[tuple[str, str]]:
    fields = {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    groups = {
        key: list(rows(key.replace("_", " "), value, most)) for key, value in fields.items() if key not in _ELSEWHERE
    }
    if [text for _, text in groups["objective"]] == [text for _, text in groups["value"]]:
        del groups["objective"]  # there is no entropy term
    groups["value"] = [
        (f"{label} ({'reward' if result.maximise else 'cost'})", text) for label, text in groups["value"]
    ]
    if result.bound and result.value:
        groups["bound"] = [(label, text + _closeness(result.value, result.bound)) for label, text in groups["bound"]]
    return [row for group in groups.values() for row in group]


def facts(result: Result) -> str:
    found = [result.algorithm, f"seed {result.seed}"]
    counts = {"path": result.paths, "iteration": None if result.history is None else len(result.history)}
    found += [f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items() if count]
    if result.converged is not None:
        found.append("converged" if result.converged else "NOT converged")
    return ", ".join(found)


def _closeness(value: Estimate, bound: Estimate) -> str:
    """The bound is the value less a gap with an error of its own. Two of those are added, and the figure rounded up."""
    gap = abs(value.mean - bound.mean) + 2 * math.sqrt(max(bound.stderr**2 - value.stderr**2, 0))
    if not math.isfinite(gap):
        return ""
    least = abs(value.mean) if abs(bound.mean) > abs(value.mean) else abs(value.mean) - gap
    relative = gap < least  # a share means nothing if the optimum may be zero
    figure = max(100 * gap / least, 1e-4) if relative else gap
    unit = 10.0 ** (math.floor(math.log10(figure)) - 1) if figure else 1
    return f"  (within {math.ceil(figure / unit - 1e-9) * unit:g}{'%' * relative} of optimal)"


def rows(label: str, value: Any, most: int = _MOST_ROWS) -> Iterator[tuple[str, str]]:
    if value is None or callable(value):
        return
    if isinstance(value, Mapping):
        inner = [row for key, each in value.items() for row in rows(str(key), each, most)]
        yield from [(label, ""), *((f"  {name}", text) for name, text in inner)] if inner else ()
    elif isinstance(value, Estimate):
        yield from _estimate_rows(most, label, *np.broadcast_arrays(value.mean, value.stderr))
    elif isinstance(value, list | tuple) and any(isinstance(each, Estimate | Mapping) for each in value):
        for n, each in enumerate(value):
            yield from rows(f"{label}[{n}]", each, most)
    elif isinstance(value, np.ndarray | np.number | float | complex | list):
        yield label, _array(np.asarray(value))
    else:
        yield label, str(value)


def _estimate_rows(most: int, label: str, mean: np.ndarray, stderr: np.ndarray) -> Iterator[tuple[str, str]]:
    for n in range(mean.size) if mean.size <= most else (0, 1, 2, None, mean.size - 1):
        if n is None:
            yield "...", f"{mean.size - 4:,} more"
        else:
            index = [int(each) for each in np.unravel_index(n, mean.shape)]
            yield f"{label}{index or ''}", _estimate(mean.flat[n].item(), float(abs(stderr.flat[n])))


def _estimate(mean: complex, stderr: float) -> str:
    """The mean, to the second digit of its standard error."""
    if isinstance(mean, complex) and mean.imag == 0:
        mean = mean.real
    if stderr == 0 or not (math.isfinite(stderr) and math.isfinite(abs(mean))):
        return f"{mean:.8g} ± {stderr:g}"
    size, decimals = max(abs(mean), stderr), 1 - math.floor(math.log10(stderr))
    if decimals >= 0 and (decimals <= 7 or size >= 0.1) and size * 10.0**decimals < 1e14:
        return f"{mean:.{decimals}f} ± {stderr:.{decimals}f}"
    digits = min(math.floor(math.log10(size)) + decimals, 11)
    return f"{mean:.{digits}e} ± {stderr:.1e}"


def _array(array: np.ndarray) -> str:
    if array.dtype.kind in "fciu" and array.size > _MOST_NUMBERS:
        extent = "" if array.dtype.kind == "c" else f", from {array.min():.4g} to {array.max():.4g}"
        return f"array of shape {array.shape}{extent}"
    if array.ndim:
        return f"[{', '.join(_array(np.asarray(each)) for each in array)}]"
    return f"{array.item():.6g}" if array.dtype.kind in "fc" else str(array.item())

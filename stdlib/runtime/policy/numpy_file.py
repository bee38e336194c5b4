"""A policy as the text of a Python file that needs only numpy. Names from the spec reach it only through `repr`."""

from __future__ import annotations

import ast
import base64
import inspect
import pprint
import textwrap

import numpy as np

from .. import numpy_kernels, numpy_ops
from ..errors import SolveError
from ..queries import GRID_ROUNDING
from . import Deployable
from .decision import ACTIONS, STATES, Coefficients

_MOST_LISTED = 64  # numbers; larger arrays are written in base64, which is shorter and far quicker to import
_ERF = "erf = np.vectorize(math.erf, otypes=[float])"
_TEXT = '''\
"""A policy exported by ctlc. `policy(t, x)` gives all CONTROLS from all STATES, each flattened in the order listed."""

from __future__ import annotations

import base64
import math
from types import SimpleNamespace

import numpy as np

SPEC = {name!r}
STATES = {states}
CONTROLS = {controls}
GRID = {grid!r}  # the time step and the number of steps, or None if time does not matter


def policy(t, x):
    """The action at time t: (p,) for x of shape (d,), and (n, p) for (n, d)."""
    states, step = np.array(x, dtype=float, ndmin=1), 0
    if states.ndim > 2 or states.shape[-1] != {size} or not np.isfinite(states).all():
        raise ValueError("the policy takes finite states of shape ({size},) or (n, {size})")
    if GRID:
        position = float(t) / GRID[0] + {rounding}
        if not 0 <= position <= GRID[1] + 1e-3:
            raise ValueError(f"the policy is for times from 0 to {{GRID[0] * GRID[1]:g}}")
        step = min(int(position), GRID[1] - 1)
    columns = states.reshape(-1, {size}).T
    actions, left = np.zeros(({count}, columns.shape[1])), np.arange(columns.shape[1])
    for function, values, steps in _ATTEMPTS:
        keys, sizes = steps[min(step, len(steps) - 1)]
        inputs = {{{given!r}: columns[:, left], **{{name: values[key] for name, key in keys.items()}}}}
        paths = _OPERATIONS.Chunk(np.zeros(len(left), int), sizes["seed"], sizes["sweep"])
        found = np.zeros(({count}, len(left)))
        with np.errstate(all="ignore"):
            function(_OPERATIONS, inputs, {{{found!r}: found}}, {{**sizes, "step": step}}, paths)
        actions[:, left] = found
        if not len(left := left[~np.isfinite(found).all(axis=0)]):
            break
    return actions.T if states.ndim == 2 else actions[:, 0]


{functions}


def _operations():
{operations}
    return SimpleNamespace(**locals())


def _decoded(shape, text):
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(shape)


inf, nan = math.inf, math.nan
_OPERATIONS = _operations()
# The first that finds finite actions has the answer. Each is a function, its arrays, and for each step or for all,
# the key of each array that the function reads, and its integers.
_ATTEMPTS = [
{attempts}]
'''


def policy_source(policy: Deployable) -> str:
    run, attempts = policy.run, policy.attempts()
    states, controls = ({name: shape for name, shape, _ in run.facts[key]} for key in ("states", "controls"))
    try:
        functions = dict.fromkeys(inspect.getsource(each.decision.on_arrays).rstrip() for each in attempts)
        operations = _operations()
    except OSError:
        raise SolveError("the policy's source has gone from the cache; save the result, load it and export") from None
    return _TEXT.format(
        name=run.model.name,
        states=pprint.pformat(states, sort_dicts=False),
        controls=pprint.pformat(controls, sort_dicts=False),
        grid=policy.grid,
        size=policy.size,
        rounding=GRID_ROUNDING,
        functions="\n\n\n".join(functions),
        operations=textwrap.indent(operations, "    "),
        count=attempts[0].decision.count,
        given=STATES,
        found=ACTIONS,
        attempts="".join(map(_attempt, attempts)),
    )


def _attempt(coefficients: Coefficients) -> str:
    values = "".join(f"        {key!r}: {_literal(array)},\n" for key, array in coefficients.arrays.items())
    steps = "".join(f"        {each!r},\n" for each in coefficients.steps)
    return f"    ({coefficients.decision.on_arrays.__name__}, {{\n{values}    }}, [\n{steps}    ]),\n"


def _operations() -> str:
    """The definitions in `numpy_ops` and `numpy_kernels`, with an erf that needs no scipy."""
    lines = [_ERF]
    for module in (numpy_ops, numpy_kernels):
        for statement in ast.parse(inspect.getsource(module)).body:
            defines = isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name != "erf"
            if defines or (isinstance(statement, ast.Assign) and "np." in ast.unparse(statement)):
                lines.append(ast.unparse(statement))
    return "\n".join(lines)


def _literal(values: np.ndarray) -> str:
    if 0 < values.size <= _MOST_LISTED:
        return f"np.array({values.tolist()!r})"
    return f'_decoded({values.shape}, """\n{base64.encodebytes(values.astype("<f8").tobytes()).decode()}""")'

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
from .decision import ACTIONS, STATES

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
    columns, (inputs, sizes) = states.reshape(-1, {size}).T, _STEPS[min(step, len(_STEPS) - 1)]
    paths = _OPERATIONS.Chunk(np.zeros(columns.shape[1], int), sizes["seed"], sizes["sweep"])
    actions, sizes = np.zeros(({count}, paths.count)), {{**sizes, "step": step}}
    with np.errstate(all="ignore"):
        _actions(_OPERATIONS, {{**inputs, {given!r}: columns}}, {{{found!r}: actions}}, sizes, paths)
    return actions.T if states.ndim == 2 else actions[:, 0]


{function}


def _operations():
{operations}
    return SimpleNamespace(**locals())


def _decoded(shape, text):
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(shape)


inf, nan = math.inf, math.nan
_OPERATIONS = _operations()
_VALUES = {{
{values}}}
# For each step, or for all: the key in _VALUES of each array that _actions reads, and its integers.
_STEPS = [
{steps}]
_STEPS = [({{name: _VALUES[key] for name, key in keys.items()}}, sizes) for keys, sizes in _STEPS]
'''


def policy_source(policy: Deployable) -> str:
    run, decision, coefficients = policy.run, policy.decision, policy.coefficients()
    states, controls = ({name: shape for name, shape, _ in run.facts[key]} for key in ("states", "controls"))
    try:
        function, operations = inspect.getsource(decision.on_arrays), _operations()
    except OSError:
        raise SolveError("the policy's source has gone from the cache; save the result, load it and export") from None
    return _TEXT.format(
        name=run.model.name,
        states=pprint.pformat(states, sort_dicts=False),
        controls=pprint.pformat(controls, sort_dicts=False),
        grid=policy.grid,
        size=policy.size,
        rounding=GRID_ROUNDING,
        function="def _actions" + function[function.index("(") :].rstrip(),
        operations=textwrap.indent(operations, "    "),
        count=decision.count,
        given=STATES,
        found=ACTIONS,
        steps="".join(f"    {each!r},\n" for each in coefficients.steps),
        values="".join(f"    {name!r}: {_literal(values)},\n" for name, values in coefficients.arrays.items()),
    )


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

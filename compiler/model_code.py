"""Writes `model.py` (params, conditions, solve lines), its data, and each algorithm's `algorithm.py`.

Text from the spec reaches the code only through `repr` or `Names`.
"""

from __future__ import annotations

import io
import pprint
import textwrap
import zipfile

import numpy as np

from ctlc.compiler import arrays, graph
from ctlc.compiler.array_code import ArrayCode
from ctlc.compiler.arrays import Array, scalar
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.naming import Names
from ctlc.compiler.problem import DT, STEP, Param, Problem, Requirement, Solve
from ctlc.compiler.program import Function, Plan

_CLASSES = ("Algorithm", "Condition", "Model", "ParamRule", "SolveLine")


def model_data(problem: Problem) -> dict[str, np.ndarray]:
    return {p.buffer.name: np.array(p.value, float) for p in problem.params if isinstance(p.value, np.ndarray)}


def packed_data(problem: Problem) -> bytes:
    """The content of `data.npz`. Unlike `np.savez`, this gives the same bytes each time and takes any name."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in model_data(problem).items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()


def model_source(problem: Problem, default: str, root: str) -> str:
    writer = _Writer()
    timing = [(DT, problem.dt), (Buffer("step count", (), Level.FIXED), problem.steps)]
    params = problem.params + [Param(buffer, scalar(node), problem.horizon_span) for buffer, node in timing if node]
    lists = {
        "params": [writer.param(param) for param in _time_step_first(params)],
        "conditions": [writer.condition(requirement) for requirement in problem.requirements],
        "solves": [writer.solve_line(solve) for solve in problem.solves],
    }
    fields = [f"name={problem.name!r}", f"consts={problem.consts!r}", f"default={default!r}"]
    fields += [f"{key}=[\n{_entries(entries)}]" for key, entries in lists.items()]
    return "\n\n\n".join(
        [
            '"""The params, the conditions on them, and the solve lines."""\n\n'
            f"from {root}.stdlib.runtime.model import Condition, Model, ParamRule, SolveLine",
            *writer.definitions,
            f"MODEL = Model(\n{_entries(fields)})\n",
        ]
    )


def algorithm_source(name: str, plan: Plan, root: str) -> str:
    writer = _Writer()
    algorithm = writer.algorithm(plan)
    return "\n\n\n".join(
        [
            f'"""What {name} knows of the problem, and its array code that runs outside the kernels."""\n\n'
            "from math import inf, nan\n\n"
            f"from {root}.stdlib.runtime.model import Algorithm",
            *writer.definitions,
            f"ALGORITHM = {algorithm}\n",
        ]
    )


def _time_step_first(params: list[Param]) -> list[Param]:
    """The time step comes as soon as the params that it reads, because later ones may read it."""
    step = next((param for param in params if param.buffer == DT), None)
    if step is None or not isinstance(step.value, Array):
        return params
    others, needs = [param for param in params if param is not step], set(graph.buffers_read(step.value.nodes))
    after = max((n + 1 for n, param in enumerate(others) if param.buffer in needs), default=0)
    return [*others[:after], step, *others[after:]]


def _source(key: Buffer | str) -> str:
    """A single param is taken out of its array, since numpy is ten times as fast on scalars."""
    if isinstance(key, str):
        return f"sizes[{key!r}]"
    return f"values[{key.name!r}]{'[()]' * (key.level == Level.FIXED and not key.shape)}"


def _entries(entries: list[str]) -> str:
    return "".join(textwrap.indent(f"{entry},\n", "    ") for entry in entries)


class _Writer:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._names = Names(["ALGORITHM", "MODEL", "float", "inf", "nan", *_CLASSES])

    def function(self, function: Function) -> str:
        """Defines a function, and returns its name."""
        code = ArrayCode(Names(["xp", "values", "sizes", "float"]), _source)
        results = [f"{key!r}: {code.array(array, function.per_path)}" for key, array in function.results.items()]
        summary = [f'"""{function.summary}"""'] if function.summary else []
        name = self._names.fresh(function.name)
        body = [*summary, *code.lines, f"return {{{', '.join(results)}}}"]
        self.definitions.append("\n    ".join([f"def {name}(xp, values, sizes):", *body]))
        return name

    def _value(self, name: str, array: Array) -> str:
        return self.function(Function(name, "", {"value": array}))

    def param(self, param: Param) -> str:
        name, shape = param.buffer.name, param.buffer.shape
        compute = self._value(f"param {name}", param.value) if isinstance(param.value, Array) else None
        rest = (param.span.located, param.settable, *((param.function, param.failure) if param.function else ()))
        return f"ParamRule({name!r}, {shape!r}, {compute}, {', '.join(map(repr, rest))})"

    def condition(self, requirement: Requirement) -> str:
        holds, last_step = scalar(requirement.holds), None
        if STEP in graph.walk(holds.nodes):
            root, last_step = requirement.holds, 0 if requirement.at_horizon else -1
            holds = arrays.build(
                ("steps",), lambda step: rewrite([root], lambda n, _: step if n is STEP else None)[root]
            )
        rest = (requirement.message, requirement.span.located, last_step)
        results = {"value": holds} | {f"figure {n}": scalar(node) for n, node in enumerate(requirement.figures)}
        return f"Condition({self.function(Function('condition', '', results))}, {', '.join(map(repr, rest))})"

    def solve_line(self, solve: Solve) -> str:
        options = ", ".join(
            f"{name!r}: {self._value(f'option {name}', value) if isinstance(value, Array) else repr(value)}"
            for name, value in solve.options.items()
        )
        places = {name: span.located for name, span in solve.option_spans.items()}
        return f"SolveLine({solve.algorithm!r}, {{{options}}}, {solve.span.located!r}, {places!r})"

    def algorithm(self, plan: Plan) -> str:
        functions = [f"{function.name!r}: {self.function(function)}" for function in plan.functions]
        facts = pprint.pformat(plan.facts, width=110, sort_dicts=False)
        table = f"{{\n{_entries(functions)}}}"
        return f"Algorithm(\n{_entries([facts, table])})"

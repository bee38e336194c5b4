"""The errors for a name or a function that the spec does not declare, with a guess at what was meant."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctlc.compiler.checker import distributions, functions
from ctlc.dsl import syntax
from ctlc.dsl.errors import suggestion
from ctlc.dsl.habits import hint_at
from ctlc.stdlib.runtime.errors import SpecError

if TYPE_CHECKING:
    from ctlc.compiler.checker.expressions import Evaluator, Scope

_OTHER_SPELLINGS = {
    **{"ln": "log(x)", "arctan": "atan(x)", "arctan2": "atan2(y, x)", "pow": "a^b", "power": "a^b"},
    **{"maximum": "max(a, b)", "minimum": "min(a, b)", "where": "a if test else b", "transpose": "A.T"},
    **{"arcsin": "asin(x)", "arccos": "acos(x)", "var": "E((x - E(x))^2)", "std": "sqrt(E((x - E(x))^2))"},
    **{"log10": "log(x) / log(10)", "log2": "log(x) / log(2)", "expm1": "exp(x) - 1", "erfc": "1 - erf(x)"},
    **{"mod": "a % b", "square": "x^2", "linspace": "low + (high - low) * range(n) / (n - 1)"},
    **{"cumsum": "[sum(x * (range(n) <= i)) for i in range(n)]", "variance": "E((x - E(x))^2)"},
    **dict.fromkeys(("normcdf", "ncdf", "ndtr", "pnorm", "phi"), "(1 + erf(x / sqrt(2))) / 2 for the normal law's Φ"),
    **dict.fromkeys(("indicator", "ind", "heaviside"), "the test itself, which is 1 where it holds: (x > 0)"),
    **dict.fromkeys(("p", "pr", "prob"), "E(x > 0) for the chance that x > 0"),
    **dict.fromkeys(("integral", "integrate"), "a state that adds it up: `state total = 0` and `dtotal = x dt`"),
    **dict.fromkeys(("cvar", "quantile"), "it as a minimum over a learn value, as `ctlc examples hedging_cvar` does"),
    **dict.fromkeys(("rand", "randn", "random"), "`noise N ~ DIST` for a fresh draw each step, and use N"),
}


def unknown_name(evaluator: Evaluator, name: syntax.Name, scope: Scope | frozenset[str]) -> SpecError:
    text = name.text
    if text in evaluator.misuses:
        return name.span.error(*evaluator.misuses[text])
    if text in evaluator.functions or text in functions.BUILTINS:
        return name.span.error(f"{text} is a function, and no value has that name", f"call it: {text}(...)")
    otherwise = f"declare it, as in `param {text} = 1`"
    known = [*scope, *sorted(evaluator.declared), *evaluator.values]
    if evaluator.linearity and text.startswith("d") and text[1:].isidentifier():
        otherwise += f"; a differential needs its `noise {text[1:]}` or `state {text[1:]}`"
    if evaluator.linearity and text.endswith("dt") and text[:-2] in known:
        hint = f"put a space before the differential: {text[:-2]} dt"
    elif text == "T":
        hint = "to name the horizon, declare `param T = 1` and write `horizon T`"
    else:
        hint = suggestion(text, known, hint_at(name.span, otherwise))
    return name.span.error(f"{text} is not declared", hint)


def check_callable(evaluator: Evaluator, call: syntax.Call, scope: Scope | frozenset[str]) -> None:
    name = call.function
    if name in evaluator.functions or name in functions.BUILTINS:
        return
    if name in scope or name in evaluator.declared:
        hint = hint_at(call.span, f"a product needs its *; an index is {name}[i]")
        raise call.span.error(f"{name} is a value, not a function", hint)
    if name in distributions.NAMES:
        hint = f"draw from it with `noise N ~ {name}(...)` or `state x ~ {name}(...)`"
        raise call.span.error(f"{name} is a distribution, not a value", hint)
    hint = suggestion(name, [*evaluator.functions, *functions.BUILTINS], f"define it with `let {name}(x) = ...`")
    spelling = _OTHER_SPELLINGS.get(name.casefold())
    raise call.span.error(f"there is no function {name}", f"write {spelling}" if spelling else hint)

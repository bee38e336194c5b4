"""What an expression of the language means, worked out by Python and numpy with nothing of ctlc."""

import ast
import functools

import numpy as np
from scipy import special


def _extreme(pairwise, reduction):
    return lambda *values, axis=None: functools.reduce(pairwise, values) if values[1:] else reduction(values[0], axis)


def _whole(index):
    if isinstance(index, tuple):
        return tuple(map(_whole, index))
    if isinstance(index, slice):
        return slice(*map(_whole, (index.start, index.stop, index.step)))
    return None if index is None else np.asarray(index).astype(int)


_SAME_NAME = "exp log log1p sqrt abs sign sin cos tan sinh cosh tanh floor clip sum mean prod dot outer trace diag eye"
_FUNCTIONS = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    "atan": np.arctan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "ceil": np.ceil,
    "round": np.round,
    "atan2": np.arctan2,
    "erf": special.erf,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "relu": lambda x: np.maximum(x, 0),
    "norm": np.linalg.norm,
    "cross": np.cross,
    "zeros": lambda *shape: np.zeros(shape),
    "ones": lambda *shape: np.ones(shape),
    "range": lambda *bounds: np.arange(*bounds, dtype=float),
    "reshape": lambda x, *shape: np.reshape(x, shape),
    "concat": lambda *values, axis=0: np.concatenate([np.atleast_1d(each) for each in values], axis),
    "softmax": special.softmax,
    "logsumexp": special.logsumexp,
    "solve": np.linalg.solve,
    "inv": np.linalg.inv,
    "cholesky": np.linalg.cholesky,
    "interp": np.interp,
    "min": _extreme(np.minimum, np.min),
    "max": _extreme(np.maximum, np.max),
    "_array": lambda items: np.array(items, dtype=float),
    "_where": np.where,
    "_whole": _whole,
    "_And": lambda *tests: 1.0 * functools.reduce(np.logical_and, tests, True),
    "_Or": lambda *tests: 1.0 * functools.reduce(np.logical_or, tests),
    "_not": lambda test: 1.0 * np.logical_not(test),
}


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Elementwise(ast.NodeTransformer):
    """Makes lists into arrays, and Python's tests into elementwise ones that give numbers."""

    def visit(self, node):
        match self.generic_visit(node):
            case ast.List() | ast.ListComp():
                return _call("_array", node)
            case ast.IfExp():
                return _call("_where", node.test, node.body, node.orelse)
            case ast.BoolOp():
                return _call(f"_{type(node.op).__name__}", *node.values)
            case ast.UnaryOp(op=ast.Not()):
                return _call("_not", node.operand)
            case ast.Compare():
                pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
                return _call("_And", *(ast.Compare(left, [op], [right]) for left, op, right in pairs))
            case ast.Subscript():
                return ast.Subscript(node.value, _call("_whole", node.slice), node.ctx)
        return node


@functools.cache
def _code(expression):
    tree = _Elementwise().visit(ast.parse(expression.replace("^", "**"), mode="eval"))
    return compile(ast.fix_missing_locations(tree), expression, "eval")


def reference(expression, values):
    with np.errstate(all="ignore"):
        return np.asarray(eval(_code(expression), {**_FUNCTIONS, "pi": np.pi, "inf": np.inf, **values}), dtype=float)

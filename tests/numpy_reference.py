"""What an expression of the language means, and ctlc's random numbers, worked out with nothing of ctlc."""

import ast
import functools

import numpy as np
from scipy import special

_LOW = 0xFFFFFFFF


def _extreme(pairwise, reduction):
    return lambda *values, axis=None: functools.reduce(pairwise, values) if values[1:] else reduction(values[0], axis)


def _whole(index):
    if isinstance(index, tuple):
        return tuple(map(_whole, index))
    if isinstance(index, slice):
        return slice(*map(_whole, (index.start, index.stop, index.step)))
    return None if index is None else np.round(index).astype(int)


def _where(test, chosen, otherwise):
    """A branch that no element takes may index out of range, and is then a scalar."""

    def value(branch, taken):
        try:
            return branch()
        except (IndexError, ArithmeticError):
            if taken:
                raise
            return 0.0

    return np.where(test, value(chosen, np.any(test)), value(otherwise, not np.all(test))).real


_SAME_NAME = "exp log log1p sqrt abs sign sin cos tan sinh cosh tanh floor clip sum mean prod dot outer trace diag eye"
FUNCTIONS = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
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
    "_array": lambda items: np.array(list(items), dtype=float),
    "pi": np.pi,
    "inf": np.inf,
    "_where": _where,
    "_whole": _whole,
    "_as_array": np.asarray,
    "_And": lambda *tests: 1.0 * functools.reduce(np.logical_and, tests, True),
    "_Or": lambda *tests: 1.0 * functools.reduce(np.logical_or, tests),
    "_not": lambda test: 1.0 * np.logical_not(test),
}


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _delayed(node):
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class _Elementwise(ast.NodeTransformer):
    """Makes lists into arrays, and Python's tests into elementwise ones that give numbers."""

    def visit(self, node):
        match self.generic_visit(node):
            case ast.List() | ast.ListComp() | ast.GeneratorExp():
                return _call("_array", node)
            case ast.IfExp():
                return _call("_where", node.test, _delayed(node.body), _delayed(node.orelse))
            case ast.Call(func=ast.Name(id="E" | "avg")):
                return _call(node.func.id, _delayed(node.args[0]))
            case ast.BoolOp():
                return _call(f"_{type(node.op).__name__}", *node.values)
            case ast.UnaryOp(op=ast.Not()):
                return _call("_not", node.operand)
            case ast.Compare():
                pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
                return _call("_And", *(ast.Compare(left, [op], [right]) for left, op, right in pairs))
            case ast.Subscript():
                return ast.Subscript(_call("_as_array", node.value), _call("_whole", node.slice), node.ctx)
        return node


@functools.lru_cache(4096)
def code(expression):
    tree = _Elementwise().visit(ast.parse(expression.replace("^", "**"), mode="eval"))
    return compile(ast.fix_missing_locations(tree), expression, "eval")


def reference(expression, values):
    with np.errstate(all="ignore"):
        return np.asarray(eval(code(expression), FUNCTIONS | values), dtype=float)


def philox(counter, seed):
    """The four words of Philox4x32-10 for each counter."""
    a, b, c, d = (word.astype(np.uint64) & _LOW for word in np.broadcast_arrays(*counter))
    for r in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        k0, k1 = (seed + r * 0x9E3779B9) & _LOW, ((seed >> 32) + r * 0xBB67AE85) & _LOW
        a, b, c, d = (q >> 32) ^ b ^ k0, q & _LOW, (p >> 32) ^ d ^ k1, p & _LOW
    return a, b, c, d


def standard_draws(law, paths, stream, first_block, blocks):
    """Four rows of uniforms or normals for each block, and a column for each path."""
    counter = paths.first + np.arange(paths.count), first_block + np.arange(blocks)[:, None], stream, paths.sweep
    uniforms = (np.stack(philox(counter, paths.seed), axis=1).reshape(-1, 2, paths.count) + 0.5) / 2**32
    radius, angle = np.sqrt(-2 * np.log(uniforms[:, 0])), 2 * np.pi * uniforms[:, 1]
    normals = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return (normals if law == "normal" else uniforms).reshape(-1, paths.count)

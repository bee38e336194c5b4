"""Well-typed expressions of any shape, made from a hypothesis `draw`.

Their values stay finite and moderate. Whatever jumps is shifted by an odd amount, so that no tie is left to rounding.
"""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import strategies as st

_MOST_ENTRIES = 130  # of one array, over all turns of the loops around it
_UNARY = [
    *("-{}", "+{}", "sin({})", "cos({})", "tanh({})", "atan({})", "erf({})", "sigmoid({})", "softplus({})", "abs({})"),
    *("relu({})", "exp(sin({}))", "log(1.5 + cos({}))", "log1p(abs({}))", "sqrt(1 + {}^2)", "tan(tanh({}))"),
    *("sinh(atan({}))", "cosh(atan({}))", "asin(0.9 * sin({}))", "acos(0.9 * sin({}))", "atan({})^3", "2^sin({})"),
    *("(1 + abs({}))^-2", "(1 + abs({}))^0.7", "(1 + abs({}))^-0.5", "clip({}, -0.613, 0.727)", "sign({} + 0.0137)"),
    *("floor({} + 0.1371)", "ceil({} + 0.1371)", "round({} + 0.1371)", "({} + 0.1371) % 0.7", "({} + 0.1371) // -0.7"),
    *("sqrt(max({} + 0.1371, 0))", "0 * {}", "1 * {} + 0"),
]
_BINARY = [
    *("{} + {}", "{} - {}", "{} * tanh({})", "{} * {}", "{} / (2 + sin({}))", "min({}, {} + 0.0137)"),
    *("max({}, {} - 0.0137)", "atan2({}, 0.5 + abs({}))", "(1.5 + sin({}))^cos({})", "{} + -{}", "0.3 * {} - -{}"),
]
_GUARDED = ["log({0}) if {0} > 0.1371 else {1}", "{1} if {0} < 0.1371 else {0}^0.6", "1 / {0} if {0} > 0.3137 else {1}"]
_TESTS = [
    *("{} < {} + 0.0731", "{} >= {} - 0.0731", "-0.4137 < {} <= {} + 0.0731", "floor({} + 0.37) == floor({} + 0.41)"),
    *("{} > 0.0731 and {} < 0.7731", "{} > 0.5731 or not {} > 0.0731", "sign({} + 0.0731) != sign({} - 0.0731)"),
]
_REDUCTIONS = ["sum", "sum", "mean", "max", "min", "norm", "logsumexp", "prod"]


@dataclass(frozen=True)
class Scope:
    """What an expression may use. Shapes are tuples, and `counters` holds the length of each loop around it."""

    values: dict = field(default_factory=dict)
    counters: dict = field(default_factory=dict)
    functions: dict = field(default_factory=dict)  # the shapes of the arguments, and of the result
    weights: dict = field(default_factory=dict)  # for use inside avg
    expectations: bool = False
    steps: str = ""  # the number of the step, from 0 to 3
    copies: int = 1

    def plus(self, values):
        return replace(self, values=self.values | values)


class Expressions:
    def __init__(self, draw, sizes):
        self._draw, self._sizes, self._fresh = draw, sizes, itertools.count()

    def below(self, count):
        return self._draw(st.integers(0, count - 1))

    def pick(self, options):
        return list(options)[self.below(len(options))]

    def one_in(self, count):
        return self.below(count) == count - 1

    def size(self):
        return self.pick(self._sizes)

    def shape(self, most=2):
        return tuple(self.size() for _ in range(min(self.pick([0, 1, 1, 1, 2]), most)))

    def numbers(self, shape, low=-1.0, high=1.0):
        return np.random.default_rng(self.below(1000)).uniform(low, high, shape).round(3)

    def literal(self, shape, low=-1.0, high=1.0):
        return f"({self.numbers(shape, low, high).tolist()})"

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        if self.one_in(2):
            return shape
        return tuple(1 if self.one_in(5) else size for size in shape[self.below(len(shape) + 1) :])

    def of(self, shape, depth, scope):
        """An expression of exactly this shape, in brackets if it needs any."""
        if depth <= 0 or math.prod(shape) * scope.copies > _MOST_ENTRIES or len(shape) > 3:
            return self._leaf(shape, scope)
        rules = [self._unary, self._binary, self._binary, self._conditional, self._reduction, self._product]
        rules += [self._product, self._indexed, self._indexed, self._summed_loop, self._interpolated]
        rules += [self._call] * bool(scope.functions) + [self._average] * 2 * bool(scope.weights)
        rules += [self._expectation] * scope.expectations
        if shape:
            rules += [self._listed, self._loop, self._loop, self._joined, self._rearranged, self._special]
        return f"({self.pick(rules)(shape, lambda wanted, inner=scope: self.of(wanted, depth - 1, inner), scope)})"

    def whole(self, size, sub, scope):
        """An index that is valid for a dimension of this size."""
        if scope.counters and not self.one_in(4):
            i = self.pick(scope.counters)
            within = [i, i, f"{size - 1} - {i}", f"{i} - 1", f"-1 - {i}", f"{i} // 2"] * (scope.counters[i] <= size)
            other = self.pick(scope.counters)
            return self.pick([*within, f"({i} + 1) % {size}", f"(2 * {i} - {other} - 3) % {size}"])
        if scope.steps and self.one_in(3):
            within = [scope.steps, f"-{scope.steps} - 1"] * (size > 3)
            return self.pick([f"floor({scope.steps} + 0.5) % {size}", *within])
        if self.one_in(2):
            return f"floor({size - 0.01} * sigmoid({sub(())}))" + self.pick(["", f" - {size}"])
        return str(self.below(2 * size) - size)

    def _leaf(self, shape, scope):
        if not scope.values or self.one_in(10):
            uniform = f"{self.pick(['zeros', 'ones'])}({str(list(shape))[1:-1]})" if shape else self.pick(["1", "pi"])
            return self.literal(shape) if math.prod(shape) < 40 and not self.one_in(3) else uniform
        if scope.counters and not shape and self.one_in(6):
            return f"(0.3 * {self.pick(scope.counters)})"
        fitting = [name for name, own in scope.values.items() if own == shape]
        # The last names are those that change most: states, controls, weights.
        names = fitting if fitting and self.one_in(2) else list(scope.values)
        name = names[max(self.below(len(names)), self.below(len(names)))]
        return self._fitted(name, scope.values[name], shape, scope)

    def _fitted(self, text, own, shape, scope):
        while len(own) > len(shape):
            text, own = f"{text}[{self.whole(own[0], lambda _: '0.3', scope)}]", own[1:]
        for dim, (size, wanted) in enumerate(zip(own, shape[len(shape) - len(own) :], strict=True)):
            if size != wanted:
                text += f"[{':, ' * dim}{f'{size - wanted}:' if size > wanted else f'range({wanted}) % {size}'}]"
        for dim in reversed(range(len(shape) - len(own))):
            text = f"({text} * cos(range({shape[dim]}))[:{', None' * (len(shape) - dim - 1)}])"
        return text

    def _pair(self, shape, sub):
        pair = [sub(shape), sub(self.part_of(shape))]
        return pair[::-1] if self.one_in(2) else pair

    def _unary(self, shape, sub, scope):
        return self.pick(_UNARY).format(sub(shape))

    def _binary(self, shape, sub, scope):
        if self.one_in(5):
            return f"{sub(shape)} * {sub(self.part_of(shape))} {self.pick('+-*')} {sub(self.part_of(shape))}"
        if self.one_in(8):
            return self.pick(_BINARY).format(*[sub(shape)] * 2)
        return self._test(shape, sub) if self.one_in(6) else self.pick(_BINARY).format(*self._pair(shape, sub))

    def _test(self, shape, sub):
        """The first side has the whole shape, since the second is not read where consts decide `and` or `or`."""
        return self.pick(_TESTS).format(sub(shape), sub(self.part_of(shape)))

    def _conditional(self, shape, sub, scope):
        if self.one_in(3):
            return self.pick(_GUARDED).format(sub(shape), sub(shape))
        if scope.counters and self.one_in(2):
            i = self.pick(scope.counters)
            count = scope.counters[i]
            neighbour = f"{sub((count, *shape))}[{i} + 1] if {i} < {count - 1} else {sub(shape)}"
            return self.pick([neighbour, f"{sub(shape)} if {i} % 2 == 0 else {sub(shape)}"])
        test = self._test(self.part_of(shape), sub)
        return f"{sub(shape)} if {test} else {sub(shape)}"

    def _reduction(self, shape, sub, scope):
        name, dim = self.pick(_REDUCTIONS), self.below(len(shape) + 1)
        form = "sin({})" if name == "prod" or self.one_in(4) else "{}"
        if not shape and self.one_in(2):
            return f"{name}({form.format(sub(self.shape()))})"
        axis = dim - (len(shape) + 1) * self.one_in(3)
        return f"{name}({form.format(sub((*shape[:dim], self.size(), *shape[dim:])))}, axis = {axis})"

    def _product(self, shape, sub, scope):
        inner = self.size()
        if len(shape) == 3:
            return f"{sub((*shape[:2], inner))} @ {sub((*shape[:1] * self.one_in(2), inner, shape[2]))}"
        if len(shape) == 2 and self.one_in(3):
            return f"outer({sub(shape[:1])}, {sub(shape[1:])})"
        if not shape and self.one_in(4):
            return f"trace({sub((inner, self.size()))})"
        split = 1 if len(shape) == 2 else self.below(len(shape) + 1)
        form = self.pick(["{} @ {}", "{} @ {} / 2", "dot({}, {})"])
        return form.format(sub((*shape[:split], inner)), sub((inner, *shape[split:])))

    def _indexed(self, shape, sub, scope):
        dim, size, kind = self.below(len(shape) + 1), self.size(), self.below(4)
        before = ":, " * dim
        if dim == len(shape) or kind == 0:
            return f"{sub((*shape[:dim], size, *shape[dim:]))}[{before}{self.whole(size, sub, scope)}]"
        wanted, rest = shape[dim], shape[dim + 1 :]
        if wanted == 1 and self.one_in(2):
            return f"{sub((*shape[:dim], *rest))}[{before}None]" if len(shape) > 1 else f"[{sub(())}]"
        if kind == 1:
            slices = {"::-1": wanted, "1:": wanted + 1, ":-1": wanted + 1, "1:-1": wanted + 2, "::2": 2 * wanted - 1}
            text = self.pick(slices)
            return f"{sub((*shape[:dim], slices[text], *rest))}[{before}{text}]"
        if kind == 2:
            return f"{sub((*shape[:dim], size, *rest))}[{before}{self._wholes(size, wanted, sub, scope)}]"
        picks = f"{self._wholes(size, wanted, sub, scope)}, {self._wholes(wanted, wanted, sub, scope)}"
        return f"{sub((*shape[:dim], size, wanted, *rest))}[{before}{picks}]"

    def _wholes(self, size, count, sub, scope):
        kind = self.below(3)
        if kind == 0:
            return str([self.below(2 * size) - size for _ in range(count)])
        if kind == 1:
            return (
                f"({self.whole(size, sub, replace(scope, steps='t' * (scope.steps == 't')))} + range({count})) % {size}"
            )
        return f"floor({size - 0.01} * sigmoid({sub((count,))}))"

    def _turns(self, count, element, sub, scope):
        """`EXPR for NAME in VALUES`, with elements of a shape."""
        name, inner = f"i{next(self._fresh)}", replace(scope, copies=scope.copies * count)
        if self.one_in(5):
            row = self.shape(1)
            inner = replace(inner.plus({name: row}), expectations=False)  # the row differs between paths
            return f"{sub(element, inner)} for {name} in {sub((count, *row))}"
        inner = replace(inner, counters=scope.counters | {name: count})
        if self.one_in(8):  # this loop has to be written out
            return f"sum({sub((count, *element), inner)}[:{name} + 1], axis = 0) for {name} in range({count})"
        return f"{sub(element, inner)} for {name} in {self.pick([f'range({count})', f'range({count - 1}, -1, -1)'])}"

    def _loop(self, shape, sub, scope):
        return f"[{self._turns(shape[0], shape[1:], sub, scope)}]"

    def _summed_loop(self, shape, sub, scope):
        turns = self._turns(self.size(), shape, sub, scope)
        return f"mean([{turns}], axis = 0)" if shape else f"{self.pick(['sum', 'max'])}({turns})"

    def _listed(self, shape, sub, scope):
        items = [sub(shape[1:]), sub(shape[1:]), self._leaf(shape[1:], Scope())]
        return f"[{', '.join(self.pick(items) for _ in range(shape[0]))}]"

    def _joined(self, shape, sub, scope):
        dim = self.below(len(shape))
        cut = self.below(shape[dim])
        parts = [(*shape[:dim], size, *shape[dim + 1 :]) for size in (cut, shape[dim] - cut) if size]
        empty = [f"{sub(shape)}[{':, ' * dim}:0]"] if not cut else []
        return f"concat({', '.join([*empty, *(sub(() if each == (1,) else each) for each in parts)])}, axis = {dim})"

    def _rearranged(self, shape, sub, scope):
        if self.one_in(2):
            return f"{sub(shape[::-1])}.T"
        count = math.prod(shape)
        own = self.pick([(count,), *((rows, count // rows) for rows in range(1, count + 1) if count % rows == 0)])
        return f"reshape({sub(own)}, {', '.join(map(str, [*shape[:-1], self.pick([shape[-1], -1])]))})"

    def _special(self, shape, sub, scope):
        n, forms = shape[-1], [lambda: f"softmax({sub(shape)}, axis = {self.below(len(shape))})"]

        def definite():
            return f"({n + 1} * eye({n}) + cos({sub((n,))}[:, None] - {sub((n,))}))"

        if len(shape) == 1:
            forms.append(lambda: f"diag({sub((n, n))})")
            forms.append(lambda: f"diag({sub(shape)}) @ {sub(shape)}")
            forms += [lambda: f"solve({definite()}, {sub(shape)})"] * (n <= 3)
        if shape == (n, n):
            forms += [lambda: f"diag({sub((n,))})", lambda: f"eye({n}) * {sub(self.part_of(shape))}"]
            forms += [lambda: f"inv({definite()})"] * (n <= 3)
            forms += [lambda: "cholesky(eye({0}) + outer({1}, {1}))".format(n, sub((n,)))] * (n <= 3)
        if n == 3:
            forms.append(lambda: f"cross({sub(shape)}, {sub((3,))})")
        return self.pick(forms)()

    def _interpolated(self, shape, sub, scope):
        count = self.size() + 1
        return f"interp({sub(shape)}, 0.6 * range({count}) - 1.0137, {sub((count,))})"

    def _call(self, shape, sub, scope):
        name = self.pick(scope.functions)
        arguments, result = scope.functions[name]
        return self._fitted(f"{name}({', '.join(map(sub, arguments))})", result, shape, scope)

    def _average(self, shape, sub, scope):
        weight = self.pick(scope.weights)
        factor = self._fitted(weight, scope.weights[weight], self.part_of(shape), scope)
        return f"avg({factor} * {sub(shape, replace(scope.plus(scope.weights), expectations=False))})"

    def _expectation(self, shape, sub, scope):
        return f"E({sub(shape)})"

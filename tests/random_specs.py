"""A hypothesis strategy for well-typed specs. Each line uses only what earlier lines define."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st
from random_expressions import Expressions, Scope

SMALL, LARGE = (2, 3, 4, 5, 4, 1), (2, 9, 10)


@st.composite
def specs(draw, sizes=SMALL, depth=3):
    return _Writer(Expressions(draw, sizes), depth).spec()


def _declared(kind, name, shape):
    return f"{kind} {name}{list(shape) or ''}"


class _Writer:
    def __init__(self, make, depth):
        self.make, self.depth, self.lines = make, depth, []
        self.continuous, self.steps = make.one_in(2), make.pick([2, 3])

    def value(self, shape, scope, most=None):
        return self.make.of(shape, 1 + self.make.below(most or self.depth), scope)

    def some(self, prefix, counts, rank=2):
        return {f"{prefix}{n}": self.make.shape(rank) for n in range(self.make.pick(counts))}

    def spec(self):
        make, add = self.make, self.lines.append
        add(f"horizon 0.6 steps {self.steps}" if self.continuous else f"horizon {self.steps}")
        if make.one_in(3):
            add("discount rate 0.4" if self.continuous else "discount factor 0.8")
        fixed = self.definitions()
        learned, weights = self.some("k", [1, 1, 2]), self.some("w", [0, 0, 1, 2])
        for name, shape in learned.items():
            add(f"{_declared('learn', name, shape)} = 0{make.pick(['', ' in [-2, 2]'])}")
        self.lines += [_declared("weights", name, shape) for name, shape in weights.items()]
        states = self.states(fixed, learned)
        scope = fixed.plus({"t": ()} | learned | states)
        steps = f"(t * {self.steps} / 0.6)" if self.continuous else "t"
        scope = replace(scope, weights=weights, expectations=make.one_in(4), steps=steps)
        for name, shape in self.some("y", [0, 1]).items():
            add(f"let {name} = {self.value(shape, scope)}")
            scope = scope.plus({name: shape})
        stepping = scope.plus(self.controls(scope, fixed.plus({"t": ()} | states)))
        for name, shape in self.some("N", [0, 1] if self.continuous else [1, 1, 2]).items():
            add(f"{_declared('noise', name, shape)} ~ {self.law(shape, stepping)}")
            stepping = stepping.plus({name: shape})
        self.dynamics(states, stepping)
        self.outcomes(scope, stepping, states)
        return "\n".join(self.lines)

    def definitions(self):
        scope = Scope()
        for kind, prefix, counts in (("const", "c", [0, 1]), ("param", "p", [1, 2])):
            for name, shape in self.some(prefix, counts).items():
                value = self.value(shape, scope, 2) if scope.values else self.make.literal(shape)
                self.lines.append(f"{_declared(kind, name, shape)} = {value}")
                scope = scope.plus({name: shape})
        for name, shape in self.some("f", [0, 1]).items():
            arguments = self.some("a", [1, 2])
            self.lines.append(f"let {name}({', '.join(arguments)}) = {self.value(shape, scope.plus(arguments), 2)}")
            scope = replace(scope, functions={name: (list(arguments.values()), shape)})
        return scope

    def states(self, fixed, learned):
        make, states = self.make, {}
        for name, shape in self.some("x", [1, 2, 2]).items():
            scope = fixed.plus(states | learned)
            start = f"~ {self.law(shape, scope)}" if make.one_in(2) else f"= {self.value(shape, scope, 1)}"
            bounds = self.bounds(shape, fixed.plus({"t": ()})) if make.one_in(4) else ""
            self.lines.append(f"{_declared('state', name, shape)} {start}{bounds}")
            states[name] = shape
        return states

    def bounds(self, shape, scope):
        low, high = (self.make.of(self.make.part_of(shape), 0, scope) for _ in range(2))
        low, high = f"-0.513 - 0.1 * sin({low})", f"0.917 + 0.1 * sin({high})"
        return self.make.pick([f" in [{low}, {high}]", f" in [-inf, {high}]", f" in [{low}, inf]"])

    def controls(self, scope, of_bounds):
        controls = self.some("u", [0, 1, 1])
        for name, shape in controls.items():
            domains = ["", self.bounds(shape, of_bounds), " in ball(0.713)", *[" in simplex"] * (len(shape) == 1)]
            self.lines.append(_declared("control", name, shape) + self.make.pick(domains))
            self.lines.append(f"policy {name} = {self.value(shape, scope)}")
        return controls

    def law(self, shape, scope, mixed=True):
        make = self.make
        kinds = ["normal", "lognormal", "uniform", "exponential", "choice", *["mixture"] * mixed]
        kind = make.pick(kinds + ["mvnormal", "rows"] * bool(shape))
        if kind in ("choice", "rows"):
            count = make.size()
            values = make.of((count, *shape[-1:] * (kind == "rows")), 1, scope)
            return f"{kind}({values}{f', {self.chances(count)}' * (kind == 'choice' and make.one_in(2))})"
        if kind == "mixture":
            count = make.pick([2, 3])
            return f"mixture({self.chances(count)}, {', '.join(self.law(shape, scope, False) for _ in range(count))})"
        if kind == "mvnormal":
            return f"mvnormal({make.of(shape[-1:], 1, scope)}, {self.covariance(shape[-1]).tolist()})"
        centre, scale = (make.of(make.part_of(shape), make.below(2), scope) for _ in range(2))
        centre, scale = f"sin({centre})", f"0.5 + 0.3 * sin({scale})"
        arguments = {"exponential": scale, "uniform": f"{centre}, 1 + {scale}"}.get(kind, f"{centre}, {scale}")
        return f"{kind}({arguments})"

    def chances(self, count):
        return f"softmax({self.make.literal((count,))})"

    def covariance(self, size):
        root = self.make.numbers((size, size + 2))
        matrix = root @ root.T + np.eye(size)
        return (matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))).round(3)

    def processes(self, scope):
        processes = {}
        for name, shape in self.some("W", [0, 1, 1, 2], 1).items():
            tails = ["", "", f" ~ jumps(2 + sin({self.make.of((), 0, scope)}), {self.law((), scope, False)})"]
            if len(shape) == 1:
                tails += [" correlation 0.3", f" correlation {self.covariance(shape[0]).tolist()}"]
            self.lines.append(_declared("noise", name, shape) + self.make.pick(tails))
            processes[f"d{name}"] = shape
        return processes

    def dynamics(self, states, scope):
        make, differentials = self.make, self.processes(scope) if self.continuous else {}
        for n, (name, shape) in enumerate(states.items()):
            # A bare slice or product of the states tests that they are read before they are overwritten.
            drift = make.of(shape, make.below(2), scope) if make.one_in(2) else f"sin({self.value(shape, scope)})"
            if not self.continuous or (n and make.one_in(3)):
                self.lines.append(
                    f"next {name} = {make.pick(['', f'0.5 * {name} + '])}{drift}{' * dt' * self.continuous}"
                )
            else:
                terms = [self.term(shape, each, own, scope) for each, own in differentials.items()]
                self.lines.append(f"d{name} = {' + '.join([f'({drift}) dt', *terms])}")
            differentials[f"d{name}"] = shape

    def term(self, shape, differential, own, scope):
        """Something linear in a differential."""
        while len(own) > 1 or (own and self.make.one_in(4)):
            index = self.make.whole(own[0], lambda wanted: self.make.of(wanted, 0, scope), scope)
            differential, own = f"{differential}[{index}]", own[1:]
        if own and (own != shape[-1:] or self.make.one_in(2)):
            return f"cos({self.value((*shape, *own), scope, 2)}) @ {differential}"
        return f"cos({self.value(self.make.part_of(shape), scope, 2)}) {differential}"

    def outcomes(self, scope, stepping, states):
        make, add, word = self.make, self.lines.append, self.make.pick(["cost", "reward"])
        add(f"{word} running = {self.value((), stepping)}")
        add(f"{word} terminal = {' + '.join([self.value((), scope), *(f'sum(sin({name}))' for name in states)])}")
        if make.one_in(4):
            steps = [make.below(self.steps + 1) for _ in range(make.size())]
            times = f"{steps}{f' * 0.6 / {self.steps}' * self.continuous}"
            add(f"{word} at {times} = {self.value(make.pick([(), (len(steps),)]), scope, 2)}")
        for name, shape in self.some("r", [0, 1]).items():
            add(f"report {name} = {self.value(shape, scope)}")

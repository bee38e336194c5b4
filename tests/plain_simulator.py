"""What a spec means, worked out one path, step and particle at a time, with nothing of ctlc.

It reads specs of one statement a line, where each line uses only what earlier lines define.
"""

import ast
import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy_reference import FUNCTIONS, code
from scipy import stats

_DECLARATION = re.compile(r"(\w+) (\w+)(\[[\d, ]+\])?(?: (=|~|correlation) (.*?))??(?: in (simplex|ball\(.*|\[-.*))?")
_MOST_JUMPS = 8


@dataclass
class _Law:
    shape: tuple
    sample: object  # of a shape and a source of standard draws
    normal: tuple = ()


def _shape_of(*values):
    return np.broadcast_shapes(*map(np.shape, values))


def _normal(mean, sd):
    return _Law(_shape_of(mean, sd), lambda shape, draw: mean + sd * draw("normal", shape), (mean, sd))


def _outcomes(chances, uniforms):
    return np.searchsorted(np.cumsum(chances)[:-1], uniforms)


def _choice(values, chances=None):
    chances = np.full(len(values), 1 / len(values)) if chances is None else chances
    event = values.shape[1:]
    return _Law(
        event, lambda shape, draw: values[_outcomes(chances, draw("uniform", shape[: len(shape) - len(event)]))]
    )


def _mixture(chances, *laws):
    event = np.broadcast_shapes(*(law.shape for law in laws))

    def sample(shape, draw):
        chosen = _outcomes(chances, draw("uniform", shape[: len(shape) - len(event)]))
        return np.choose(
            np.reshape(chosen, np.shape(chosen) + (1,) * len(event)), [law.sample(shape, draw) for law in laws]
        )

    return _Law(event, sample)


def _jumps(rate, law, shape, dt, draw):
    count = np.minimum(stats.poisson.isf(draw("uniform", shape), rate * dt), _MOST_JUMPS)
    if law.normal:
        return count * law.normal[0] + np.sqrt(count) * law.normal[1] * draw("normal", shape)
    return sum(size * (n < count) for n, size in enumerate(law.sample((_MOST_JUMPS, *shape), draw)))


_LAWS = {
    "normal": _normal,
    "lognormal": lambda m, s: _Law(_shape_of(m, s), lambda *how: np.exp(_normal(m, s).sample(*how))),
    "uniform": lambda a, b: _Law(_shape_of(a, b), lambda shape, draw: a + (b - a) * draw("uniform", shape)),
    "exponential": lambda mean: _Law(np.shape(mean), lambda shape, draw: -mean * np.log(draw("uniform", shape))),
    "mvnormal": lambda m, c: _Law(c.shape[1:], lambda shape, draw: m + draw("normal", shape) @ np.linalg.cholesky(c).T),
    "choice": _choice,
    "rows": _choice,
    "mixture": _mixture,
    "jumps": lambda rate, law: (rate, law),
}


def _into_simplex(v):
    ordered = np.sort(v)[::-1]
    shifts = (np.cumsum(ordered) - 1) / np.arange(1, len(v) + 1)
    return np.maximum(v - shifts[ordered > shifts][-1], 0)


def simulate(source, trained, draws, paths):
    """The cost to be minimised and the reports, each with a last dimension over paths.

    `trained` has the learn values, and each weight as (knots, particles, ...). `draws(name, step)` gives a variable's
    standard draws with a last dimension over paths, under names such as "x start normal" or "N uniform 2".
    """
    with np.errstate(all="ignore"):
        return _Simulation(source, trained, draws, paths).run()


class _Simulation:
    def __init__(self, source, trained, draws, paths):
        self.trained, self.draws, self.step = trained, draws, 0
        self.paths, self.path = [{} for _ in range(paths)], 0
        self.names = {**FUNCTIONS, **_LAWS, **trained, "E": self.over_paths, "avg": self.over_particles}
        self.lines = []
        for line in filter(None, map(str.strip, source.splitlines())):
            self.lines.append(re.sub(r"\) (d\w+)", r") * \1", line))
            if found := re.fullmatch(r"let (\w+)\((.*?)\) = (.*)", line):
                self.names[found[1]] = eval(code(f"lambda {found[2]}: {found[3]}"), self.names)
            elif found := re.fullmatch(r"(?:const|param) (\w+)(\[.*?\])? = (.*)", line):
                self.names[found[1]] = self.each(found[3])[0] * np.ones(ast.literal_eval(found[2] or "()"))
        length, steps = self.matching(r"horizon (\S+)(?: steps (\d+))?")[0]
        self.steps = int(steps or length)
        self.dt = self.names["dt"] = float(length) / self.steps
        self.factor = 1.0
        for kind, value in self.matching(r"discount (\w+) (.*)"):
            self.factor = float(value) if kind == "factor" else math.exp(-float(value) * self.dt)

    def matching(self, pattern):
        return [found.groups() for line in self.lines if (found := re.fullmatch(pattern, line))]

    def declared(self, kind):
        """Each name with its shape, the sign that follows, what follows that, and its domain."""
        found = [_DECLARATION.fullmatch(line).groups() for line in self.lines if line.startswith(f"{kind} ")]
        return {name: (tuple(ast.literal_eval(shape or "()")), *rest) for _, name, shape, *rest in found}

    def on_each_path(self, compute):
        was, results = self.path, []
        for self.path, values in enumerate(self.paths):  # noqa: B020
            self.names.update(values)
            results.append(compute())
        self.path = was
        self.names.update(self.paths[was])
        return results

    def each(self, text):
        return self.on_each_path(lambda: eval(code(text), self.names))

    def over_paths(self, compute):
        return np.mean(self.on_each_path(compute), axis=0)

    def over_particles(self, compute):
        weights = {name: self.trained[name] for name in self.declared("weights")}
        knots, particles = next(iter(weights.values())).shape[:2]
        was, knot, results = {name: self.names[name] for name in weights}, self.step * knots // self.steps, []
        for particle in range(particles):
            self.names.update({name: values[min(knot, knots - 1), particle] for name, values in weights.items()})
            results.append(compute())
        self.names.update(was)
        return np.mean(results, axis=0)

    def assign(self, name, values):
        for path, value in zip(self.paths, values, strict=True):
            path[name] = np.asarray(value, float)

    def source(self, owner, path, step):
        counts = Counter()

        def draw(law, shape):
            counts[law] += 1
            found = self.draws(f"{owner} {law}" + f" {counts[law]}" * (counts[law] > 1), step)[..., path]
            assert found.shape == shape
            return found

        return draw

    def sampled(self, owner, text, shape, step):
        return [law.sample(shape, self.source(owner, n, step)) for n, law in enumerate(self.each(text))]

    def within(self, values, shape, domain, step):
        values = [value * np.ones(shape) for value in values]
        if domain == "simplex":
            return list(map(_into_simplex, values))
        if domain and domain.startswith("ball"):
            return [v * min(1, r / np.linalg.norm(v)) for v, r in zip(values, self.each(domain[4:]), strict=True)]
        was, self.names["t"] = self.names["t"], step * self.dt
        bounds = self.each(f"({domain[1:-1] if domain else '-inf, inf'})")
        self.names["t"] = was
        return [np.clip(value, *pair) for value, pair in zip(values, bounds, strict=True)]

    def run(self):
        self.names["t"], cost = 0.0, np.zeros(len(self.paths))
        for name, (shape, sign, text, domain) in self.declared("state").items():
            start = self.each(text) if sign == "=" else self.sampled(f"{name} start", text, shape, None)
            self.assign(name, self.within(start, shape, domain, 0))
        for step in range(self.steps + 1):
            self.step, self.names["t"] = step, step * self.dt
            for name, text in self.matching(r"let (\w+) = (.*)"):
                self.assign(name, self.each(text))
            charged = [0 * cost]
            for times, text in self.matching(r"\w+ at (.*?) = (.*)"):
                due = np.round(self.each(times)[0] / self.dt) == step
                charged.append([np.sum(np.where(due, values, 0)) for values in self.each(text)])
            if step == self.steps:
                charged += [self.each(text) for (text,) in self.matching(r"\w+ terminal = (.*)")]
            else:
                self.act()
                charged += [np.multiply(self.each(text), self.dt) for (text,) in self.matching(r"\w+ running = (.*)")]
                self.move()
            cost += self.factor**step * np.sum(charged, axis=0)
        found = {
            f"report {name}": np.stack(self.each(text), -1) for name, text in self.matching(r"report (\w+) = (.*)")
        }
        return found | {"path cost": -cost if self.matching(r"(reward) .*") else cost}

    def act(self):
        for name, text in self.matching(r"policy (\w+) = (.*)"):
            shape, _, _, domain = self.declared("control")[name]
            self.assign(name, self.within(self.each(text), shape, domain, self.step))
        for name, (shape, sign, text, _) in self.declared("noise").items():
            sources = [self.source(name, n, self.step) for n in range(len(self.paths))]
            if sign == "~" and text.startswith("jumps"):
                pairs = zip(self.each(text), sources, strict=True)
                self.assign(f"d{name}", [_jumps(*process, shape, self.dt, draw) for process, draw in pairs])
            elif sign == "~":
                self.assign(name, [value * np.ones(shape) for value in self.sampled(name, text, shape, self.step)])
            else:
                normals = [draw("normal", shape) for draw in sources]
                if sign:
                    root = np.linalg.cholesky(np.where(np.eye(shape[0]), 1, self.each(text)[0]))
                    normals = [root @ each for each in normals]
                self.assign(f"d{name}", np.sqrt(self.dt) * np.array(normals))

    def move(self):
        following = {}
        for word, name, text in self.matching(r"(next |d)(\w+) = (.*)"):
            shape, _, _, domain = self.declared("state")[name]
            moved = self.each(f"{name} + ({text})" if word == "d" else text)
            following[name] = self.within(moved, shape, domain, self.step + 1)
            self.assign(f"d{name}", np.subtract(following[name], self.each(name)))
        for name, values in following.items():
            self.assign(name, values)

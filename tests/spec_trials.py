"""Compiles a spec's forward and adjoint kernels, and compares what they give with `plain_simulator`."""

import ast
import functools
import math
from collections import defaultdict

import cuda_host
import numpy as np
import pytest
from launches import Launch
from loop_interpreter import Interpreter
from numpy_reference import standard_draws
from plain_simulator import simulate

from ctlc.cache import Cache, source_digest
from ctlc.compiler import arrays
from ctlc.compiler.array_code import evaluate
from ctlc.compiler.checker import check_source
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, buffers_read
from ctlc.compiler.hoisting import hoist
from ctlc.compiler.model_code import model_data, model_source
from ctlc.compiler.operations import total
from ctlc.compiler.program import Sample
from ctlc.compiler.tangents import Tangent
from ctlc.compiler.target import find_target
from ctlc.stdlib.finite.adjoint import sweep_kernel
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.finite.law import law_functions
from ctlc.stdlib.finite.rollout import forward_kernel
from ctlc.stdlib.runtime.device import Paths, sized

PATHS = Paths(3, seed=2**40 + 5, sweep=7, first=11)
_SIZES = {"knots": 2, "particles": 3, "mirror": 1, "sides": 1}
_NUDGES = (1e-6, 1e-7, 1e-8)  # a kink or a jump may lie within the larger ones


def try_spec(source, ways):
    """Each way is a device, and the longest dimension to unroll. Lines are compiled in another order than written."""
    shuffled, plain = "\n".join(sorted(map(str.strip, source.splitlines()))), None
    for device, unrolled in ways:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(arrays, "LONGEST_UNROLLED", unrolled)
            compiled = Compiled(shuffled, stores_activations=device != "torch")
            plain = plain or _Plain(source, compiled)
            plain.compare(
                compiled.results(opened(device, compiled.kernels, patch), plain.trained),
                f"{device}, unrolled to {unrolled}",
            )
            if (device, unrolled) == ("loops", 3):
                _compare_second_derivatives(compiled.problem, compiled.fixed)


class Compiled:
    def __init__(self, source, stores_activations=True):
        self.problem = problem = check_source(source)
        self.loop, scope = ClosedLoop(problem), {}
        exec(model_source(problem, "simulate", "ctlc"), scope)
        self.fixed = scope["MODEL"].resolve(model_data(problem), {})
        steps = int(self.fixed["step count"])
        self.sizes = defaultdict(int, _SIZES, steps=steps, points=steps + 1)
        hoisted = [hoist(forward_kernel(self.loop)), hoist(sweep_kernel(self.loop, stores_activations))]
        for function in [*(fixed for _, fixed in hoisted), *law_functions(problem)]:
            for name, array in function.results.items():
                known = {buffer: self.fixed[buffer.name] for buffer in buffers_read(array.nodes)}
                self.fixed[name] = evaluate(array, known | dict(self.sizes))
        self.kernels = [kernel for kernel, _ in hoisted]

    def print_all(self):
        """The sweep's text for each back end, whose Python must parse."""
        for backend in ("numba", "torch"):
            ast.parse(find_target(backend).emit(self.kernels[1:], "ctlc")["kernels.py"])

    def results(self, device, trained):
        """Each table of means, and then of their prices, is found by repeating a kernel until it stands still."""
        means, inputs = self.loop.means, self.fixed | trained
        inputs |= {b.name: np.zeros(sized(b.shape, self.sizes)) for mean in means for b in (mean.table, mean.prices)}
        results = {}
        for kernel, kind, suffix in (("forward", "table", "total"), ("sweep", "prices", "gradient")):
            for _ in range(len(means) * self.sizes["points"] + 1):
                found = Launch(kernel, PATHS, inputs, self.sizes).on(device)
                tables = {getattr(m, kind).name: found[f"{m.table.name} {suffix}"] / PATHS.count for m in means}
                if all(np.allclose(table, inputs[name], 1e-13, 0) for name, table in tables.items()):
                    break
                inputs |= tables
            results |= found
        return results | {"path cost": results["path cost"][0]}  # of the sweep's one side


def opened(device, kernels, patch):
    if device == "loops":
        return Interpreter(kernels)
    target, cache = find_target("numba" if device == "numba" else "torch"), Cache()
    files = {name: text.encode() for name, text in target.emit(kernels, "ctlc").items()}
    stored = cache.store("kernels", files, source_digest(target.runtime))
    module = cache.module(next(path for path in stored if path.endswith("/kernels.py")))
    return cuda_host.host_device(module, patch) if device == "cuda on the host" else module.open_device("cpu")


class _Plain:
    """The reference's results. All that it takes from the compiler is which stream each variable draws from."""

    def __init__(self, source, compiled):
        samples = {s.draw.buffer.name: s for s in compiled.kernels[0].statements() if isinstance(s, Sample)}

        @functools.cache
        def draws(name, step):
            sample = samples[name]
            start, shape = (step or 0) * sample.stride, sample.draw.buffer.shape
            words = standard_draws(sample.draw.law, PATHS, sample.stream, 0, (start + sample.stride) // 4 + 1)
            return words[start : start + math.prod(shape)].reshape(*shape, PATHS.count)

        normal, shapes = (
            np.random.default_rng(0).normal,
            {b.name: sized(b.shape, _SIZES) for b in compiled.loop.trained},
        )
        self.trained, self._move = ({name: normal(size=shape) for name, shape in shapes.items()} for _ in range(2))

        @functools.cache
        def at(distance):
            moved = {name: value + distance * self._move[name] for name, value in self.trained.items()}
            return simulate(source, moved, draws, PATHS.count)

        self._at = at

    def compare(self, found, way):
        for name, expected in self._at(0).items():
            assert np.isfinite(expected).all(), f"the reference's {name} is not finite"
            np.testing.assert_allclose(found[name], expected, 1e-8, 1e-9, err_msg=f"{name} on {way}", strict=True)
        slope = sum(np.sum(found[f"{name} gradient"] * move) for name, move in self._move.items())
        size = 1 + abs(slope) + np.abs(found["path cost"]).sum()
        for nudge in _NUDGES:
            difference = np.sum(self._at(nudge)["path cost"] - self._at(-nudge)["path cost"]) / (2 * nudge)
            if abs(slope - difference) <= 1e-12 / nudge * size:
                return
        raise AssertionError(f"the slope on {way} is {slope}, but finite differences give {difference}")


def _compare_second_derivatives(problem, fixed):
    """Forward and reverse derivatives agree, for one step's outputs and again for their slope."""
    uniform, values = np.random.default_rng(0).uniform, {"step": 1, "paths": 1, **_SIZES}
    node = total([problem.running, *(arrays.inner(each.next, each.next) for each in problem.states)])
    sources = [each.buffer for each in (*problem.states, *problem.controls, *problem.learned, *problem.weights)]
    for order in ("first", "second"):
        moves = {b: arrays.read(Buffer(f"{order} {b.name}", b.shape, Level.SHARED)) for b in sources}
        gradient, forwards = Gradient(node, sources), Tangent(moves).of(node)
        node = total(arrays.inner(gradient.array(buffer), move) for buffer, move in moves.items())
        for buffer in buffers_read([node, forwards]):
            shape = sized(buffer.shape, _SIZES) + (1,) * (buffer.level == Level.PATH)
            values.setdefault(buffer, fixed.get(buffer.name, uniform(0.05, 0.3, shape)))
        both = evaluate(arrays.stack([arrays.scalar(node), arrays.scalar(forwards)]), values)
        np.testing.assert_allclose(*both, 1e-7, 1e-9, equal_nan=False, err_msg=f"{order} derivatives")

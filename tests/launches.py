"""Launches of kernels: made up or recorded from a solve, and repeated on any device."""

import contextlib
import functools
from dataclasses import dataclass, replace

import numpy as np
import pytest
from kernel_samples import PATHS, SAMPLES
from samples import ROOT

import ctlc
from ctlc.backends.numba.runtime.cpu import Cpu
from ctlc.cache import Cache, source_digest
from ctlc.compiler.target import find_target
from ctlc.stdlib.runtime.device import Paths

GALLERY = sorted(ROOT.glob("specs/**/*.ctl"))
_MOST_LAUNCHES, _MOST_PATHS, _LONGEST_LOOP = 60, 150, 24


@dataclass(frozen=True)
class Launch:
    kernel: str
    paths: Paths
    inputs: dict
    sizes: dict

    def on(self, device, precision="float64"):
        inputs = {name: device.array(values, precision) for name, values in self.inputs.items()}
        results = device.launch(self.kernel, precision, self.paths, inputs, self.sizes)
        return {name: device.to_numpy(values) for name, values in results.items()}


@functools.cache
def sample(name, backend):
    """The generated `kernels.py` of a sample, and a launch whose counters and key use all their bits."""
    (kernel, inputs, sizes), target, cache = SAMPLES[name](), find_target(backend), Cache()
    files = {file: text.encode() for file, text in target.emit([kernel], "ctlc").items()}
    stored = cache.store("kernels", files, source_digest(target.runtime))
    module = cache.module(next(path for path in stored if path.endswith("/kernels.py")))
    return module, Launch(name, Paths(PATHS, 2**63 - 12345, 2**32 - 2, 2**32 - 100), inputs, sizes)


@functools.cache
def spec_kernels(spec, backend):
    """The generated `kernels.py` of each algorithm that a spec names."""
    solver = ctlc.compile(spec, backend=backend)
    names = [line.algorithm for line in solver._model.solves] or [solver._model.default]
    return {name: solver._load(name).kernels for name in names}


class _Enough(Exception):
    pass


@functools.cache
def recorded(spec, algorithm):
    """The last launch of each kernel from the start of a solve on numba, cut down to a few short paths."""
    launches, seen, run = {}, [], Cpu.launch

    def recording(device, kernel, precision, paths, inputs, sizes):
        signature = device._kernels[kernel].signature
        launches[kernel] = _shortened(kernel, signature, paths, inputs, sizes)
        seen.append(kernel)
        if len(seen) >= _MOST_LAUNCHES or all(seen.count(name) >= 3 for name in device._kernels):
            raise _Enough
        return run(device, kernel, precision, paths, inputs, sizes)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(_Enough):
        patch.setattr(Cpu, "launch", recording)
        ctlc.compile(spec).solve(algorithm)
    return list(launches.values())


def _shortened(kernel, signature, paths, inputs, sizes):
    """Over a long loop, chaotic dynamics would magnify the rounding in which back ends differ."""
    count = min(paths.count, _MOST_PATHS)
    arrays = {name: np.array(inputs[name], float) for name in signature.inputs}
    arrays |= {name: np.array(inputs[name][..., :count], float) for name in signature.path_inputs}
    needed = {size for shape in (*signature.outputs.values(), *signature.sums.values()) for size in shape}
    needed |= {name for name in signature.integers if any(sizes[name] in array.shape for array in arrays.values())}
    integers = {name: sizes[name] if name in needed else min(sizes[name], _LONGEST_LOOP) for name in signature.integers}
    return Launch(kernel, replace(paths, count=count), arrays, integers)

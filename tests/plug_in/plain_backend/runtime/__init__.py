"""The device. It computes in float64, whatever precision is asked for."""

import numpy as np

from ctlc.stdlib.runtime import numpy_kernels
from ctlc.stdlib.runtime.device import sized


class Plain:
    def __init__(self, kernels):
        self._kernels = kernels

    def ops(self, precision):
        return numpy_kernels

    def array(self, values, precision):
        return np.asarray(values, float, order="C")

    def to_numpy(self, values):
        return np.asarray(values, float)

    def like(self, values, model):
        return values

    def signature(self, kernel):
        return self._kernels[kernel][1]

    def launch(self, kernel, precision, paths, inputs, sizes):
        (run, signature), columns = self._kernels[kernel], np.arange(paths.count)
        own = {name: inputs[name].take(columns, axis=-1, mode="clip") for name in signature.path_inputs}
        results = {name: np.zeros((*sized(shape, sizes), paths.count)) for name, shape in signature.outputs.items()}
        results |= {name: np.zeros(sized(shape, sizes)) for name, shape in signature.sums.items()}
        chunk = numpy_kernels.Chunk(paths.first + columns, paths.seed, paths.sweep)
        with np.errstate(all="ignore"):
            run(numpy_kernels, {**inputs, **own}, results, sizes, chunk)
        return results

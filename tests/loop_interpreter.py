"""Runs a loop tree with numpy, so that lowering is tested without the wait for a compiler. Every index is checked."""

import math
import operator

import numpy as np
from numpy_reference import standard_draws
from scipy import special

from ctlc.compiler.loops import Assign, Fill, For, MatVec, OuterSum, Store
from ctlc.compiler.lowering import lower
from ctlc.compiler.operations import MEANINGS
from ctlc.compiler.program import LIVE
from ctlc.stdlib.runtime.device import sized

_MEANINGS = MEANINGS | {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")}
_MEANINGS |= {"erf": special.erf, "where": np.where, "real": np.float64, "index": lambda x: np.asarray(x).astype(int)}


class Interpreter:
    """As much of a `Device` as launches need."""

    def __init__(self, kernels):
        self._trees = {kernel.name: lower(kernel, (), dense=True, words_ahead=16) for kernel in kernels}

    def array(self, values, precision):
        return np.asarray(values, float)

    def to_numpy(self, values):
        return values

    def launch(self, kernel, precision, paths, inputs, sizes):
        with np.errstate(all="ignore"):
            return _Launch(self._trees[kernel], paths, inputs, sizes).results


class _Launch:
    def __init__(self, tree, paths, inputs, sizes):
        kernel, self._paths, self._lanes = tree.kernel, paths, np.arange(paths.count)
        self._variables, self._integers = {}, {name: sizes[name] for name in kernel.integers()}
        self._memory = {buffer: np.ravel(inputs[buffer.name]) for buffer in kernel.inputs()}
        self._memory[LIVE] = np.ones(1)
        for buffer in (*tree.private, *kernel.outputs, *kernel.sums):
            start = 0.0 if buffer in kernel.sums else math.nan
            self._memory[buffer] = np.full((math.prod(sized(buffer.shape, sizes)), paths.count), start)
        self._sums = set(kernel.sums)
        self._run(tree.body)
        self.results = {b.name: self._memory[b].reshape(*sized(b.shape, sizes), paths.count) for b in kernel.outputs}
        self.results |= {b.name: self._memory[b].sum(-1).reshape(sized(b.shape, sizes)) for b in kernel.sums}

    def _run(self, body):
        for each in body:
            match each:
                case Assign(variable, value):
                    self._variables[variable] = self._value(value)
                case Store(buffer, index, value):
                    self._write(buffer, int(self._value(index)), self._value(value))
                case For(counter, count, inner, backwards):
                    for turn in range(self._value(count))[:: -1 if backwards else 1]:
                        self._integers[counter.data] = turn
                        self._run(inner)
                case Fill(buffer, law, stream, first_block, blocks, unless) if not self._value(unless):
                    self._memory[buffer] = standard_draws(law, self._paths, stream, self._value(first_block), blocks)
                case MatVec(result, matrix, vector, rows, columns):
                    product = self._block(matrix, rows, columns) @ self._block(vector, columns)
                    self._write(result.buffer, self._places(result, rows), product)
                case OuterSum(result, left, right, rows, columns):
                    product = self._block(left, rows)[:, None] * self._block(right, columns)
                    self._write(result.buffer, self._places(result, rows, columns), product)

    def _places(self, block, *sizes):
        grids = np.indices(list(map(self._value, sizes)))
        return self._value(block.start) + np.tensordot(list(map(self._value, block.strides)), grids, 1)

    def _block(self, block, *sizes):
        return self._memory[block.buffer][_not_negative(self._places(block, *sizes))]

    def _write(self, buffer, index, value):
        memory = self._memory[buffer]
        memory[_not_negative(index)] = value + memory[index] if buffer in self._sums else value

    def _value(self, node):
        op = node.op
        if op == "local":
            return self._variables[node]
        if op == "const":
            return node.data
        if op == "integer":
            return self._integers[node.data]
        if op != "load":
            return _MEANINGS[op](*map(self._value, node.args))
        memory, index = self._memory[node.data], _not_negative(self._value(node.args[0]))
        return memory[index] if memory.ndim == 1 else memory[index, self._lanes]


def _not_negative(index):
    """numpy itself refuses an index that is too large."""
    assert index >= 0 if isinstance(index, int) else (index >= 0).all()
    return index

"""The monomials of a vector, in the order of `polynomial`: x0, x1, x0^2, x0 x1, x1^2, ..."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import ONE, Node
from ctlc.compiler.operations import mul


def monomial_count(size: int, degree: int) -> int:
    return math.comb(size + degree, degree) - 1


def exponents(size: int, degree: int) -> np.ndarray:
    """A row for each monomial of degree 1 to `degree`, with the power of each of `size` variables."""
    return np.array([np.bincount(factors, minlength=size) for factors in _factors(size, degree)])


def monomials(variables: Array, degree: int) -> Array:
    """The monomials of degree 1 to `degree`. Each costs one product, and `at(k)` gives its own node."""
    entries = [variables.at(n) for n in range(variables.size)]
    made: dict[tuple[int, ...], Node] = {}
    for factors in _factors(len(entries), degree):
        made[factors] = mul(made.get(factors[:-1], ONE), entries[factors[-1]])
    return arrays.stack([arrays.scalar(node) for node in made.values()])


def _factors(size: int, degree: int) -> Iterator[tuple[int, ...]]:
    for count in range(1, degree + 1):
        yield from itertools.combinations_with_replacement(range(size), count)

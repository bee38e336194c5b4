"""Elementary functions against a wider precision, and their special values against numpy."""

import mpmath
import numba
import numpy as np
import pytest
import scipy.special

from ctlc.backends.numba.runtime import elementary
from ctlc.backends.numba.runtime.lanes import load_paths, store_paths, tile_size

kernel = numba.njit(nogil=True, _nrt=False, error_model="numpy")
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]
SIZE = 2**14


def erf(x):
    if x.dtype == np.longdouble:
        return np.array([mpmath.erf(float(v)) for v in np.clip(x, -9, 9)], float)
    return scipy.special.erf(x)


UNARY = {
    **{
        name: getattr(np, name) for name in ("exp", "log", "log1p", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh")
    },
    "erf": erf,
    "sigmoid": lambda x: np.exp(-np.maximum(-x, 0)) / (1 + np.exp(-abs(x))),
    "softplus": lambda x: np.logaddexp(x, 0),
}
BINARY = {"atan2": np.atan2, "power": np.power, "floordiv": np.floor_divide, "mod": np.mod}


def vectorised(name):
    function = getattr(elementary, name)

    def unary(out, x):
        for i in range(0, out.size, tile_size(out)):
            store_paths(out, i, function(load_paths(x, i)))

    def binary(out, x, y):
        for i in range(0, out.size, tile_size(out)):
            store_paths(out, i, function(load_paths(x, i), load_paths(y, i)))

    run = kernel(unary if name in UNARY else binary)

    def call(*arguments):
        size = arguments[0].size
        padded = [np.pad(x, (0, -size % 64)) for x in arguments]
        out = np.empty_like(padded[0])
        run(out, *padded)
        return out[:size]

    return call


def special_values(dtype):
    info = np.finfo(dtype)
    values = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2**24 - 1, 1e30, info.max, np.inf], dtype)
    return np.concatenate([values, -values, np.array([np.nan], dtype)])


def samples(dtype, rng, size):
    """Every magnitude, the everyday range, the edges of overflow, and the neighbours of the zeros of sin and cos."""
    info = np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, size),
        2 ** rng.uniform(-20, 45, size),
        rng.uniform(0, 1.5, size),
        rng.uniform(0, 20, size),
        rng.uniform(0, info.maxexp, size),
        np.floor(2 ** rng.uniform(0, 42, size)) * (np.pi / 2),
    ]
    return (np.concatenate(sizes) * rng.choice([-1, 1], 6 * size)).astype(dtype)


def pairs(dtype, rng, size):
    x, y = samples(dtype, rng, size), rng.permutation(samples(dtype, rng, size))
    # Powers that stay finite, whole exponents, and near multiples.
    large = (rng.uniform(-0.75, 0.7, x.size) * np.finfo(dtype).maxexp / np.log(abs(x))).astype(dtype)
    special = special_values(dtype)
    return (
        np.concatenate([x, abs(x), x, y * rng.integers(-99, 99, y.size).astype(dtype), special.repeat(special.size)]),
        np.concatenate([y, large, np.round(large), y, np.tile(special, special.size)]),
    )


def worst_ulp(actual, reference, *arguments):
    dtype = actual.dtype
    exact = reference(*(x.astype(np.float64 if dtype == np.float32 else np.longdouble) for x in arguments))
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    zero = (actual == 0) & (exact == 0)
    np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(reference(*(x[zero] for x in arguments))))
    return np.max(abs(actual - exact)[finite] / np.spacing(abs(rounded[finite])))


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_are_accurate_everywhere(name, dtype):
    x = samples(dtype, np.random.default_rng(0), SIZE // 16 if name == "erf" else SIZE)
    x = np.concatenate([x, special_values(dtype)])
    assert worst_ulp(vectorised(name)(x), UNARY[name], x) <= 4


@pytest.mark.parametrize("name", ["atan2", "power"])
def test_binary_functions_are_accurate_everywhere(name, dtype):
    x, y = pairs(dtype, np.random.default_rng(1), SIZE // 4)
    assert worst_ulp(vectorised(name)(x, y), BINARY[name], x, y) <= 4


@pytest.mark.parametrize("name", ["floordiv", "mod"])
def test_division_equals_numpy(name, dtype):
    x, y = pairs(dtype, np.random.default_rng(2), SIZE // 4)
    actual, expected = vectorised(name)(x, y), BINARY[name](x, y)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_tanh_reaches_one_and_never_passes_it(dtype):
    y = vectorised("tanh")(np.linspace(-25, 25, 2**20, dtype=dtype))
    assert (y[0], y.min(), y.max(), y[-1]) == (-1, -1, 1, 1)


def test_a_huge_argument_leaves_the_other_lanes_alone(dtype):
    sin, x = vectorised("sin"), np.random.default_rng(3).normal(size=1024).astype(dtype)
    before = sin(x)
    x[::2] = 1e30
    np.testing.assert_array_equal(sin(x)[1::2], before[1::2])


def test_plain_numbers_stand_on_either_side(dtype):
    @kernel
    def run(x, out):
        a = load_paths(x, 0)
        store_paths(out, 0, elementary.power(a, 3) + elementary.power(2.0, a) + elementary.atan2(1, a))

    x, out = np.full(64, -2, dtype), np.zeros(64, dtype)
    run(x, out)
    assert out[0] == pytest.approx(-8 + 0.25 + np.atan2(1, -2), rel=1e-6)

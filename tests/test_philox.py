"""Random tiles against Philox's published vectors and a plain numpy version of it."""

import numba
import numpy as np
import pytest
from numpy_reference import philox

from ctlc.backends.numba.runtime.lanes import lane_count
from ctlc.backends.numba.runtime.philox import fill_normal, fill_uniform

kernel = numba.njit(nogil=True, _nrt=False, error_model="numpy")
both = pytest.mark.parametrize("dtype", [np.float32, np.float64])
LOW = 0xFFFFFFFF

# Counter, key and output, from the known answers of Random123.
PUBLISHED = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((LOW,) * 4, (LOW,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@kernel
def fill(normal, scratch, blocks, block, path, stream, sweep, seed):
    if normal:
        fill_normal(scratch, 1, blocks, block, path, stream, sweep, seed)
    else:
        fill_uniform(scratch, 1, blocks, block, path, stream, sweep, seed)


def draw(normal, dtype, blocks, *counter_and_seed):
    scratch = np.full((4 * blocks + 2, lane_count(dtype)), 7, dtype)
    fill(normal, scratch.ravel(), blocks, *counter_and_seed)
    assert (scratch[[0, -1]] == 7).all()
    return scratch[1:-1].reshape(blocks, 4, lane_count(dtype))


def uniforms(dtype, blocks, block, path, stream, sweep, seed):
    counter = np.broadcast_arrays(
        path + np.arange(lane_count(dtype)), block + np.arange(blocks)[:, None], stream, sweep
    )
    return (np.stack(philox(counter, seed), axis=1) + 0.5) / 2**32


def counter_giving(words):
    """Run the rounds backwards with key 0, to reach outputs too rare to find by sampling."""
    a, b, c, d = words
    for r in reversed(range(10)):
        a0, c0 = d * pow(0xD2511F53, -1, 2**32) & LOW, b * pow(0xCD9E8D57, -1, 2**32) & LOW
        k0, k1 = r * 0x9E3779B9 & LOW, r * 0xBB67AE85 & LOW
        a, b, c, d = a0, a ^ (c0 * 0xCD9E8D57 >> 32) ^ k0, c0, c ^ (a0 * 0xD2511F53 >> 32) ^ k1
    return b, a, c, d


def check(dtype, *arguments):
    u = uniforms(dtype, *arguments)
    uniform = draw(False, dtype, *arguments)
    np.testing.assert_allclose(uniform, u, rtol=0 if dtype == np.float64 else 2.0**-23)
    assert ((uniform > 0) & (uniform < 1)).all()
    radius, angle = np.sqrt(-2 * np.log(u[:, ::2])), 2 * np.pi * u[:, 1::2]
    normal = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2).reshape(u.shape)
    np.testing.assert_allclose(
        draw(True, dtype, *arguments), normal, rtol=0, atol=2e-6 if dtype == np.float32 else 2e-14
    )


@pytest.mark.parametrize(("counter", "key", "words"), PUBLISHED)
def test_published_vectors(counter, key, words):
    path, block, stream, sweep = counter
    seed = int(np.array(key, "<u4").view("<i8")[0])
    u = draw(False, np.float64, 1, block, path, stream, sweep, seed)[0, :, 0]
    assert tuple(u * 2**32 - 0.5) == words


@both
@pytest.mark.parametrize(
    "arguments", [(0, 0, 0, 0, 0, 0), (2000, 5, 1000, 2, 3, 42), (3, 2**32 - 1, 2**33 - 5, 2**32 + 1, 2**40, 2**63 - 1)]
)
def test_every_lane_follows_the_formulas(dtype, arguments):
    check(dtype, *arguments)


@both
def test_extreme_words(dtype):
    for word in (0, 1, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 3 * 2**30, LOW - 100, LOW):
        counter = counter_giving((word, 12345, 0, word))
        assert uniforms(dtype, 1, *counter, 0)[0, 0, 0] * 2**32 - 0.5 == word
        check(dtype, 1, *counter, 0)

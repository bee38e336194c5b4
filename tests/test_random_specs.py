"""Random specs against a plain simulator and finite differences, unrolled and looped, on every back end.

This is a quick slice. For a long campaign, run

    python tests/campaign_random_specs.py --minutes 10 --seed 1

and add any spec that fails to `KEPT`, cut down.
"""

import numpy as np
import pytest
from campaign_random_specs import batch
from launches import Launch
from spec_trials import PATHS, opened, try_spec

from ctlc.compiler import arrays
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.operations import neg
from ctlc.compiler.program import Kernel, put

BOTH = [("loops", 8), ("loops", 3)]
START = "horizon 2\nlearn k[4] = 0\nstate x[4] = k\n"
KEPT = [
    "next x = x[::-1] * k\ncost terminal = sum(([x > 0.1 * i for i in range(4)] or x < -1 or x > 2) * x)",
    "next x = [sum(x * k if i > 0 else ones(4)) for i in range(4)]\ncost terminal = sum(sin(x))",
    "noise N ~ choice(k, softmax(x))\nnext x = x * N\ncost terminal = sum(sin(x))",
]


def test_random_specs_on_the_interpreter():
    for source in batch(1):
        try_spec(source, BOTH)


@pytest.mark.parametrize(
    ("device", "count"),
    [
        ("numba", 1),
        pytest.param("torch", 4, marks=pytest.mark.torch),
        pytest.param("cuda on the host", 1, marks=pytest.mark.torch),
    ],
)
def test_random_specs_on_the_back_ends(device, count):
    for source in batch(2)[:count]:
        try_spec(source, [(device, 3)])


@pytest.mark.parametrize("lines", KEPT)
def test_kept_specs(lines):
    try_spec(START + lines, BOTH)


def test_an_output_may_have_the_name_of_an_input(backend, monkeypatch):
    kernel, given = Kernel("negate", ""), np.arange(6.0).reshape(2, 3)
    kernel.do(put(kernel.output("x", (2,)), arrays.read(Buffer("x", (2,), Level.PATH)).map(neg)))
    found = Launch("negate", PATHS, {"x": given}, {}).on(opened(backend, [kernel], monkeypatch))
    np.testing.assert_array_equal(found["x"], -given)


def test_a_kernel_needs_a_name_that_code_can_have():
    with pytest.raises(ValueError, match="'two words'"):
        Kernel("two words", "")

"""The torch back end as a caller sees it."""

import sys

import numpy as np
import pytest
from launches import sample
from samples import DECAY, decay_mean, output_of

import ctlc

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

FEEDBACK = """\
param gain = [1, 2]
state x[2] = 1
control u
policy u = -gain @ x
horizon 1 steps 4
dx = [x[1], u] dt
cost terminal = x @ x
"""

PARTICLES = """\
state x = 0
noise W
weights a, b
entropy 0.1
horizon 1 steps 4
dx = avg(a * tanh(x + b)) dt + 0.3 dW
cost terminal = (x - 1)^2
solve langevin(particles = 16, iterations = 12, paths = 64, eval_paths = 256, precision = "float64")
"""


@pytest.mark.parametrize("device", DEVICES)
def test_params_may_be_tensors(device):
    rate = torch.tensor(0.25, device=device, requires_grad=True)
    start = [torch.tensor(3, device=device), 4.0]
    params = {"rate": rate, "start": start, "noise_size": torch.zeros((), dtype=torch.bfloat16)}
    result = ctlc.compile(source=DECAY, backend="torch").solve(params=params, paths=3, device=torch.device(device))
    assert result.value.mean == pytest.approx(decay_mean(rate=0.25, start=7), rel=1e-12)


def test_a_complex_param_is_refused():
    with pytest.raises(ctlc.SpecError, match="param rate"):
        ctlc.compile(source=DECAY, backend="torch").solve(params={"rate": torch.tensor(1j)})


@pytest.mark.parametrize("device", DEVICES)
def test_a_policy_answers_in_kind(device):
    policy = ctlc.compile(source=FEEDBACK, backend="torch").solve().policy
    states = torch.tensor([[1.0, 0.5], [0.0, -1.0]], device=device, requires_grad=True)
    torch.testing.assert_close(policy(0, states), torch.tensor([[-2.0], [2.0]], device=device))
    assert policy(0, torch.tensor([1, 1], device=device)).tolist() == [-3.0]
    assert isinstance(policy(0, [1.0, 0.5]), np.ndarray)


@pytest.mark.parametrize("device", DEVICES)
def test_a_solve_agrees_with_numba_and_hands_no_tensor_to_numpy(device, monkeypatch):
    expected = ctlc.compile(source=PARTICLES).solve()
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("this would fail on a GPU"))
    found = ctlc.compile(source=PARTICLES, backend="torch").solve(device=device)
    assert found.value.mean == pytest.approx(expected.value.mean, rel=1e-7)
    np.testing.assert_allclose(found.particles["a"], expected.particles["a"], atol=1e-6)


def test_ops_match_numpy():
    from ctlc.backends.torch.runtime.torch_ops import Ops
    from ctlc.stdlib.runtime import numpy_ops

    xp, rng = Ops("float64", torch.device("cpu")), np.random.default_rng(0)
    names = {name for name, value in vars(numpy_ops).items() if callable(value) and name.islower()}
    assert not [name for name in names if not hasattr(xp, name)]
    for formula in ("ab,bc->ca", "ba,b->a", "b,ab->a", "ab,b->b", "b,ab->b", "abc,bc->ac", "abc,b->ac", "ab,c->ac"):
        operands = [rng.normal(size=[" abc".index(a) + 1 for a in each]) for each in formula.split("->")[0].split(",")]
        np.testing.assert_allclose(xp.einsum(formula, *map(torch.tensor, operands)), np.einsum(formula, *operands))


@pytest.mark.parametrize("name", ["draws", "loops"])
def test_chunks_do_not_change_the_result(name, monkeypatch):
    from ctlc.backends.torch.runtime import plain

    module, launch = sample(name, "torch")
    whole = launch.on(module.open_device(None))
    monkeypatch.setattr(plain, "_MOST_PATHS", 100)
    for key, values in launch.on(module.open_device(None)).items():
        np.testing.assert_allclose(values, whole[key], rtol=1e-11, atol=1e-13)


def test_threads_change_no_bit_and_are_left_as_the_caller_set_them():
    script = f"""
import concurrent.futures, sys, ctlc, torch
torch.set_num_threads(int(sys.argv[1]))
print(ctlc.compile(source={PARTICLES!r}, backend="torch").solve(paths=20000, iterations=1).particles["a"].tobytes())
print(torch.get_num_threads(), concurrent.futures.ThreadPoolExecutor().submit(torch.get_num_threads).result())
"""
    (one, _), (three, threads) = (output_of("-c", script, count).splitlines() for count in (1, 3))
    assert one == three and threads == "3 3"


def test_outer_products_are_never_formed():
    module, launch = sample("dense", "torch")
    assert module.KERNELS["dense"].memory(launch.sizes)[1] == 131


def test_too_little_memory_is_a_memory_error_as_with_numpy(monkeypatch):
    monkeypatch.setattr("ctlc.backends.torch.runtime.plain.require_room", lambda *_: None)
    module, launch = sample("draws", "torch")
    with pytest.raises(MemoryError):
        module.open_device(None).launch("draws", "float64", launch.paths, {}, {"steps": 2**45})


@pytest.mark.parametrize(
    ("device", "build", "available", "words"),
    [
        ("cuda", None, False, "build of torch has no CUDA; install"),
        ("cuda", "12.8", False, "no CUDA device; check the driver"),
        ("cuda:1", "12.8", True, "no device cuda:1; choose a number below 1"),
        ("cuda:0", "12.8", True, "pip install .cuda-bindings"),
    ],
)
def test_cuda_never_falls_back(device, build, available, words, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(ctlc.SolveError, match=words):
        ctlc.compile(source=DECAY, backend="torch").solve(device=device)


def test_an_unknown_device_and_a_missing_torch_are_explained(monkeypatch):
    solver = ctlc.compile(source=DECAY, backend="torch")
    with pytest.raises(ctlc.SpecError, match="no device called 'gpu'; choose cpu, cuda"):
        solver.solve(device="gpu")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ctlc.SolveError, match="pip install torch"):
        solver.solve()

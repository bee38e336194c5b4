"""The time that a policy takes to answer one state, against JAX. Run: python benchmarks/policy.py"""

import functools
import importlib.util
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS

import ctlc

REGULATOR = """
const d = 4
state x[d] = 1
control u[d]
noise W[d]
horizon 1 steps 20
dx = u dt + 0.5 dW
cost running = x @ x + u @ u
"""
BRIEFLY = {"iterations": 12, "paths": 64, "eval_paths": 64}  # the time does not depend on the coefficients


def microseconds(call: Callable[[], object], number: int = 2000) -> float:
    call()
    return min(timeit.repeat(call, number=number, repeat=7)) / number * 1e6


def exported(policy: Any) -> Callable[..., np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        policy.export_numpy(file := Path(folder, "exported.py"))
        spec = importlib.util.spec_from_file_location("exported", file)
        assert spec and spec.loader
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.policy


def in_jax(policy: Any, x: np.ndarray) -> Callable[[], np.ndarray]:
    """The default network of one step, with its coefficients compiled in, from numpy to numpy."""
    names = ("centre", "scale", "offset", "gain", "w", "b", "c")
    centre, scale, offset, gain, w, b, c = (jnp.array(policy.buffers[f"policy {name}"][0]) for name in names)

    @jax.jit
    def act(x: jax.Array) -> jax.Array:
        z = (x - centre) * scale
        return offset + gain @ z + jnp.tanh(w @ z + b) @ c / len(b)

    assert np.allclose(act(x), policy(0, x))
    return lambda: np.asarray(act(x))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    large = ctlc.compile(source=REGULATOR, consts={"d": 100})
    results = {
        "network, 2 states": ctlc.compile(SPECS.parents[1] / "specs" / "pendulum.ctl").solve(**BRIEFLY),
        "network, 100 states": large.solve("langevin", bound_paths=0, **BRIEFLY),
        "policy line, 100 states": ctlc.compile(SPECS / "dense.ctl").solve(**BRIEFLY),
        "riccati, 4 states": ctlc.compile(source=REGULATOR).solve("riccati"),
        "riccati, 100 states": large.solve("riccati"),
    }
    for name, result in results.items():
        policy: Any = result.policy
        x = np.full(policy.size, 0.3)
        ours, plain = (
            microseconds(functools.partial(each, 0.5, x), n) for each, n in ((policy, 2000), (exported(policy), 200))
        )
        rival = f"   JAX {microseconds(in_jax(policy, x)):6.1f} us" if name.startswith("network") else ""
        print(f"{name:<26} r.policy {ours:5.1f} us   numpy file {plain:6.1f} us{rival}")


if __name__ == "__main__":
    main()

"""A small solve for each kind of result, and what its functions answer.

Run as a script, it adds the files that tests/saved lacks. Those that are there stand for what users have saved.
"""

import functools
import json
from pathlib import Path

import numpy as np

import ctlc

SAVED = Path(__file__).parent / "saved"

REGULATOR = """\
param pull = 1
param origin = 1
state x = origin
control u
noise W
horizon 1 steps 4
dx = u dt + 0.5 dW
cost running = u^2
cost terminal = pull * x^2
"""
SOFT = REGULATOR + "reference u ~ normal(0, 1)\nentropy 0.5\n"
ENDLESS = """\
param pull = 1
state x = 1
control u
noise W
horizon inf step 0.1
discount rate 1
dx = u dt + dW
cost running = pull * x^2 + u^2
basis polynomial(x, 2)
"""
CHAIN = """\
state x = 0
noise W
horizon inf
dx = -x dt + dW
cost running = x^2
basis polynomial(x, 2)
"""
CROWD = "state x ~ normal(1, 1)\nnoise W\nhorizon 1 steps 4\ndx = (E(x) - x) dt + dW\ncost terminal = x^2\n"
HIDDEN = "state x ~ normal(0, 1)\nnoise W\nnoise V\nhorizon 1 steps 4\ndx = -x dt + dW\nobserve dZ = x dt + dV\n"
UNKNOWN = REGULATOR.replace("u dt", "b * u dt") + "param b = 1\nunknown b ~ normal(0.5, 1)\n"

SOLVES = {
    "langevin": (REGULATOR, "langevin", {"iterations": 80, "particles": 4, "eval_paths": 256}),
    "riccati": (SOFT, "riccati", {}),
    "endless riccati": (ENDLESS, "riccati", {}),
    "relaxed": (SOFT, "relaxed", {"iterations": 1, "paths": 256, "eval_paths": 256}),
    "policy_iteration": (ENDLESS, "policy_iteration", {"iterations": 2, "paths": 512}),
    "grad_lstd": (CHAIN, "grad_lstd", {"paths": 128, "length": 500}),
    "spectrum": (CHAIN, "spectrum", {"paths": 256, "count": 2}),
    "crowd": (CROWD, "simulate", {"paths": 256}),
    "filter": (HIDDEN, "filter", {"particles": 256}),
    "pege": (UNKNOWN, "pege", {"episodes": 8, "replicas": 2}),
}


@functools.cache
def solver_of(source):
    return ctlc.compile(source=source)


@functools.cache
def solved(name):
    source, algorithm, options = SOLVES[name]
    return solver_of(source).solve(algorithm, seed=3, **options)


def answers(result):
    """What each function gives at some points, as lists."""
    points, found = np.array([[0.4], [-1.0]]), {}
    for name in ("h", "grad_h", "eigenfunctions", "gain"):
        if function := getattr(result, name):
            found[name] = function(points)
    if result.policy:
        found["policy"] = result.policy(0.5, points)
        found["sample"] = result.policy.sample(0.5, points[0], 3)
    if result.q:
        found |= {"q": result.q(0.5, points, points), "adjoint": result.adjoint(0.5, points)[0]}
    if result.simulate:
        found["simulate"] = result.simulate(paths=3, seed=5).cost
    return {name: np.asarray(values).tolist() for name, values in found.items()}


if __name__ == "__main__":
    for name in SOLVES:
        if not (file := SAVED / f"{name.replace(' ', '_')}.v1.npz").exists():
            result = solved(name)
            result.save(file)
            file.with_suffix(".json").write_text(
                json.dumps({"value": result.to_dict()["value"], "answers": answers(result)}) + "\n"
            )

"""The time to a policy within 0.5% of the optimum, with an estimate of its cost, against a tuned Adam in JAX.

Both sides get the fewest iterations that suffice, and Adam also its best rate and batch. That search is not charged.
"""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial

import adam
import jax
import numpy as np
from timing import SPECS, best_time, duration, python, seconds

from . import Row, Settings

_GAP, _EVAL_PATHS, _JUDGING_PATHS = 0.005, 2048, 1 << 16
_ITERATIONS = [round(8 * 2 ** (n / 2)) for n in range(15)]
_RATES, _BATCHES = (0.01, 0.03, 0.1, 0.3), (32, 128)


def _tuned_adam(name: str, enough: float) -> tuple[float, int, int, int]:
    """The quickest arguments of `adam.solve` whose policy costs no more than `enough`."""
    problem, found = adam.PROBLEMS[name], []
    half = np.random.default_rng(2).standard_normal((problem.steps, len(problem.start), _JUDGING_PATHS // 2), "f")
    judge, normals = jax.jit(partial(adam.cost, problem)), jax.numpy.concatenate([half, -half], axis=-1)
    for paths in _BATCHES:
        tried = ((rate, paths, count, _EVAL_PATHS) for count, rate in itertools.product(_ITERATIONS, _RATES))
        found += itertools.islice((each for each in tried if judge(adam.solve(name, *each)[0], normals) <= enough), 1)
    return min(found, key=lambda each: best_time(partial(adam.solve, name, *each), 2))


def rows(settings: Settings) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", False)
    for name in adam.PROBLEMS:
        file = SPECS / f"{name}.ctl"
        solve = settings.solve(file)
        enough = solve().value.mean * (1 + _GAP)
        count = next(n for n in _ITERATIONS if solve(iterations=n, eval_paths=_JUDGING_PATHS).value.mean <= enough)
        tuned, options = _tuned_adam(name, enough), {"iterations": count, "eval_paths": _EVAL_PATHS}
        solver = f"import ctlc; ctlc.compile({str(file)!r}, backend={settings.backend!r})"
        with tempfile.TemporaryDirectory() as cache:
            ours = partial(
                python, "-c", f"{solver}.solve(device={settings.device!r}, **{options})", CTLC_CACHE_DIR=cache
            )
            theirs = partial(python, adam.__file__, name, *tuned)
            kept = {"JAX_COMPILATION_CACHE_DIR": f"{cache}/jax", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
            times = {
                "ctlc, cold": seconds(ours),
                "ctlc, warm": best_time(ours, 3),
                "JAX script": best_time(theirs, 3),
                "With JAX's disk cache": best_time(partial(theirs, **kept), 3),
                "ctlc, compiled": best_time(partial(solve, **options)),
                "JAX, compiled": best_time(partial(adam.solve, name, *tuned)),
                "ctlc's default solve": best_time(solve, 1),
            }
        yield {"Problem": name} | {heading: duration(time) for heading, time in times.items()}

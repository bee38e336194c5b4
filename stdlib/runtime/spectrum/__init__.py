"""The driver of spectrum."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..endless.chains import CHAIN_OPTIONS, Chains, fits_float32, states_argument
from ..endless.features import Features
from ..endless.mixing import PILOT_CHAINS, require_one_class, settle
from ..endless.time_step import choose_step, has_step
from ..errors import SolveError, located
from ..options import Rule, whole
from ..result import Estimate, Result
from ..run import Run
from .decay import misfits
from .galerkin import GROUPS, Modes, Projection
from .ladder import Ladder

OPTIONS: dict[str, Rule] = CHAIN_OPTIONS | {"count": whole(1, 2001)}
_DEFAULT_COUNT, _DEFAULT_CHAINS = 4, 4096
_LOOKS_A_MEMORY, _FIRST_LOOKS, _KEPT_LOOKS = 8, 8, 32  # a look reads the states of all chains
_CHAIN_BUDGET, _FEATURE_BUDGET, _MOST_SAMPLES = 4e10, 2e8, 1 << 22  # operations; values of features
# Errors relative to an eigenvalue.
_AIM, _NOTABLE, _USELESS = 2e-3, 0.03, 0.2


def solve(run: Run) -> Result:
    run = run if has_step(run) else run.with_timing(dt=choose_step(run))
    chains, memory = _stationary_chains(run)
    spacing, looks = max(1, memory // _LOOKS_A_MEMORY), [chains.states]
    projection = Projection(chains)
    wanted = _wanted(run, projection.rank)
    ladder = Ladder(run, projection)
    length, most = run.options.get("length"), _most_looks(run, chains.count, spacing)
    if length:
        spacing = max(min(spacing, length // 2), length // most)
    goal = length // spacing if length else _FIRST_LOOKS
    for done in itertools.count(1):
        chains.advance(spacing)
        looks = [*looks[1 - _KEPT_LOOKS :], chains.states]
        projection.add(looks[-1])
        run.tell("sampling", done / (goal if length else most))
        stopping = done >= _FIRST_LOOKS and run.watch.stopping()
        if done == goal or stopping:
            modes = ladder.modes(wanted)
            # More samples do not shrink the error that the basis leaves.
            aims = np.maximum(_AIM * np.abs(modes.values), modes.bias / 2)
            if stopping or length or done == most or (modes.stderr <= np.hypot(aims, modes.bias))[:wanted].all():
                break
            goal = min(2 * goal, most)
    slowest = _slowest(run, modes.values)
    kept = list(dict.fromkeys([*range(min(wanted, len(modes.values))), slowest]))
    modes = Modes(modes.values[kept], modes.stderr[kept], modes.vectors[:, kept])
    misfit = misfits(chains, projection, modes, np.hstack(looks[-max(_FIRST_LOOKS + 1, done // 16) :]), memory)
    modes = Modes(modes.values, np.hypot(modes.stderr, 2 * misfit * np.abs(modes.values)), modes.vectors)
    errors = np.maximum(modes.stderr / np.abs(modes.values), np.where(modes.values.real < 0, 0, np.inf))
    count, warnings = _resolved(run, errors, wanted)
    values, vectors = _real_where_possible(modes, projection, chains.states)
    gap = kept.index(slowest)
    has_gap = errors[gap] <= _USELESS
    if not has_gap:
        warnings.append("the basis does not resolve the slowest mode, so there is no spectral gap")
    values, vectors = values[:count], np.hstack([np.eye(len(vectors), 1), vectors[:, :count]])
    if not values.imag.any():
        values, vectors = values.real, vectors.real
    return Result(
        "spectrum",
        run.seed,
        paths=chains.count,
        eigenvalues=Estimate(np.append(0, values), np.append(0, modes.stderr[:count])),
        spectral_gap=Estimate(float(_gaps(run, modes.values)[gap]), float(modes.stderr[gap])) if has_gap else None,
        eigenfunctions=functools.partial(_eigenfunctions, projection.features, *projection.in_features(vectors)),
        warnings=warnings,
    )


def _stationary_chains(run: Run) -> tuple[Chains, int]:
    """Chains under the stationary law, and the steps that they take to forget."""
    pilot = Chains(run).started(PILOT_CHAINS)
    mixing = settle(pilot)
    require_one_class(pilot, mixing)
    if mixing.fixed.all():
        message = "the states settle on one point, so there is no stationary law to take a spectrum under"
        raise SolveError(located(run.facts["states"][0][2], message, "add noise"))
    if run.options.get("precision") == "float32" and fits_float32(mixing.states[~mixing.fixed], mixing.memory):
        pilot = replace(pilot, precision="float32")
    chains = pilot.started(-(-run.options.get("paths", _DEFAULT_CHAINS) // GROUPS) * GROUPS)
    chains.advance(run.options.get("burn_in", mixing.burn_in))
    return chains, mixing.memory


def _wanted(run: Run, rank: int) -> int:
    """How many eigenvalues to find beside the constant's. The gap needs one."""
    count = run.options.get("count", min(_DEFAULT_COUNT, rank + 1))
    if max(count, 2) > rank + 1:
        message = f"on the states that the chain visits, the basis gives only {rank + 1} of {max(count, 2)} eigenvalues"
        raise SolveError(located(run.facts["basis"], message, "use a larger basis, or a lower count"))
    return max(count, 2) - 1


def _most_looks(run: Run, chains: int, spacing: int) -> int:
    facts = run.facts
    columns = sum(math.prod(shape) for _, shape, _ in facts["step draws"]) * facts["diffusion"]
    evaluations = facts["features"] * (3 + 2 * columns)
    samples = min(_CHAIN_BUDGET / (facts["work"] * spacing), _FEATURE_BUDGET / evaluations, _MOST_SAMPLES)
    return max(_FIRST_LOOKS, int(samples / chains))


def _gaps(run: Run, values: np.ndarray) -> np.ndarray:
    return -values.real if run.facts["continuous"] else 1 - np.abs(1 + values)


def _slowest(run: Run, values: np.ndarray) -> int:
    return 0 if run.facts["continuous"] else int(_gaps(run, values).argmin())


def _resolved(run: Run, errors: np.ndarray, wanted: int) -> tuple[int, list[str]]:
    """How many eigenvalues to return beside the constant's, and a warning about rough ones."""
    resolved = int(np.append(errors[:wanted] <= _USELESS, False).argmin())
    advice = "use a richer basis, such as radial(...)" + ", or a lower count" * bool(resolved)
    if resolved < wanted and ("count" in run.options or not resolved):
        message = f"the basis does not resolve eigenvalue {resolved + 1}: it is unsteady, or simulation contradicts it"
        raise SolveError(located(run.facts["basis"], message, advice))
    count = min(resolved, run.options.get("count", _DEFAULT_COUNT) - 1)
    warnings = [f"the basis resolves only the first {resolved + 1} eigenvalues"] * (resolved < wanted)
    for n in np.flatnonzero(errors[:count] > _NOTABLE)[:1]:
        warnings.append(f"eigenvalue {n + 1} may be off by {errors[n]:.0%}; {advice}")
    return count, warnings


def _real_where_possible(modes: Modes, projection: Projection, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Noise splits a double real eigenvalue into a complex pair, whose real and imaginary parts are its functions."""
    values, vectors = modes.values.astype(complex), modes.vectors.astype(complex)
    for n in np.flatnonzero(np.abs(values.imag) <= 2 * modes.stderr + 1e-9 * np.abs(values)):
        part = vectors[:, n].imag if values[n].imag < 0 else vectors[:, n].real
        vectors[:, n] = (
            part / np.sqrt(np.square(projection.functions(part[:, None], states).real).mean())
            if values[n].imag
            else part
        )
        values[n] = values[n].real
    # The sign is arbitrary. Fix it, so that it does not change with the seed.
    tilt = np.exp(np.tanh((states[0] - states[0].mean()) / (states[0].std() + 1e-300)))
    phases = (projection.functions(vectors, states) * tilt).sum(axis=1)
    return values, vectors * np.exp(-1j * np.angle(phases))


def _eigenfunctions(features: Features, centre: np.ndarray, constants: np.ndarray, weights: np.ndarray, x: Any) -> Any:
    """(count,) at a point, or (n, count) at n points."""
    run = features.run
    states, batch = states_argument(run, x, "eigenfunctions")
    values = constants + (features.values(states) - centre).T @ weights
    return run.device.like(values if batch else values[0], x)

"""What the kernel "quick" reads: where its cloud starts, its probes, and a small table of particles or a large one."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from ..model import Values
from ..policy.decision import Arguments
from .law import Engine, Step
from .tables import normal_table

_FLOWS, _ROUNDS = 20, 12  # at most
# By dimension: the particles of the first table, and how many deviations they reach. The second has 8 times as many.
_LATTICES = {2: (256, 7.0), 3: (256, 5.5), 4: (512, 5.0), 5: (384, 4.5), 6: (256, 4.2)}
_SCATTERED = 512  # particles in more dimensions, where a normal table does better
# The same over a whole window, and the fewest particles that must be effective.
_WHOLE_WINDOW = {2: (1024, 7.0, 10.0), 3: (1536, 5.0, 16.0)}
_RIM = 0.85  # the share of a lattice's reach at which its rim begins
_LANES = 8  # loops are quickest if their lengths are multiples of this


class _Table(NamedTuple):
    normals: np.ndarray  # (size, particles)
    volumes: np.ndarray  # logs, but for a constant
    rims: np.ndarray  # the answer stands only if the mean of these is at most 1,
    fewest: np.ndarray  # and at least this many particles are effective


def quick_arguments(engine: Engine, time: int, step: Step, second: bool) -> Arguments:
    """A fitted cloud sees one mode. If the solve had to search the whole window, others must first be ruled out."""
    (buffers, sizes), size = engine.inputs(time, step), engine.shape.size
    sizes |= {"features": _padded(max(sizes["features"], 1)), "flows": _FLOWS * (1 + second), "rounds": _ROUNDS}
    buffers |= _kinks(buffers, sizes["features"]) | _probes(size)
    buffers |= _start(engine, buffers["window centre"], buffers["window scale"])
    if _has_one_mode(engine, buffers, sizes):
        table = _fitted_table(size, second, wary=False)
    elif not step.effort.wide:
        table = _fitted_table(size, second, wary=size in _WHOLE_WINDOW)
        sizes["flows"] = 12 if second or size > 2 else 5  # with more, a cloud would wander among the modes
    elif size in _WHOLE_WINDOW and not engine.run.facts["steered"]:
        count, reach, fewest = _WHOLE_WINDOW[size]
        count = max(count, _padded(step.effort.particles)) * (4 ** (size - 1) if second else 1)
        table, sizes["flows"] = _lattice(size, count, _RIM * reach, reach, 1.0)._replace(fewest=np.array(fewest)), 0
    else:
        table = _Table(np.zeros((size, 0)), np.zeros(0), np.zeros(0), np.ones(()))
        sizes |= {"flows": 0, "rounds": 0}  # so it fails at once
    buffers |= {f"particle {name}": each for name, each in table._asdict().items()}
    buffers["price tolerance"] = np.array(0.002 * 2.0 ** (min(size, 6) - 3))  # less than the table's own error
    return buffers, sizes | {"particles": len(table.volumes), "probes": buffers["probe normals"].shape[1]}


def _has_one_mode(engine: Engine, buffers: Values, sizes: dict[str, int]) -> bool:
    found = engine.run.call("convexity", buffers, sizes)
    if not (found["holds"] and np.isfinite(hessian := found["hessian"]).all()):
        return False
    units = np.sqrt(np.abs(np.diag(hessian))) + np.finfo(float).tiny ** 0.25
    return bool(np.linalg.eigvalsh(hessian / np.outer(units, units))[0] > -1e-9)


def _padded(count: int) -> int:
    return -(-count // _LANES) * _LANES


def _kinks(buffers: Values, count: int) -> Values:
    """Those of the fitted value, and some of no weight."""
    if "value directions" not in buffers:
        return {}
    rows = np.column_stack([buffers[f"value {name}"] for name in ("offsets", "weights", "directions")])
    rows = np.pad(rows, [(0, count - len(rows)), (0, 0)])
    found = {"value offsets": rows[:, 0], "value weights": rows[:, 1], "value directions": rows[:, 2:]}
    return found | {"value directions transposed": rows.T[2:]}


def _start(engine: Engine, centre: np.ndarray, scale: np.ndarray) -> Values:
    """The window, roughly, in the coordinates of `EvenChart`. So the cloud starts by the mode that the solve found."""
    centre, scale, end = centre.copy(), scale.copy(), 0
    for _, _, count, kind in engine.run.facts["free controls"]:
        own = slice(end, end := end + count)
        if kind == "ball" and (length := np.linalg.norm(centre[own])):
            centre[own] *= 2 * math.sqrt(max(np.logaddexp(length, -length) - math.log(2), 0)) / length
        elif kind == "simplex":
            logits = centre[own] - np.logaddexp.accumulate(np.append(0, centre[own][:0:-1]))[::-1]
            centre[own] = 5.52 * np.sinh(np.arcsinh(logits / 2.94) / 3)  # the root of the chart's cubic
            scale[own] *= 0.6
    return {"window centre": centre, "window scale": scale}


@functools.cache
def _probes(size: int) -> Values:
    """Mysovskikh's rule for the normal law, of degree 5, from the corners and edges of a simplex.

    Its weights come times 1, z and z z' - I, which give a function's mean, mean slope and mean curvature.
    """
    corners, (i, j) = np.eye(size + 1, size), np.triu_indices(size + 1, 1)
    corners[-1] = (1 - math.sqrt(size + 1)) / size
    corners -= corners.mean(axis=0)
    points = np.vstack([corners, corners[i] + corners[j]])
    points *= math.sqrt(size + 2) / np.linalg.norm(points, axis=1, keepdims=True)
    weights = np.repeat([size**2 * (7 - size) / 2, 2 * (size - 1) ** 2], [size + 1, len(i)])
    weights = weights / ((size + 1) * (size + 2)) ** 2
    central = _padded(2 * len(points) + 1) - 2 * len(points)
    z, (i, j) = np.vstack([points, -points, np.zeros((central, size))]).T, np.tril_indices(size)
    weights = np.concatenate([weights, weights, np.full(central, 2 / (size + 2) / central)])
    rules = np.vstack([np.ones_like(weights), z, z[i] * z[j] - (i == j)[:, None]])
    return {"probe normals": z, "probe rules": weights * rules}


@functools.cache
def _fitted_table(size: int, second: bool, wary: bool) -> _Table:
    """For a law that is nearly standard normal. The second is larger. A `wary` one has a wide rim, to notice mass."""
    if size not in _LATTICES:
        table, width = normal_table(_SCATTERED * (8 if second else 1), size, 0), 1.3 if second else 1.15
        return _Table(width * table.normals.T, table.volumes, 0 * table.volumes, np.array(_SCATTERED / 3))
    count, reach = _LATTICES[size]
    count, rim, reach = (2 * count, 1.1 * reach, 1.7 * reach) if wary else (count, _RIM * reach, reach)
    first = _lattice(size, count, rim, reach, 2.0)
    if not second:
        return first
    return _lattice(size, 8 * count, 1.6 * rim, 1.6 * reach, 2.0)._replace(fewest=1.5 * first.fewest)


@functools.lru_cache(maxsize=16)
def _lattice(size: int, count: int, rim: float, reach: float, bend: float) -> _Table:
    """The trapezoidal rule on a body-centred lattice in a ball. On a smooth density its error falls exponentially.

    It is even within `bend` of its centre, and then spreads out. Its tests allow some way beyond the normal law.
    """
    side = np.arange(-(half := math.ceil(0.7 * count ** (1 / size))), half) + 0.25
    cube = np.stack(np.meshgrid(*[side] * size)).reshape(size, -1)
    points = np.hstack([cube, cube + 0.5])
    if size == 2:  # which makes it hexagonal
        points[1] *= math.sqrt(3)
    points = points[:, np.argsort(np.square(points).sum(axis=0).round(6), kind="stable")[:count]]
    lengths = np.linalg.norm(points, axis=0)
    angles = lengths * (math.asinh(reach / bend) / lengths[-1])
    radii, volumes = bend * np.sinh(angles), np.log(np.cosh(angles)) + (size - 1) * np.log(np.sinh(angles) / angles)
    weights, outer = np.exp(volumes - radii**2 / 2), radii > rim
    weights /= weights.sum()
    most_outside, fewest = 0.02 + 2.5 * weights @ outer, 0.35 / (weights @ weights)
    return _Table(points * radii / lengths, volumes, outer / most_outside, np.array(fewest))

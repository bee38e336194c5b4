"""The generated functions of a convex problem, on arrays of shape (steps, paths, entries)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..run import Run

Policy = Callable[[float, np.ndarray], np.ndarray]
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Sample:
    """Paths under a policy. The last row is the horizon, where the actions and draws are zero."""

    points: np.ndarray  # the states that controls can move, then the actions
    given: np.ndarray  # the other states, the draws, and the step's number

    def __getitem__(self, index: Any) -> Sample:
        return Sample(self.points[index], self.given[index])


def draw(rng: np.random.Generator, laws: Sequence[tuple[str, int]], count: int) -> np.ndarray:
    blocks = [(rng.standard_normal if law == "normal" else rng.random)((count, size)) for law, size in laws]
    return np.concatenate([np.zeros((count, 0)), *blocks], axis=1)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each path's matrix times its vector. Matrices that paths share have length 1 along the paths."""
    if matrices.shape[-3] == 1:
        return vectors @ matrices[..., 0, :, :].swapaxes(-1, -2)
    return np.einsum("...ij,...j->...i", matrices, vectors)


def transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


class Stages:
    def __init__(self, run: Run) -> None:
        self.run, self.facts, self.steps = run, run.facts["bound"], run.steps
        self.order = np.concatenate([np.arange(start, start + size) for start, size in self.facts["order"]])
        self.steered: int = self.facts["steered"]
        self.others = len(self.order) - self.steered
        self.actions: int = sum(size for _, size in self.facts["controls"])
        self.size = self.steered + self.actions
        self.draws: int = sum(size for _, size in self.facts["step laws"])
        self.signs = np.array(self.facts["sides"], float)[:, None]
        self.rows = {"running": slice(0, self.steps), "terminal": slice(self.steps, None)}
        self.boxed = all(kind == "box" for kind, _ in self.facts["controls"])
        self.is_regulator = self.boxed and self.facts["quadratic"] and not self.facts["sides"]
        self._verdicts: dict[str, np.ndarray] = {}

    def call(self, name: str, at: Sample, **more: np.ndarray) -> np.ndarray:
        """A function at each point. All arrays broadcast together, but for their last dimension."""
        named = {"bound point": at.points, "bound given": at.given, **{k.replace("_", " "): v for k, v in more.items()}}
        shape = np.broadcast_shapes(*(array.shape[:-1] for array in named.values()))
        count = int(np.prod(shape))
        buffers = {}
        for key, array in named.items():
            buffers[key] = np.empty((array.shape[-1], count))
            buffers[key].T.reshape(*shape, array.shape[-1])[...] = array
        value = self.run.call(f"bound {name}", buffers | self._verdicts, {"paths": count})["value"]
        return value.T.reshape(*shape, *value.shape[:-1])

    def matrices(self, name: str, at: Sample, rows: int, varies: str = "path", **more: np.ndarray) -> np.ndarray:
        """The matrices of a function that is linear in a direction, with length 1 along what they do not vary in."""
        at = at[: 1 if varies == "never" else None, : None if varies == "path" else 1]
        extra = {key: array[..., None, :] for key, array in more.items()}
        return np.ascontiguousarray(self.call(name, at[:, :, None], direction=np.eye(rows), **extra))

    def slopes(self, name: str, at: Sample, rows: int) -> np.ndarray:
        """The same for the dynamics, the limits and the quadratic terms, with a row for each step."""
        found = self.matrices(name, at, rows, self.facts["varies"][name])
        return np.broadcast_to(found, (len(at.points), *found.shape[1:]))

    def cost(self, sample: Sample) -> np.ndarray:
        return np.concatenate([self.call(f"{name} exact", sample[rows]) for name, rows in self.rows.items()]).sum(0)

    def states(self, at: Sample) -> np.ndarray:
        return np.concatenate([at.points[..., : self.steered], at.given[..., : self.others]], axis=-1)

    def at_states(self, states: np.ndarray, step: int) -> Sample:
        at = self.blank(states.shape[:-1])
        at.points[..., : self.steered], at.given[..., : self.others] = np.split(states, [self.steered], axis=-1)
        at.given[..., -1] = step
        return at

    def blank(self, shape: tuple[int, ...]) -> Sample:
        return Sample(np.zeros((*shape, self.size)), np.zeros((*shape, self.others + self.draws + 1)))

    def sample(self, policy: Policy, rng: np.random.Generator, count: int) -> Sample:
        paths, declared = self.blank((self.steps + 1, count)), np.argsort(self.order)
        states = self.call("start", paths[0], start_draws=draw(rng, self.facts["start laws"], count))
        for step in range(self.steps + 1):
            now = self.at_states(states, step)
            if step < self.steps:
                now.points[:, self.steered :] = policy(step * self.run.dt, np.nan_to_num(states[:, declared]))
                now.given[:, self.others : -1] = draw(rng, self.facts["step laws"], count)
                states = self.call("move", now)
            paths.points[step], paths.given[step] = now.points, now.given
        return paths

    def is_convex(self) -> bool:
        """Completes the compiler's proof with the values of the params, at every step."""
        origin = self.blank((self.steps + 1, 1))
        origin.given[:, 0, -1] = np.arange(self.steps + 1)
        for name, rows in self.rows.items():
            verdicts = np.zeros((self.facts["forms"][name], 3))
            for number, verdict in enumerate(verdicts):
                form, varies = f"{name} form {number}", self.facts["varies"][f"{name} forms"]
                hessians = self.matrices(form, origin[rows], self.size, varies)
                verdict[0] = _semidefinite(hessians)
                if number:
                    edge = self.call(f"{form} edge", origin[rows][: len(hessians)])
                    wide = np.concatenate([hessians, edge[..., :-1, None]], axis=-1)
                    verdict[1] = _semidefinite(-hessians)
                    verdict[2] = _semidefinite(np.concatenate([wide, edge[..., None, :]], axis=-2))
            self._verdicts[f"{name} verdicts"] = verdicts
            if not (verdicts[0, 0] and (self.call(f"{name} proof", origin[rows]) == 1).all()):
                return False
        return True


def _semidefinite(matrices: np.ndarray) -> bool:
    """The test is made on a unit diagonal, so that a small negative term cannot hide behind large positive ones."""
    diagonal = np.diagonal(matrices, axis1=-2, axis2=-1)
    if not np.isfinite(matrices).all() or (diagonal < 0).any() or matrices[diagonal == 0].any():
        return False
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    return bool(np.linalg.eigvalsh(matrices / scale[..., None] / scale[..., None, :]).min() >= -_ROUNDING)

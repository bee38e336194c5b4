"""Chains that carry tangent vectors."""

from __future__ import annotations

import numpy as np

from ..endless.chains import STATES, Chains, state_at
from ..errors import SolveError, located

_MOST_FOLDS = 2  # e-folds by which vectors part between orthonormalisations
_INTERVALS = (16, 64)  # the most steps between them: for few vectors, and for many, whose turn costs more


class Frames:
    """`units` makes the states alike in size. It changes no exponent, but keeps rounding and transients small."""

    def __init__(self, chains: Chains, kernel: str, vectors: int, units: np.ndarray) -> None:
        self.chains, self._kernel, self._vectors, self.units = chains, kernel, vectors, units
        self.every = 1  # steps between orthonormalisations
        self.redraw()

    def redraw(self) -> None:
        """One random frame, which each chain flips and reflects at random: far cheaper than a QR for each."""
        generator, shape = self.chains.generator(), (len(self.units), self.chains.count)
        common = np.linalg.qr(generator.standard_normal((shape[0], self._vectors)))[0]
        frame, normal = common.T[..., None] * generator.choice([-1.0, 1.0], shape), generator.standard_normal(shape)
        frame -= np.einsum("vin,in->vn", frame, normal)[:, None] * (2 * normal / np.square(normal).sum(axis=0))
        self.chains.set("frame", frame * self.units[:, None])

    def growth(self, steps: int) -> np.ndarray:
        """Moves on, and returns the log of how far each vector stretched beside the earlier ones: (vectors, chains)."""
        before = dict(self.chains.carried), self.chains.age
        while not np.isfinite(growth := self._launch(steps)).all() and self.every > 1:
            # A burst of fast growth may have drowned a vector in rounding.
            (self.chains.carried, self.chains.age), self.every = (dict(before[0]), before[1]), max(1, self.every // 4)
        return growth

    def _launch(self, steps: int) -> np.ndarray:
        chains, run = self.chains, self.chains.run
        chains.set("growth", np.zeros((self._vectors, chains.count)))
        buffers = {"units": self.units, "inverse units": 1 / self.units}
        sizes = {"vectors": self._vectors, "every": self.every}
        # Where the Jacobian does not depend on the states, they may grow as they like.
        chains.advance(steps, self._kernel, buffers, sizes, checked=not run.facts["affine"])
        growth = chains.get("growth")
        if not (growth < np.inf).all():
            name, place = state_at(run, int(np.isfinite(chains.get("frame")).all(axis=(0, 2)).argmin()))
            hint = "look for a division by zero, or for a slope too large to represent"
            raise SolveError(located(place, f"the derivative of the state {name} is not finite", hint))
        return growth

    def pace(self, steps: int) -> None:
        """Moves on, and sets how often to orthonormalise from how fast the vectors stretch meanwhile."""
        fastest = np.abs(self.growth(steps)).max() / steps
        self.every = int(np.clip(_MOST_FOLDS / (2 * fastest), 1, np.clip(2 * self._vectors, *_INTERVALS)))

    def select(self, parents: np.ndarray) -> None:
        for name in (STATES, "frame"):
            self.chains.set(name, self.chains.get(name).take(parents, axis=-1))

    def choose_units(self, doublings: int) -> None:
        """Moves on by 2^doublings steps, and takes the range that each state covers as its unit."""
        seen = [self.chains.states]
        for n in range(doublings + 1):
            (self.pace if n > 2 else self.growth)(1 << max(n - 1, 0))
            seen.append(self.chains.states)
        ranges = np.ptp(np.concatenate(seen, axis=1), axis=1)
        known = (ranges > 1e-50) & (ranges < 1e50)
        if known.any():
            self.units = np.where(known, ranges, np.exp(np.log(ranges[known]).mean()))
            self.redraw()

"""The ask-and-tell learner, for a system that only the user can run."""

from __future__ import annotations

import hashlib
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SpecError
from ..model import Model, unknown
from ..policy.learned import Policy
from ..result import Result
from ..run import Run
from ..storage.archive import write_whole
from . import schedules
from .evidence import add_logs
from .fitting import fitted
from .greedy import planner_of
from .logs import Logs
from .plans import Plans
from .posterior import Posterior, believing

_FORMAT, _VERSION = "ctlc learner", 1
File = str | os.PathLike[str]


class Learner:
    """`ask` gives the next episode's policy, and `tell` takes what happened. The unknowns' params are never read."""

    def __init__(self, run: Run, saved: Saved | None = None) -> None:
        self._posterior = Posterior(run, 1)
        self._run = believing(run, self._posterior.prior_mean)
        self.episodes = 0  # told so far
        self._first, self._estimate = -1, self._posterior.prior_mean[None]  # of the round last planned
        self._plans: Plans | None = None
        if saved:
            self._restore(saved)

    def __repr__(self) -> str:
        return f"<{self._run.algorithm} learner of {self._run.model.name} after {self.episodes} episodes>"

    def _round(self) -> tuple[int, int]:
        """The round of the next episode. Its estimate is fixed by the episodes before it."""
        first, length = next(each for each in schedules.rounds(self._run, lag=0) if sum(each) > self.episodes)
        if first != self._first:
            self._first, self._estimate = first, schedules.estimates(self._run, self._posterior, first)
            self._plans = None
        return first, length

    def ask(self) -> Policy:
        """The policy for the next episode. Asking again before `tell` gives the same one."""
        run, (first, length) = self._run, self._round()
        with np.errstate(all="ignore"):
            self._plans = self._plans or planner_of(run).plan(self._estimate)
        explores = schedules.exploring(run, first, length, self.episodes - first + 1, 1)[-1, 0]
        seed = schedules.generator(run, "dither", self.episodes).integers(2**63, size=2).tolist()
        return Policy(believing(run, self._estimate[0]), self._plans, tuple(seed) if explores else None)

    def tell(self, states: Any, actions: Any) -> None:
        """Takes the states (K + 1, d) and the actions really taken (K, p) of one episode, or of several."""
        logs = Logs.of_arrays(self._run, states, actions)
        self._round()
        with np.errstate(all="ignore"):
            add_logs(self._run, logs, self._posterior)
        self.episodes += len(logs.states)

    @property
    def posterior(self) -> dict[str, np.ndarray]:
        return {"mean": self._posterior.mean()[0], "covariance": self._posterior.covariance()[0]}

    def result(self) -> Result:
        """What `fit` would return for the episodes so far."""
        with np.errstate(all="ignore"):
            return self._run.signed(fitted(self._run, self._posterior, self._posterior.mean()[0]))

    def save(self, file: File) -> None:
        """Writes the learner's state. An earlier file is replaced whole or not at all."""
        run = self._run
        header = {"format": _FORMAT, "version": _VERSION, "system": _fingerprint(run), "algorithm": run.algorithm}
        header |= {"options": run.options, "episodes": self.episodes, "round": self._first}
        arrays = {
            "information": self._posterior.information,
            "score": self._posterior.score,
            "estimate": self._estimate,
        }
        np.savez(content := io.BytesIO(), header=json.dumps(header), **arrays)  # type: ignore[arg-type]
        write_whole(file, content.getvalue(), "the learner")

    def _restore(self, saved: Saved) -> None:
        posterior, (header, arrays) = self._posterior, (saved.header, saved.arrays)
        if header["system"] != _fingerprint(self._run) or arrays["information"].shape != posterior.information.shape:
            message = f"the learner in {saved.path} was saved with other dynamics, noise or priors"
            raise SpecError(f"{message}; resume it with the spec and the params that it had")
        posterior.information, posterior.score = arrays["information"], arrays["score"]
        self.episodes, self._first, self._estimate = header["episodes"], header["round"], arrays["estimate"]


class Saved:
    """A file written by `Learner.save`."""

    def __init__(self, file: File) -> None:
        self.path = file
        try:
            with Path(file).open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
                self.header = header = json.loads(str(stored["header"]))
                if header["format"] != _FORMAT:
                    raise ValueError
                if header["version"] == _VERSION:
                    self.arrays = {name: stored[name].astype(float) for name in ("information", "score", "estimate")}
                    self.algorithm, self.options = str(header["algorithm"]), dict(header["options"])
        except OSError as error:
            raise SpecError(f"cannot read the learner {file}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            raise SpecError(f"{file} is not a saved learner, or is damaged") from None
        if header["version"] != _VERSION:
            raise SpecError(
                f"{file} has version {header['version']} of the learner's format; this ctlc reads {_VERSION}"
            )


def choose(
    model: Model, algorithm: Any, options: dict[str, Any], resume: Any
) -> tuple[str, dict[str, Any], Saved | None]:
    """The algorithm, the options and the saved state of a new learner."""
    if resume is None:
        written = [line.algorithm for line in model.solves if line.algorithm in schedules.RULES]
        name = [*written, "pege"][0] if algorithm is None else algorithm
        if not isinstance(name, str) or name not in schedules.RULES:
            raise SpecError(unknown("learner", name, schedules.RULES))
        return name, options, None
    if not isinstance(resume, str | os.PathLike):
        raise SpecError("resume must be the path of a file that a learner saved")
    saved = Saved(resume)
    if algorithm not in (None, saved.algorithm) or options:
        raise SpecError(f"a resumed learner keeps its algorithm, {saved.algorithm}, and its options; give neither")
    return saved.algorithm, saved.options, saved


def _fingerprint(run: Run) -> str:
    """Of all that the saved statistics mean, found by trying the dynamics. The costs are free to change."""
    rng, facts = np.random.default_rng(0), run.facts
    given = {name: 0.5 + rng.random((*shape, 2)) for name, shape, _ in facts["states"] + facts["controls"]}
    given |= {f"{name} after": 0.5 + rng.random((*shape, 2)) for name, shape, _ in facts["states"]}
    found = [*run.call("regression").values(), *run.call("transition", given, {"step": 0, "paths": 2}).values()]
    texts = [f"{number + 0.0:.5e}" for each in found for number in np.ravel(each)]
    return hashlib.sha256(repr(([name for name, _, _ in facts["unknowns"]], run.steps, texts)).encode()).hexdigest()

"""What a solve returns."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from .spec import Spec
from .storage.archive import File

FUNCTIONS = ("policy", "simulate", "adjoint", "q", "h", "grad_h", "eigenfunctions", "gain")
INPUTS = ("spec", "params", "options", "backend")
Record = TypeVar("Record")


def replaced(record: Record, **fields: Any) -> Record:
    """As `dataclasses.replace` but without `__init__`, which for a result takes a good part of a small solve."""
    copy, held = object.__new__(type(record)), vars(record)
    assert fields.keys() <= held.keys()
    vars(copy).update(held, **fields)
    return copy


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo mean and its standard error: two numbers, or two arrays of one shape."""

    mean: Any
    stderr: Any

    def __format__(self, form: str) -> str:
        if not form:
            return str(self)
        texts = np.frompyfunc(lambda mean, stderr: f"{mean:{form}} ± {stderr:{form}}", 2, 1)(self.mean, self.stderr)
        return np.array2string(np.array(texts), separator=", ", formatter={"all": str})


def sample_mean(values: np.ndarray) -> Estimate:
    """The mean over the last dimension, whose entries are independent."""
    count, mean = values.shape[-1], values.mean(axis=-1)
    stderr = np.sqrt(np.square(values - mean[..., None]).sum(axis=-1) / (count * np.float64(count - 1)))
    return Estimate(mean, stderr) if np.ndim(mean) else Estimate(float(mean), float(stderr))


@dataclass(frozen=True)
class Trajectories:
    """Simulated paths. The first dimension of each array is the path, and the second is time."""

    t: np.ndarray  # (steps + 1,)
    states: dict[str, np.ndarray]  # (paths, steps + 1, ...)
    controls: dict[str, np.ndarray]  # (paths, steps, ...)
    cost: np.ndarray  # (paths,), a reward if the spec has one


@dataclass(frozen=True, repr=False)
class Result:
    """Fields are None where they do not apply."""

    algorithm: str
    seed: int
    maximise: bool = False  # whether values are rewards
    paths: int | None = None  # behind the estimates
    value: Estimate | None = None
    objective: Estimate | None = None
    baseline: Estimate | None = None
    step_bias: Estimate | None = None
    bound: Estimate | None = None
    sensitivities: dict[str, Estimate] | None = None
    multipliers: np.ndarray | None = None
    reports: dict[str, Estimate] | None = None
    learned: dict[str, np.ndarray] | None = None
    particles: dict[str, np.ndarray] | None = None
    theta: Estimate | None = None
    asymptotic_variance: dict[str, Estimate] | None = None  # "plain" and "controlled"
    exponents: Estimate | None = None
    moment_exponents: Estimate | None = None
    eigenvalues: Estimate | None = None
    spectral_gap: Estimate | None = None
    regret: Estimate | None = None
    pathwise_regret: dict[str, Any] | None = None
    posterior: dict[str, np.ndarray] | None = None
    mean: np.ndarray | None = None
    covariance: np.ndarray | None = None
    truth: np.ndarray | None = None  # the hidden path behind simulated observations
    observations: np.ndarray | None = None
    converged: bool | None = None
    history: np.ndarray | None = None  # a record for each iteration: "iteration", "value", "paths"
    warnings: list[str] = field(default_factory=list)
    stopped: str | None = None  # what ended the run early: "time_limit", "callback" or "interrupt"
    spec: Spec | None = None
    params: dict[str, np.ndarray] = field(default_factory=dict)  # all that a call may set, as they were in this run
    options: dict[str, Any] = field(default_factory=dict)  # those that the call or the spec's solve line gave
    backend: str | None = None
    policy: Callable[[float, Any], Any] | None = None
    simulate: Callable[..., Trajectories] | None = None
    adjoint: Callable[[float, Any], Any] | None = None
    q: Callable[[float, Any, Any], Any] | None = None
    h: Callable[[Any], Any] | None = None
    grad_h: Callable[[Any], Any] | None = None
    eigenfunctions: Callable[[Any], Any] | None = None
    gain: Callable[[Any], Any] | None = None

    def __repr__(self) -> str:
        value = f": value {self.value.mean:.6g} ± {self.value.stderr:.2g}" if self.value else ""
        return f"<result of {self.algorithm}{value}>"

    def __str__(self) -> str:
        from .display.table import summary

        warnings = (f"warning: {each}" for each in self.warnings)
        return "\n".join([summary(self.spec.name if self.spec else "result", self), *warnings])

    def to_dict(self) -> dict[str, Any]:
        """All but the functions and the inputs, as plain lists and numbers for JSON. None stands for inf and NaN."""
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {name: _plain(value) for name, value in fields.items() if name not in FUNCTIONS + INPUTS}

    def save(self, path: File) -> None:
        """Writes all of the result, with its spec, to one file for `load_result`."""
        from .storage.saving import save

        save(self, path)

    def plot(self, path: File | None = None, **options: Any) -> Any:
        """A matplotlib figure, written to `path` if one is given. The options are `kinds`, `paths` and `columns`."""
        from .display.plots import plot

        return plot(self, path, **options)

    def write_report(self, path: File) -> None:
        """Writes one self-contained HTML file with the figures, the pictures and the mathematics."""
        from .display.report import write_report

        write_report(self, path)

    def _repr_html_(self) -> str:
        from .display.html import result_html

        return result_html(self)


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        return _plain({"mean": value.mean, "stderr": value.stderr})
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: _plain(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, complex):
        return {"real": _plain(value.real), "imag": _plain(value.imag)}
    return None if isinstance(value, float) and not math.isfinite(value) else value

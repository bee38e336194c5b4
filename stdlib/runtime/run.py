"""One call of an algorithm: its params, options and device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .device import Device, Paths
from .errors import SpecError
from .model import Model, Values, evaluate
from .numpy_ops import Tensor
from .result import Result, replaced
from .watch import Watch

if TYPE_CHECKING:
    from .solver import Solver

TIMING = ("time step", "step count")  # among the values; a driver may set them where the spec does not


@dataclass(frozen=True)
class Progress:
    """What a callback is told. `fraction` is a guess, from 0 to 1, at how much of the phase is done.

    `iteration` and `value` are the search's latest, or None before it has any. A callback that returns True
    stops the run, which keeps its best result so far, and is not called again.
    """

    phase: str
    fraction: float
    iteration: int | None = None
    value: float | None = None


@dataclass
class Run:
    model: Model
    data: Mapping[str, np.ndarray]
    algorithm: str
    device: Device
    overrides: Values
    values: Values
    options: dict[str, Any]
    callback: Callable[[Progress], object] | None = None
    solver: Solver | None = None
    watch: Watch = field(default_factory=Watch)
    _fixed: dict[tuple[str, str], dict[str, Tensor]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        assert self.solver
        return self.solver.restored_run, tuple(self.essentials().values())

    def essentials(self) -> dict[str, Any]:
        """The arguments from which `Solver.restored_run` makes this run again."""
        timing = {name: float(self.values[name]) for name in TIMING if name in self.values}
        return {"algorithm": self.algorithm, "params": self.overrides, "options": self.options, "timing": timing}

    def signed(self, result: Result, **fields: Any) -> Result:
        """A result with the inputs that it came from, and with other `fields` if given."""
        assert self.solver
        spec, backend, params = self.solver.spec, self.solver.backend, self.model.settable(self.values)
        return replaced(result, spec=spec, backend=backend, params=params, options=dict(self.options), **fields)

    @property
    def facts(self) -> dict[str, Any]:
        return self.model.algorithms[self.algorithm].facts

    @property
    def seed(self) -> int:
        return self.options.get("seed", 0)

    @property
    def steps(self) -> int:
        return int(self.values["step count"])

    @property
    def dt(self) -> float:
        return float(self.values["time step"])

    def with_params(self, params: Mapping[str, Any] | None) -> Run:
        overrides = self.overrides | as_values(params, self.device)
        values = self.model.resolve(self.data, overrides) if params else self.values
        return replaced(self, overrides=overrides, values=values, callback=None, _fixed={})

    def with_timing(self, steps: int | None = None, dt: float | None = None) -> Run:
        """The same params on another grid."""
        given = {"step count": steps, "time step": dt}
        timing = {name: np.array(float(value)) for name, value in given.items() if value is not None}
        return replaced(self, values=self.values | timing, _fixed={})

    def tell(self, phase: str, fraction: float, iteration: int | None = None, value: float | None = None) -> bool:
        """Reports progress, and returns whether the callback has just asked to stop."""
        watch = self.watch
        if iteration is not None:
            watch.has_answer, watch.latest = True, (iteration, value)
        if self.callback is None or watch.asked == "callback":
            return False
        answer = self.callback(Progress(phase, fraction, *watch.latest))
        # Not any true value, since a callback that only writes to a file may return a count.
        if stops := answer is True or answer is np.True_:
            watch.asked = watch.asked or "callback"
        return stops

    def call(
        self, name: str, buffers: Mapping[str, Any] | None = None, sizes: Mapping[str, int] | None = None
    ) -> Values:
        """A generated function, on the host in float64."""
        self.watch.check()
        function = self.model.algorithms[self.algorithm].functions[name]
        return evaluate(function, {**self.values, **(buffers or {})}, sizes)

    def call_on_device(
        self, name: str, precision: str, buffers: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        function = self.model.algorithms[self.algorithm].functions[name]
        return function(self.device.ops(precision), {**self._params(precision), **buffers}, sizes)

    def launch(
        self, kernel: str, precision: str, paths: Paths, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> dict[str, Tensor]:
        self.watch.check()
        return self.device.launch(kernel, precision, paths, {**self.fixed_inputs(kernel, precision), **inputs}, sizes)

    def fixed_inputs(self, kernel: str, precision: str) -> dict[str, Tensor]:
        """What a kernel reads that follows from the params."""
        if (kernel, precision) not in self._fixed:
            fixed = self.call(f"{kernel} inputs")
            if "timetable" in self.model.algorithms[self.algorithm].functions:
                fixed |= self.call("timetable", sizes={"points": self.steps + 1})
            self._fixed[kernel, precision] = self._params(precision) | self.upload(fixed, precision)
        return self._fixed[kernel, precision]

    def upload(self, arrays: Mapping[str, Any], precision: str) -> dict[str, Tensor]:
        return {name: self.device.array(array, precision) for name, array in arrays.items()}

    def _params(self, precision: str) -> dict[str, Tensor]:
        if ("", precision) not in self._fixed:
            self._fixed["", precision] = self.upload(self.values, precision)
        return self._fixed["", precision]


def as_values(params: Mapping[str, Any] | None, device: Device) -> Values:
    if params is not None and not isinstance(params, Mapping):
        raise SpecError('params must map names to values, as in params={"r": 0.2}')
    values = {}
    for name, value in (params or {}).items():
        try:
            values[name] = np.array(device.to_numpy(value))
        except (TypeError, ValueError, OverflowError):
            raise SpecError(f"the value given for the param {name} is not a number or an array of numbers") from None
    return values

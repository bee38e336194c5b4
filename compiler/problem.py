"""A checked problem: what the checker makes of a spec, and what algorithms build on.

Every expression is an `Array` over the buffers declared here, with lets, consts and functions expanded.
A declared name's buffer has that name. The compiler's own buffers have a space in theirs, so none can clash.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ctlc.compiler.arrays import Array
from ctlc.compiler.graph import Axis, Buffer, Level, Node, integer
from ctlc.dsl.errors import Span
from ctlc.stdlib.runtime.spec import Spec

STEP = integer("step")  # counts steps from 0; at the horizon it equals their number
DT = Buffer("time step", (), Level.FIXED)  # continuous time has t = STEP * DT, and discrete time t = STEP
PARTICLE = Axis("particle", "particles")  # `avg` is the mean along this axis


@dataclass(frozen=True)
class Requirement:
    """A condition on the params, tested before every run: `holds` is 1 where it does and 0 where not.

    It may depend on `STEP`. It is then tested at every step, and at the horizon too if `at_horizon`.
    """

    holds: Node
    message: str
    span: Span
    at_horizon: bool = False
    figures: tuple[Node, ...] = ()  # in params; if there are any, they fill the message's fields, as in str.format


@dataclass(frozen=True)
class Param:
    """A FIXED buffer and where its value comes from: data, or an expression in earlier params.

    With `function`, the value is that function of numpy.linalg applied to the expression.
    The run is refused with `failure` where that function has no answer.
    """

    buffer: Buffer
    value: Array | np.ndarray
    span: Span
    settable: bool = False
    function: Literal["inv", "cholesky"] | None = None
    failure: str = ""


@dataclass(frozen=True)
class Draw:
    """A PATH buffer of independent standard normals or uniforms on (0, 1), drawn at the start or at each step."""

    buffer: Buffer
    law: Literal["normal", "uniform"]


@dataclass(frozen=True)
class Domain:
    """Where a value must lie. A box has `low` and `high` of the value's shape, and a ball a scalar `radius`."""

    kind: Literal["box", "simplex", "ball"]
    low: Array | None = None
    high: Array | None = None
    radius: Array | None = None


@dataclass(frozen=True)
class Motion:
    """The right side of a `dx` or `observe` line, which over one step is drift * DT + shock * sqrt(DT).

    `shock` is linear in the normal draws of the Brownian motions, and its slopes are the diffusion matrix.
    """

    drift: Array
    shock: Array


@dataclass(frozen=True)
class State:
    buffer: Buffer  # PATH
    initial: Array  # in params, learn values and `Problem.start_draws`
    next: Array  # the value after one step, already within its bounds
    span: Span  # of its `dx` or `next` line
    # As written, before any bounds. None for a `next` line, and for a `dx` line that reads jumps, a noise with a law,
    # or the differential of a state that has bounds or no motion.
    motion: Motion | None = None
    domain: Domain | None = None  # a box
    shock: Array | None = None  # of any `dx` line: the part of Brownian motions, as in a `Motion`, bounds aside


@dataclass(frozen=True)
class Jumps:
    """A compound Poisson process. The states' `next` hold the nodes of `increment`, its change over a step."""

    increment: Array
    clock: Buffer  # the uniform draws that decide the number of jumps; at 1 there are none
    draws: tuple[Draw, ...]  # those and the sizes', all among the step's draws
    span: Span


@dataclass(frozen=True)
class Stop:
    """All `stop when` lines, joined by `or`."""

    test: Node  # a bool, in params, time, states and what is trained
    lot: Node | None  # a uniform start draw, for crossings between grid points; None if no noise can cause one
    span: Span


@dataclass(frozen=True)
class Control:
    buffer: Buffer  # PATH
    domain: Domain | None  # in params, time and states
    policy: Array | None  # as written, not yet projected on the domain; it reads no control
    span: Span


@dataclass(frozen=True)
class Learned:
    buffer: Buffer  # SHARED
    initial: Array  # in params
    domain: Domain | None  # a box, in params
    span: Span


@dataclass(frozen=True)
class Weight:
    """One coordinate of a particle. The buffer is SHARED, of shape ("particles", *shape), read along `PARTICLE`."""

    buffer: Buffer
    span: Span

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.buffer.shape[1:])


@dataclass(frozen=True)
class Reference:
    """The reference law of some weights. Every weight has exactly one.

    `potential` is U = -log density for one particle, so it has the axis `PARTICLE`; it is None for a law with
    no density. `samples` holds a draw of each weight, in params and `draws`; it is None for gibbs(U), whose
    potential also lacks its normalising constant. `supports` holds each weight's box, if it has one.
    """

    weights: tuple[Weight, ...]
    potential: Node | None
    samples: tuple[Array, ...] | None
    draws: tuple[Draw, ...]
    supports: tuple[Domain | None, ...]
    span: Span


@dataclass(frozen=True)
class ActionReference:
    """The reference law of some controls, written or by default. Its fields are those of a `Reference`.

    Each control without a policy has one. The law is not cut to the control's domain: a written law, or the standard
    normal of an entry with an infinite bound, may reach outside it. A uniform default has the domain as its support,
    and reads whatever the domain reads. On the simplex, a density is that of all entries but the last.
    """

    controls: tuple[Buffer, ...]
    potential: Node | None  # in the controls' buffers and params
    samples: tuple[Array, ...] | None
    draws: tuple[Draw, ...]
    supports: tuple[Domain | None, ...]
    span: Span


@dataclass(frozen=True)
class Average:
    """A buffer that stands for the mean of `value`: over paths for E(...), over the law of actions for avg(...)."""

    buffer: Buffer  # SHARED over paths, PATH over actions
    value: Array  # it may read earlier averages; within a step, also controls and the step's draws
    span: Span


@dataclass(frozen=True)
class Distance:
    """A scalar SHARED buffer that stands for the distance between the law of a vector and a target law."""

    buffer: Buffer
    kind: Literal["energy_distance", "mmd"]
    value: Array  # a vector; it may read expectations
    target: Array  # one draw of the same shape, in params, time and `draws`
    draws: tuple[Draw, ...]
    bandwidth: Node | None
    span: Span


@dataclass(frozen=True)
class TimedCost:
    """A `cost at` line: `values[i]`, as written, is charged at the step `steps[i]`, from 0 to the horizon's."""

    steps: Array  # a vector of whole reals, in params
    values: Array
    span: Span


@dataclass(frozen=True)
class Constraint:
    """The mean of each entry of `value` must be at most 0: at the start of each step, or at the horizon."""

    value: Array  # it may read what a cost of the same time may
    when: Literal["running", "terminal"]
    span: Span


@dataclass(frozen=True)
class Basis:
    """All `basis` lines, joined. Each of `monomials` is where a `polynomial` starts, its variables and its degree."""

    features: Array  # a vector, in states and params
    monomials: tuple[tuple[int, Array, int], ...]
    span: Span


@dataclass(frozen=True)
class Observation:
    name: str  # Z, of `observe dZ = ...`
    motion: Motion  # in states, time and params; its noises move no state
    span: Span


@dataclass(frozen=True)
class Unknown:
    """A param that the learner does not know, with its Gaussian prior over the entries in row-major order."""

    buffer: Buffer
    mean: Array  # (size,), in other params
    covariance: Array  # (size, size); singular where the prior is certain
    span: Span


@dataclass(frozen=True)
class Solve:
    """A `solve` line. An option is a string, a list of strings, or an Array in params."""

    algorithm: str
    options: dict[str, Any]
    span: Span
    option_spans: dict[str, Span]


@dataclass
class Problem:
    name: str  # the file's name, as messages show it
    continuous: bool
    steps: Node | None  # a real in params; None for `horizon inf`
    dt: Node | None  # the value of `DT`: 1 in discrete time, None for `horizon inf` with no step
    horizon_span: Span
    discount: Node  # the factor for one step, in params and `DT`; the node ONE without discounting
    maximise: bool
    running: Node  # as written, so a rate in continuous time, and a reward if `maximise`
    terminal: Node
    discount_rate: Node | None = None  # of `discount rate`, which needs no time step
    cost_spans: list[Span] = field(default_factory=list)
    entropy: Node | None = None
    entropy_span: Span | None = None
    params: list[Param] = field(default_factory=list)  # each after those that it reads
    requirements: list[Requirement] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    learned: list[Learned] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)
    # Filled if there are no weights, and an `entropy` line, a `reference` line or avg over controls.
    action_references: list[ActionReference] = field(default_factory=list)
    action_averages: list[Average] = field(default_factory=list)
    expectations: list[Average] = field(default_factory=list)  # those that depend on controls come last
    distances: list[Distance] = field(default_factory=list)
    timed_costs: list[TimedCost] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    stop: Stop | None = None
    jumps: list[Jumps] = field(default_factory=list)
    basis: Basis | None = None
    observations: list[Observation] = field(default_factory=list)
    unknowns: list[Unknown] = field(default_factory=list)
    exploration: dict[Buffer, Array] = field(default_factory=dict)  # by control; it may read the step's draws
    # What an algorithm must not ignore, with the first place of each: "E(...)", "energy_distance", "mmd", "cost at",
    # "avg over controls", "constraint", "stop when", "jumps".
    features: dict[str, Span] = field(default_factory=dict)
    start_draws: list[Draw] = field(default_factory=list)
    step_draws: list[Draw] = field(default_factory=list)
    brownian_draws: list[Draw] = field(default_factory=list)  # those of the step that belong to Brownian motions
    reports: dict[str, Array] = field(default_factory=dict)
    report_spans: dict[str, Span] = field(default_factory=dict)
    solves: list[Solve] = field(default_factory=list)
    consts: list[str] = field(default_factory=list)
    labels: dict[Node, str] = field(default_factory=dict)  # the let that names a node
    origins: dict[Node, Span] = field(default_factory=dict)  # the innermost expression that made a node
    files: list[Path] = field(default_factory=list)  # every file read beside the spec itself: imports and data
    spec: Spec | None = None  # the text, with all that it read

    def open_choices(self) -> list[Control | Learned | Weight]:
        """What an algorithm has to choose."""
        return [*(control for control in self.controls if control.policy is None), *self.learned, *self.weights]

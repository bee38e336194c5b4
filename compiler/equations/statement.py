"""The problem as it was understood: its time, dynamics, choices and costs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.equations.plain import Plain
from ctlc.compiler.equations.vocabulary import Section, Vocabulary, call
from ctlc.compiler.graph import ONE, ZERO, Buffer, Node, buffers_read
from ctlc.compiler.operations import add, mul, total, where
from ctlc.compiler.problem import DT, Control, Domain, Draw, Learned, Motion, Problem

_MOST_FEATURES = 20


@dataclass(frozen=True)
class Link:
    """A buffer that other formulas read in place of `value`, or of its mean by `function`."""

    value: Array
    function: str | None = None

    def mean(self, array: Array) -> Array:
        return array.map(lambda node: node if self.function is None or node is ZERO else call(self.function, node))


@dataclass
class Policies:
    """The feasible action of each control that has a policy, and what the default policy adds to the problem."""

    actions: Mapping[Buffer, Array] = field(default_factory=dict)
    weights: list[Buffer] = field(default_factory=list)
    learned: list[Buffer] = field(default_factory=list)
    units: list[Buffer] = field(default_factory=list)


class Statement:
    """A problem whose states all diffuse freely is shown in differentials, and any other one step at a time."""

    def __init__(self, problem: Problem, policies: Policies) -> None:
        self.problem, self.policies = problem, policies
        self.names = Vocabulary(problem)
        self._jumps = {self.names.new(f"d{_owner(each.clock)}", each.increment.shape): each for each in problem.jumps}
        stand_ins = {
            node: graph.load(buffer, index)
            for buffer, each in self._jumps.items()
            for index, node in each.increment.cells.items()
            if node.args
        }
        self._named_noises = self._noises_by_name()
        self.plain = Plain(problem, stand_ins | self._named_noises)
        self.states = [state.buffer for state in problem.states]
        self.kind = "reward" if problem.maximise else "cost"
        free = problem.continuous and all(state.motion and not state.domain for state in problem.states)
        self.motions = {s.buffer: self._motion(s.motion) for s in problem.states if s.motion and free}
        self._observed = {each.name: self._motion(each.motion) for each in problem.observations}
        self.noises = self._noises_of(self.motions)
        self._brownian = list(dict.fromkeys([*self.noises, *self._noises_of(self._observed)]))
        self._name_buffers()
        self.links = {buffer: Link(self.plain(action)) for buffer, action in policies.actions.items()}
        self.links |= {each.buffer: Link(self.plain(each.value), "E") for each in problem.expectations}
        self.links |= {each.buffer: Link(self.plain(each.value), "avg") for each in problem.action_averages}
        self.moves = self._moves()
        self.costs = self._costs()
        self.starts = {s.buffer: self._new("{}(0)", s.buffer) for s in problem.states}
        self.temperature = self.names.new("τ") if problem.entropy else None
        self.discount = None if problem.discount is ONE else self.names.new("α")
        self.potential = self._potential()

    def sections(self) -> list[Section]:
        return [self._time(), self._start(), self._dynamics(), *self._choices(), self._means(), *self._aims()]

    def scalar(self, node: Node) -> Array:
        return self.plain(scalar(node))

    def _new(self, pattern: str, like: Buffer) -> Buffer:
        return self.names.new(pattern.format(self.names[like]), like.shape)

    def _basis(self, features: Array) -> Section:
        """Entry by entry, since features seldom follow one formula."""
        count = min(features.size, _MOST_FEATURES)
        listed = Array((count,), {(graph.whole(n),): features.at(n) for n in range(count)})
        note = f"The first {count} of {features.size} features." * (count < features.size)
        return Section("Basis", note, {self.names.new("ψ", (count,)): self.plain(listed)})

    def _motion(self, motion: Motion) -> Motion:
        return Motion(self.plain(motion.drift), self.plain(motion.shock))

    def _noises_by_name(self) -> dict[Node, Node]:
        """A stand-in for each entry of a noise that has a label, since how it is drawn would say nothing."""
        found = {}
        for owner in dict.fromkeys(_owner(draw.buffer) for draw in self.problem.step_draws):
            nodes = [node for node, label in self.problem.labels.items() if label == owner]
            for n, node in enumerate(nodes):
                shape = [axis.size for axis in node.axes]
                buffer = self.names.new(f"{owner}_{n}", shape) if nodes[1:] else self.names.new(owner, shape, True)
                found[node] = graph.load(buffer, map(graph.position, node.axes))
        return found

    def _noises_of(self, motions: Mapping) -> list[Buffer]:
        used = buffers_read(node for motion in motions.values() for node in motion.shock.nodes)
        return [draw.buffer for draw in self.problem.step_draws if draw.buffer in used]

    def _name_buffers(self) -> None:
        problem, names = self.problem, self.names
        for draw in (*problem.step_draws, *problem.start_draws, *(d for each in problem.distances for d in each.draws)):
            owner = _owner(draw.buffer)
            names.rename(draw.buffer, f"d{owner}" if draw.buffer in self._brownian else f"ξ_{owner}")
        for buffer in (*self.policies.weights, *self.policies.learned, *self.policies.units):
            names.rename(buffer, buffer.name.split()[-1])
        for n, mean in enumerate([*problem.expectations, *problem.action_averages], 1):
            names.rename(mean.buffer, f"M_{n}")
        for n, distance in enumerate(problem.distances, 1):
            names.rename(distance.buffer, f"D_{n}")

    def _moves(self) -> dict[Buffer, tuple[Buffer, Array]]:
        """For each state, the name and the value of its differential, or else of its next value."""
        if self.motions:
            return {state: (self._new("d{}", state), _differential(motion)) for state, motion in self.motions.items()}
        return {s.buffer: (self._new("{}(next)", s.buffer), self.plain(s.next)) for s in self.problem.states}

    def _costs(self) -> dict[str, tuple[Buffer, Array]]:
        problem = self.problem
        self._due = [self.names.new("due", line.steps.shape) for line in problem.timed_costs]
        dated = total(arrays.inner(read(due), c.values) for due, c in zip(self._due, problem.timed_costs, strict=True))
        nodes = {"running": ("f", problem.running), "terminal": ("g", problem.terminal), "dated": ("κ", dated)}
        return {
            key: (self.names.new(name), self.scalar(node)) for key, (name, node) in nodes.items() if node is not ZERO
        }

    def _potential(self) -> tuple[Buffer, Array] | None:
        laws = self.problem.references or self.problem.action_references
        if not self.problem.entropy or not laws or any(law.potential is None for law in laws):
            return None
        return self.names.new("U"), self.scalar(total(law.potential for law in laws if law.potential))

    def _draws(self, draws: list[Draw]) -> str:
        inner = [draw for each in self.problem.jumps for draw in each.draws]
        lots = buffers_read([stop.lot] if (stop := self.problem.stop) and stop.lot else [])
        named = {self.problem.labels[node] for node in self._named_noises}
        draws = [d for d in draws if d not in inner and d.buffer not in lots and _owner(d.buffer) not in named]
        groups = {
            "independent Brownian increments, with any correlation written out": self._brownian,
            "standard normal": [d.buffer for d in draws if d.law == "normal" and d.buffer not in self._brownian],
            "uniform on (0, 1)": [d.buffer for d in draws if d.law == "uniform"],
        }
        present = {what: [d.buffer for d in draws if d.buffer in group] for what, group in groups.items()}
        return "".join(f" {self.names.listed(group)}: {what}." for what, group in present.items() if group)

    def _time(self) -> Section:
        problem, formulas = self.problem, {}
        note = "Time is continuous, in Euler-Maruyama steps of `dt`" if problem.continuous else "Time is discrete"
        if problem.steps is None:
            note += ", and has no end."
        else:
            count = self.scalar(problem.steps)
            steps = count.node.data if count.node.op == "load" and not count.node.args else self.names.new("steps")
            formulas = {} if steps in buffers_read(count.nodes) else {steps: count}
            note += f". The number of steps is `{self.names[steps]}`."
        if problem.continuous and problem.dt:
            formulas[DT] = self.scalar(problem.dt)
        if self.discount:
            note += f" Each step discounts by `{self.names[self.discount]}`."
            formulas[self.discount] = self.scalar(problem.discount)
        return Section("Time", note, formulas)

    def _start(self) -> Section:
        formulas = {self.starts[state.buffer]: self.plain(state.initial) for state in self.problem.states}
        return Section("Start", self._draws(self.problem.start_draws).strip(), formulas)

    def _dynamics(self) -> Section:
        formulas = dict(self.moves.values())
        for name, motion in self._observed.items():
            formulas[self.names.new(f"d{name}", motion.drift.shape)] = _differential(motion)
        note = self._draws(self.problem.step_draws)
        if self._observed:
            note += f" Only {', '.join(f'`{name}`' for name in self._observed)} can be observed."
        for buffer, each in self._jumps.items():
            note += f" `{self.names[buffer]}`: the sum of a step's jumps, from line {each.span.line}."
        for node, shown in self._named_noises.items():
            note += f" `{self.names[shown.data]}`: a fresh draw, from line {self.problem.origins[node].line}."
        if stop := self.problem.stop:
            stops = self.names.new("stops")
            formulas[stops] = self.scalar(where(stop.test, 1, 0))
            note += f" A path ends where `{self.names[stops]}` is 1" + (", also between steps." if stop.lot else ".")
        return Section("Dynamics", note.strip(), formulas)

    def _choices(self) -> list[Section]:
        problem, names, policies = self.problem, self.names, self.policies
        bounds: dict[Buffer, Array] = {}
        groups = {
            "Controls": [each.buffer for each in problem.controls],
            "Learned values": [each.buffer for each in problem.learned],
            "Weights, over whose law avg integrates": [each.buffer for each in problem.weights],
            "Unknown to the learner": [each.buffer for each in problem.unknowns],
        }
        notes = [f"{what}: {names.listed(group)}." for what, group in groups.items() if group]
        chosen: list[Control | Learned] = [*problem.controls, *problem.learned]
        for each in chosen:
            if each.domain and each.domain.kind == "simplex":
                notes.append(f"`{names[each.buffer]}` lies in the simplex.")
            elif each.domain:
                bounds |= self._bounds(each.buffer, each.domain)
        actions = {buffer: self.links[buffer].value for buffer in policies.actions}
        note = ""
        if policies.weights:
            note = (
                f"The default policy learns {names.listed(policies.learned)} and a law of the weights "
                f"{names.listed(policies.weights)} at each time. Pilot paths give {names.listed(policies.units)}."
            )
        return [Section("Choices", " ".join(notes), bounds), Section("Policy", note, actions)]

    def _bounds(self, buffer: Buffer, domain: Domain) -> dict[Buffer, Array]:
        ends = {"least": domain.low, "most": domain.high, "radius": domain.radius}
        name = self.names[buffer]
        return {self.names.new(f"{name}({key})", end.shape): self.plain(end) for key, end in ends.items() if end}

    def _means(self) -> Section:
        formulas = {buffer: link.mean(link.value) for buffer, link in self.links.items() if link.function}
        notes = ["E is the mean over paths at one time."] * bool(self.problem.expectations)
        notes += ["avg is the mean over the law of actions."] * bool(self.problem.action_averages)
        for each in self.problem.distances:
            name = self.names[each.buffer]
            sides = {
                self.names.new(f"{name}({key})", a.shape): a for key, a in (("of", each.value), ("to", each.target))
            }
            formulas |= {buffer: self.plain(array) for buffer, array in sides.items()}
            what = "energy distance" if each.kind == "energy_distance" else "maximum mean discrepancy"
            notes.append(f"`{name}` is the {what} between the laws of {self.names.listed(sides)}.")
            notes.append(self._draws(list(each.draws)).strip())
        return Section("The law", " ".join(filter(None, notes)), formulas)

    def _aims(self) -> list[Section]:
        problem, names = self.problem, self.names
        formulas = dict(self.costs.values())
        times = {"running": "per unit of time" if problem.continuous else "at each step", "terminal": "at the end"}
        parts = [f"`{names[b]}` {times.get(key, 'at given times')}" for key, (b, _) in self.costs.items()]
        note = f"The {self.kind} is {' plus '.join(parts)}." if parts else ""
        if parts and problem.open_choices():
            note += f" Its mean is {'maximised' if problem.maximise else 'minimised'}."
        for due, line in zip(self._due, problem.timed_costs, strict=True):
            steps = self._new("{}(step)", due)
            formulas[steps] = self.plain(line.steps)
            note += f" An entry of `{names[due]}` is 1 at its step in `{names[steps]}`, and 0 at all others."
        if self.temperature and problem.entropy:
            formulas[self.temperature] = self.scalar(problem.entropy)
            whose = "weights" if problem.weights else "actions"
            note += f" The relative entropy of the {whose} costs `{names[self.temperature]}` a unit."
            if self.potential:
                formulas[self.potential[0]] = self.potential[1]
                note += f" Their reference law has the density exp(-`{names[self.potential[0]]}`), up to a factor."
        limits = {names.new(f"C_{n}", c.value.shape): c for n, c in enumerate(problem.constraints, 1)}
        when = {"running": "at each time", "terminal": "at the end"}
        rules = " ".join(f"The mean of `{names[b]}` is at most 0 {when[c.when]}." for b, c in limits.items())
        reports = {names.new(f"{name}(report)", a.shape): self.plain(a) for name, a in problem.reports.items()}
        return [
            Section(self.kind.capitalize(), note.strip(), formulas),
            Section("Constraints", rules, {buffer: self.plain(each.value) for buffer, each in limits.items()}),
            Section("Reports", "", reports),
            *([self._basis(problem.basis.features)] if problem.basis else []),
        ]


def _owner(draw: Buffer) -> str:
    return draw.name.split()[0]


def _differential(motion: Motion) -> Array:
    """The draws in the shock go by the names of the Brownian increments."""
    return arrays.elementwise(lambda b, shock: add(mul(b, graph.load(DT)), shock), motion.drift, motion.shock)

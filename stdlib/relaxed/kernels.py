"""The kernels of relaxed. Each does one time step of all paths, because a regression comes between any two."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, Shape, elementwise, flatten, inner, read, scalar
from ctlc.compiler.checker.usage import at_step
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import ZERO, Buffer, Node, integer
from ctlc.compiler.operations import add, apply, clip, mul, neg, real, sign, sub, total
from ctlc.compiler.problem import DT, STEP, Draw, Problem
from ctlc.compiler.program import Effect, Kernel, put
from ctlc.stdlib.finite.halving import can_halve
from ctlc.stdlib.finite.policies import split, state_vector
from ctlc.stdlib.relaxed.cloud import Cloud
from ctlc.stdlib.relaxed.hamiltonian import TEMPERATURE, Hamiltonian
from ctlc.stdlib.relaxed.notation import choose, local, scaled, shared
from ctlc.stdlib.relaxed.statistics import store
from ctlc.stdlib.relaxed.weights import PARTICLE

_PARTICLE_STREAMS, _SECOND_STREAMS = 1 << 29, 1 << 28
_CLOUD_DETAILS = ("centre", "scale", "mean", "deviation")


def _give(kernel: Kernel, results: Mapping[str, Array | Node]) -> None:
    found = {name: each if isinstance(each, Array) else scalar(each) for name, each in results.items()}
    given = {buffer.name: buffer for buffer in kernel.outputs}
    kernel.do(*(put(given.get(name) or kernel.output(name, array.shape), array) for name, array in found.items()))


class Arrival:
    """Where paths arrive at a time step, before the states' bounds hold them back."""

    def __init__(self, kernel: Kernel, problem: Problem, name: str = "arrival point") -> None:
        self._buffer = local(name, state_vector(problem).size)
        self._states = split(read(self._buffer), [state.buffer for state in problem.states])
        for state in problem.states:
            if (box := state.domain) and box.low and box.high:
                ends = (at_step(end, real(STEP)) for end in (box.low, box.high))
                self._states[state.buffer] = elementwise(clip, self._states[state.buffer], *ends)
        kernel.do(*(put(buffer, value) for buffer, value in self._states.items()))

    def slopes(self, node: Node) -> Array:
        """The gradient of a function of the states."""
        gradient = Gradient(node, self._states)
        return flatten(map(gradient.array, self._states))

    def pulled_back(self, slopes: Array) -> Array:
        along = local("state slopes", *slopes.shape)
        paired = inner(read(along), flatten(self._states.values()))
        return arrays.substitute(Gradient(paired, [self._buffer]).array(self._buffer), {along: slopes})


def start_kernel(problem: Problem) -> Kernel:
    kernel = Kernel("start", "Draws the initial states.")
    for stream, draw in enumerate(problem.start_draws):
        kernel.sample(draw, stream)
    _give(kernel, {"next state": flatten(state.initial for state in problem.states)})
    return kernel


def end_kernel(problem: Problem) -> Kernel:
    kernel = Kernel("end", "The terminal cost, its gradient and the reports.")
    arrival, cost = Arrival(kernel, problem), mul(-1 if problem.maximise else 1, problem.terminal)
    reports = {f"report {name}": report for name, report in problem.reports.items()}
    gradient = arrival.pulled_back(arrival.slopes(cost))
    _give(kernel, {"all states": state_vector(problem), "path cost": cost, "state gradient": gradient, **reports})
    return kernel


def step_kernel(model: Hamiltonian) -> Kernel:
    """Flags say what follows once the law is found: the adjoint, a drawn action, the next state, the details."""
    kernel, problem = (
        Kernel("step", "Finds each path's Gibbs law of actions, and takes a step under it."),
        model.problem,
    )
    arrival, cloud = Arrival(kernel, problem), Cloud(kernel, model)
    cloud.settle()
    _give(kernel, {"all states": state_vector(problem), "mean action": arrays.substitute(model.actions, model.means)})
    with kernel.when("detailed"):
        _details(kernel, model, cloud)
    with kernel.when("backward"):
        _adjoint(kernel, model, cloud, arrival)
    with kernel.when("drawing"):
        drawn = cloud.draw()
        _give(kernel, {"drawn action": cloud.at(model.actions, drawn)})
    with kernel.when("forward"):
        if problem.continuous:
            _averaged_move(kernel, model, cloud)
        else:
            _noise(kernel, problem, len(problem.start_draws))
            _drawn_move(kernel, model, cloud, drawn)
    return kernel


def _described(model: Hamiltonian) -> list[Node]:
    """Loads from the buffers that describe a path's law."""
    every = model.statistics.all
    prices = [each.beside("price") for each in every] if model.problem.continuous else []
    return [*(each.mean for each in every), *prices, *(read(model.hessian).nodes if model.steered else ())]


def detail_rows(model: Hamiltonian) -> dict[str, tuple[int, int, Shape]]:
    """The first row, the end and the shape of each part of the output "details". One output is cheaper than many."""
    shapes: dict[str, Shape] = {f"last {name}": (model.chart.size,) for name in _CLOUD_DETAILS}
    shapes |= {"last damping": (), "mean cost": ()}
    shapes |= {f"{place.data.name} found": place.data.shape for place in _described(model)}
    ends = list(itertools.accumulate((math.prod(map(int, shape)) for shape in shapes.values()), initial=0))
    return {name: (ends[n], ends[n + 1], shape) for n, (name, shape) in enumerate(shapes.items())}


def _level(model: Hamiltonian, cloud: Cloud) -> dict[str, Node]:
    return {"least hamiltonian": add(add(model.running, model.future), cloud.entropy())}


def _details(kernel: Kernel, model: Hamiltonian, cloud: Cloud) -> None:
    rows = detail_rows(model)
    output = kernel.output("details", ("detailed", max(end for _, end, _ in rows.values())))

    def placed(name: str, index: tuple[Node, ...], value: Node) -> Effect:
        start, _, shape = rows[name]
        return store(graph.load(output, (0, add(start, arrays.flat_index(index, shape)))), value)

    shown = {f"last {name}": read(getattr(cloud, name)) for name in (*_CLOUD_DETAILS, "damping")}
    shown["mean cost"] = scalar(model.running)
    kernel.do(
        (placed(name, *cell) for name, array in shown.items() for cell in array.cells.items()),
        (placed(f"{place.data.name} found", place.args, place) for place in _described(model)),
    )
    _give(kernel, _level(model, cloud))


def _adjoint(kernel: Kernel, model: Hamiltonian, cloud: Cloud, arrival: Arrival) -> None:
    """The gradient of the least Hamiltonian by the state. The law is optimal, so its own change adds nothing."""
    size, objective = model.value.size, model.total
    if model.problem.continuous and not model.steered and graph.dependents(model.shock.nodes, model.states):
        # Z is the Hessian times the diffusion, here along one direction of random signs.
        for stream, draw in enumerate(model.problem.step_draws, len(model.problem.start_draws)):
            kernel.sample(draw, stream)
        shock = arrays.substitute(model.shock, {buffer: read(buffer).map(sign) for buffer in model.draws})
        kernel.do(put(z := local("z along signs", size), model.value.curvature(model.landing, shock)))
        objective = add(objective, mul(model.problem.discount, inner(read(z), shock)))
    found = arrival.slopes(objective)
    if graph.dependents(cloud.energy.nodes, model.states):
        within = local("gradient within the cloud", size)
        # A particle of no weight may lie where the cost is undefined.
        weightless = cloud.share().map(lambda share: apply("eq", share, 0))
        energy = cloud.at(cloud.energy, choose(weightless, read(cloud.mean), cloud.position))
        slopes = arrival.slopes(inner(cloud.share(), energy))
        cloud.over(folds=put(within, slopes))
        found = elementwise(add, found, scaled(TEMPERATURE, read(within)))
    _give(kernel, {"state gradient": arrival.pulled_back(scaled(graph.load(DT), found)), **_level(model, cloud)})


def _mirrored(model: Hamiltonian, array: Array) -> Array:
    """An expression at the opposite draws, which are just as likely."""
    opposite = {
        draw.buffer: read(draw.buffer).map(neg if draw.law == "normal" else lambda u: sub(1, u))
        for draw in model.problem.step_draws
    }
    return arrays.substitute(array, opposite)


def _give_move(kernel: Kernel, cloud: Cloud, moves: list[Array], cost: Node, chance: Node = ZERO) -> None:
    """`moves` is the landing point, the next state and its mirror image, and `chance` the luck of a drawn action.

    Luck is what the noise added to the cost to go. Its mean is exactly zero, so estimates can do without it.
    """
    model = cloud.model
    luck = add(chance, mul(mul(0.5, model.worth), sub(model.value.at(moves[1]), model.value.at(moves[2]))))
    rates = flatten(map(scalar, (cost, cloud.entropy(), luck)))
    _give(kernel, {"step moves": arrays.stack(moves), "step rates": rates})


def _noise(kernel: Kernel, problem: Problem, first: int, particle: Node | None = None) -> dict[Buffer, Array]:
    """Draws a step's noises. With the flag "paired", each is a blend of those of the step's two halves."""
    found = {}
    for stream, draw in enumerate(problem.step_draws, first):
        own = replace(draw.buffer, name=f"{draw.buffer.name} of a particle") if particle else draw.buffer
        kernel.sample(Draw(own, draw.law), stream, particle)
        found[draw.buffer] = read(own)
        if can_halve(problem):
            second, blend = (replace(own, name=f"{own.name} {role}") for role in ("second", "blend"))
            shares = shared("noise shares", 2)
            kernel.do(put(blend, read(own)))
            with kernel.when("paired"):
                kernel.sample(Draw(second, draw.law), _SECOND_STREAMS + stream, particle)
                parts = scaled(shares.at(0), read(blend)), scaled(shares.at(1), read(second))
                kernel.do(put(blend, elementwise(add, *parts)))
            found[draw.buffer] = read(blend)
    return found


def _averaged_move(kernel: Kernel, model: Hamiltonian, cloud: Cloud) -> None:
    shock, noise = model.statistics.resolved(model.shock), _noise(kernel, model.problem, len(model.problem.start_draws))
    if model.summed_shocks:
        # Each particle brings a Brownian motion of its own, so their sum has the averaged covariance.
        summed = local("summed shock", model.value.size)
        kernel.do(put(summed, shock.map(lambda _: ZERO)))
        with kernel.loop(PARTICLE, integer("particles")):
            term = arrays.substitute(cloud.at(shock), _noise(kernel, model.problem, _PARTICLE_STREAMS, PARTICLE))
            term = cloud.weighted(scaled(apply("pow", cloud.share().node, -0.5), term))
            kernel.do(put(summed, elementwise(add, read(summed), term)))
        shock = read(summed)
    shock = scaled(apply("sqrt", graph.load(DT)), arrays.substitute(shock, noise))
    following = elementwise(lambda *terms: total(terms), model.landing, shock, model.jump)
    mirrored = elementwise(add, elementwise(sub, model.landing, shock), _mirrored(model, model.jump))
    _give_move(kernel, cloud, [model.landing, following, mirrored], model.running)


def _drawn_move(kernel: Kernel, model: Hamiltonian, cloud: Cloud, drawn: Array) -> None:
    following = cloud.at(flatten(state.next for state in model.problem.states), drawn)
    mirrored, cost = _mirrored(model, following), cloud.at(scalar(model.cost), drawn).node
    priced = [each for each in model.statistics.all if each.mean in (model.running, model.future)]
    chance = total(sub(cloud.at(scalar(each.value), drawn).node, each.mean) for each in priced)
    _give_move(kernel, cloud, [cloud.at(model.landing, drawn), following, mirrored], cost, chance)

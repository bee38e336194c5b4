"""What follows from a problem: its Hamiltonian, the gradients of that, and the sensitivity of one step."""

from __future__ import annotations

from collections.abc import Callable

from ctlc.compiler import arrays, graph, indexing
from ctlc.compiler.arrays import Array, elementwise, inner, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.equations.statement import Statement
from ctlc.compiler.equations.vocabulary import Claim, Section, call, is_particle, is_weight, whole
from ctlc.compiler.graph import ONE, ZERO, Axis, Buffer, Level, Node, Part, buffers_read, load, position
from ctlc.compiler.operations import add, apply, div, mul, neg, sub, total
from ctlc.compiler.problem import DT, PARTICLE
from ctlc.compiler.tangents import Tangent, unit_vector

_MASS = Buffer("particle mass", (PARTICLE.size,), Level.PATH)


class Derivation:
    def __init__(self, statement: Statement) -> None:
        self.statement, self.problem, self.names = statement, statement.problem, statement.names
        self.claims: list[Claim] = []
        self.sections: list[Section] = []
        problem, policies = self.problem, statement.policies
        self._weights = [each.buffer for each in problem.weights] + policies.weights
        self._learned = [each.buffer for each in problem.learned] + policies.learned
        self._controls = [each.buffer for each in problem.controls]
        self.relaxed = [control for law in problem.action_references for control in law.controls]
        self._slopes: dict[Buffer, dict[Buffer, Buffer]] = {}  # the names of each function's total derivatives
        self._responses: dict[tuple[Buffer, Buffer], Buffer] = {}
        if statement.costs and (problem.steps is not None or problem.open_choices()):
            self._optimality()
        if problem.steps is None and statement.states:
            self._sensitivity()

    def _optimality(self) -> None:
        statement = self.statement
        self._adjoints = {x: self.names.new(f"Y_{self.names[x]}", x.shape) for x in statement.states}
        function, value = self._hamiltonian()
        objective = self._gradients("Gradients of the Hamiltonian", function, value)
        titles = {"terminal": f"the terminal {statement.kind}", "dated": f"the {statement.kind} at given times"}
        others = {
            statement.costs[key][0]: self._gradients(f"Gradients of {title}", *statement.costs[key])
            for key, title in titles.items()
            if key in statement.costs
        }
        self._adjoint_equation(function)
        if self._weights:
            self._flow_of_weights({function: objective} | others)
        elif self.relaxed:
            self._flow_of_actions(function)

    def _hamiltonian(self) -> tuple[Buffer, Array]:
        statement, names = self.statement, self.names
        running = statement.costs["running"][1].node if "running" in statement.costs else ZERO
        adjoints = names.listed(self._adjoints.values())
        if statement.motions:
            drift = total(inner(read(self._adjoints[x]), motion.drift) for x, motion in statement.motions.items())
            spread, remark = self._diffusion()
            value = add(add(running, drift), spread)
            note = f"The running {statement.kind} plus the drift times the adjoint {adjoints}. {remark}"
        else:
            onward = total(inner(read(self._adjoints[x]), after) for x, (_, after) in statement.moves.items())
            factor = load(statement.discount) if statement.discount else ONE
            value = add(mul(running, load(DT)) if self.problem.continuous else running, mul(factor, onward))
            note = f"That of one step, where {adjoints} is the adjoint after it."
        if self.relaxed:
            note += " This is its value at one action; that of a law of actions is its mean, avg."
        function = names.new("H")
        self.sections.append(Section("Hamiltonian", note.strip(), {function: scalar(value)}))
        return function, scalar(value)

    def _diffusion(self) -> tuple[Node, str]:
        """The noise's term in the Hamiltonian, and a sentence on it."""
        statement, names = self.statement, self.names
        for x in statement.states:
            for noise in statement.noises:
                suffix = f"_{names[noise][1:]}" if statement.noises[1:] else ""
                columns = (read(noise).size,) if noise.shape else ()
                self._responses[x, noise] = names.new(f"Z_{names[x]}{suffix}", (*x.shape, *columns))
        shocks = {x: motion.shock for x, motion in statement.motions.items()}
        reads = {x: set(buffers_read(shock.nodes)) - set(statement.noises) for x, shock in shocks.items()}
        varying = [x for x in shocks if any(buffer.level > Level.FIXED for buffer in reads[x])]
        if not varying:
            return ZERO, "The noise is additive, so its term is a constant and is left out." * bool(statement.noises)
        if any(reads[x] & {*self.relaxed, *(a.buffer for a in self.problem.action_averages)} for x in varying):
            shock = arrays.flatten(shocks.values())
            curvature = names.new("Γ", shock.shape * 2)

            def squared(noise: Buffer, n: Node) -> Node:
                column = self._column(shock, noise, n)
                return mul(0.5, inner(column, arrays.matmul(read(curvature), column)))

            note = f"A law of actions averages the squared diffusion, which meets `{names[curvature]}`, the Hessian of"
            return self._over_noises(squared), f"{note} the value function by all states."

        def paired(noise: Buffer, n: Node) -> Node:
            return total(inner(self._response(x, noise, n), self._column(shocks[x], noise, n)) for x in varying)

        used = names.listed(z for (x, _), z in self._responses.items() if x in varying)
        return self._over_noises(paired), f"The diffusion meets {used}, the adjoint's response to the noise."

    def _column(self, shock: Array, noise: Buffer, n: Node) -> Array:
        """The diffusion's coefficients of one entry of one noise."""
        silent = {each: arrays.broadcast(scalar(0), each.shape) for each in self.statement.noises}
        return self._put(shock, silent | {noise: arrays.reshape(unit_vector(read(noise).size, n), noise.shape)})

    def _put(self, array: Array, values: dict[Buffer, Array]) -> Array:
        return array.map(arrays.substitution(array.nodes, values).__getitem__)

    def _response(self, state: Buffer, noise: Buffer, n: Node) -> Array:
        buffer = self._responses[state, noise]
        return arrays.build(state.shape, lambda *index: load(buffer, (*index, n) if noise.shape else index))

    def _over_noises(self, term: Callable[[Buffer, Node], Node]) -> Node:
        terms = []
        for noise in self.statement.noises:
            axis = Axis("noise", read(noise).size)
            if arrays.is_short(axis.size):
                terms += [term(noise, graph.whole(n)) for n in range(int(axis.size))]
            else:
                terms.append(indexing.reduce("sum", term(noise, position(axis)), axis))
        return total(terms)

    def _gradients(self, title: str, function: Buffer, value: Array) -> Node:
        """Adds a section, and returns the function plus each policy and mean that it reads, times its price."""
        statement, names = self.statement, self.names
        name, links, states = names[function], {}, statement.states
        pending = buffers_read(value.nodes)
        while pending:
            if (buffer := pending.pop()) in statement.links and buffer not in links:
                links[buffer] = statement.links[buffer]
                pending += buffers_read(links[buffer].value.nodes)
        links = {buffer: links[buffer] for buffer in reversed(statement.links) if buffer in links}
        read_ = buffers_read([value.node, *(node for link in links.values() for node in link.value.nodes)])
        others = [*self._controls, *links, *(each.buffer for each in self.problem.distances), *self._learned]
        variables = list(dict.fromkeys([*states, *(each for each in others if each in read_)]))
        slopes = {each: names.new(f"∂{name}/∂{names[each]}", each.shape) for each in variables}
        chained = total(inner(read(slopes[buffer]), link.value) for buffer, link in links.items())
        direct, indirect = Gradient(value.node, variables), Gradient(chained, variables)
        formulas, through = {x: direct.array(x) for x in states}, {}
        for each in variables[len(states) :]:
            slope = elementwise(add, direct.array(each), indirect.array(each))
            formulas[each] = links[each].mean(slope) if each in links else slope
        self.claims += [Claim(slopes[v], (function,), (v,), tuple(links) * (v in states)) for v in variables]
        self._slopes[function] = dict(slopes)
        for x in states:
            if any(node is not ZERO for node in indirect.array(x).nodes):
                full = self._slopes[function][x] = names.new(f"∇_{names[x]} {name}", x.shape)
                through[full] = elementwise(add, read(slopes[x]), indirect.array(x))
                self.claims.append(Claim(full, (function,), (x,)))
        note = ""
        if through:
            partial = names.listed(slopes[x] for x in states if self._slopes[function][x] in through)
            note = f"{names.listed(links)} {'are' if len(links) > 1 else 'is'} held fixed in {partial}, but not in "
            note += f"{names.listed(through)}."
        if any(each.buffer in variables for each in self.problem.distances):
            note += " The adjoint also gets the gradient of each distance by the path, times the derivative by it."
        self.sections.append(Section(title, note.strip(), {slopes[v]: a for v, a in formulas.items()} | through))
        return add(value.node, chained)

    def _adjoint_equation(self, function: Buffer) -> None:
        statement, names, formulas = self.statement, self.names, {}
        for x, adjoint in self._adjoints.items():
            slope = read(self._slopes[function][x]).map(lambda node: call("avg", node) if self.relaxed else node)
            if statement.motions:
                formulas[names.new(f"d{names[adjoint]}", x.shape)] = self._backward_motion(x, slope)
            else:
                formulas[names.new(f"{names[adjoint]}(before)", x.shape)] = slope
        for key, pattern in ("terminal", "{}(end)"), ("dated", "{}(jump)"):
            for x, adjoint in self._adjoints.items() if key in statement.costs else ():
                slope = read(self._slopes[statement.costs[key][0]][x])
                formulas[names.new(pattern.format(names[adjoint]), x.shape)] = slope
        note = "It runs backwards in time"
        note += "." if "terminal" in statement.costs or self.problem.steps is None else ", from 0 at the end."
        if self.problem.stop:
            note += " It holds until a path stops, and leaves out the change in the time at which it does."
        if self.problem.constraints:
            note += " Each constraint also adds its gradient, times its multiplier."
        if self.relaxed:
            note += " The adjoint is a conditional expectation, so that no action sees the future."
        elif statement.noises:
            note += " A sweep along one path takes each `Z` as the adjoint times the noise's increment over `dt`."
        self.sections.append(Section("Adjoint equation", note, formulas))

    def _backward_motion(self, state: Buffer, slope: Array) -> Array:
        problem, rate = self.problem, ZERO
        if self.statement.discount:
            rate = problem.discount_rate or neg(div(apply("log", load(self.statement.discount)), load(DT)))

        def element(*index: Node) -> Node:
            def shock(noise: Buffer, n: Node) -> Node:
                return mul(self._response(state, noise, n).at(*index), arrays.flatten([read(noise)]).at(n))

            drift = sub(mul(rate, load(self._adjoints[state], index)), slope.at(*index))
            return add(mul(drift, load(DT)), self._over_noises(shock))

        return arrays.build(state.shape, element)

    def _flow_of_weights(self, objectives: dict[Buffer, Node]) -> None:
        names, formulas, forces = self.names, {}, {}
        for function, objective in objectives.items():
            if not set(self._weights) & set(buffers_read([objective])):
                continue
            flat = names.new(f"δ{names[function]}/δm")
            formulas[flat] = scalar(_flat_derivative(objective))
            self.claims.append(Claim(flat, (function,), ()))
            gradient = Gradient(objective, self._weights)
            for weight in self._weights:
                slope = names.new(f"∇_{names[weight]} {names[flat]}", weight.shape[1:])
                formulas[slope] = _of_one_particle(gradient, weight)
                self.claims.append(Claim(slope, (function,), (weight,)))
                if function is next(iter(objectives)):
                    forces[weight] = read(slope).map(lambda node: call("E", node))
        note = "The derivative by the law `m` of the weights, at one particle, and its gradient by that particle."
        self.sections.append(Section("Flat derivative", note * bool(formulas), formulas))
        remark = "The particles of each time move in the time `s` of training. E is the mean over paths."
        if len(formulas) > 1 + len(self._weights) or (formulas and not forces):
            remark += " At their own times, the other flat derivatives add to that of the Hamiltonian."
        self._particle_update(forces, f"{remark} The default scheme also preconditions this flow.")

    def _flow_of_actions(self, function: Buffer) -> None:
        statement, names, slopes = self.statement, self.names, self._slopes[function]
        forces = {u: read(slopes[u]) for u in self.relaxed if u in slopes}
        note = f"The derivative by the law `m` of actions. Its gradient is {names.listed(slopes[u] for u in forces)}."
        if statement.motions:
            flat = names.new(f"δ{names[function]}/δm")
            self.claims.append(Claim(flat, (function,), ()))
            prices = total(
                inner(read(slopes[b]), link.value)
                for b, link in statement.links.items()
                if b in slopes and link.function
            )
            self.sections.append(Section("Flat derivative", note, {flat: scalar(add(load(function), prices))}))
        else:
            note = f"At an action it is the step's {statement.kind} plus the expected value of the next state. " + note
            self.sections.append(Section("Flat derivative", note))
        remark = "Each path has its own cloud of actions, which moves in the time `s` of training."
        self._particle_update(forces, remark + " It settles in the Gibbs law." * bool(statement.temperature))

    def _particle_update(self, forces: dict[Buffer, Array], note: str) -> None:
        statement, names, formulas = self.statement, self.names, {}
        step = load(names.new("ds"))
        for variable, force in forces.items():
            name = names[variable]
            drift = force if self.problem.maximise else force.map(neg)
            heated = statement.temperature and variable not in statement.policies.weights
            if heated and statement.temperature and statement.potential:
                potential, value = statement.potential
                pull = names.new(f"∂{names[potential]}/∂{name}", force.shape)
                formulas[pull] = _of_one_particle(Gradient(value.node, [variable]), variable)
                self.claims.append(Claim(pull, (potential,), (variable,)))
                drift = elementwise(sub, drift, elementwise(mul, read(statement.temperature), read(pull)))
            move = elementwise(mul, drift, scalar(step))
            if heated and statement.temperature:
                size = scalar(apply("sqrt", mul(2, load(statement.temperature))))
                move = elementwise(add, move, elementwise(mul, size, read(names.new(f"dB_{name}", force.shape))))
            formulas[names.new(f"d{name}", force.shape)] = move
        if statement.temperature:
            note += " Each `B` is a Brownian motion of its own."
        self.sections.append(Section("Particle update", note * bool(formulas), formulas))

    def _sensitivity(self) -> None:
        statement = self.statement
        states, moves = statement.states, [array for _, array in statement.moves.values()]
        if statement.motions:
            moves = [elementwise(add, read(x), move) for x, move in zip(states, moves, strict=True)]
        size = sum(read(x).size for x in states)
        following, axis = arrays.flatten(moves), Axis("column", size)
        actions = {buffer: link.value for buffer, link in statement.links.items() if not link.function}

        def column(n: Node) -> Array:
            unit, start, directions = unit_vector(size, n), 0, {}
            for x in states:
                directions[x] = arrays.build(
                    x.shape, lambda *index, x=x, start=start: unit.at(add(arrays.flat_index(index, x.shape), start))
                )
                start += directions[x].size
            steered = {buffer: Tangent(directions).array(action) for buffer, action in actions.items()}
            return Tangent(directions | steered).array(following)

        def element(i: Node, j: Node) -> Node:
            if j.op == "const":
                return column(j).at(i)
            return indexing.gather(column(position(axis)).at(i), {axis: j})

        matrix = self.names.new("𝒜", (size, size))
        means = tuple(buffer for buffer in statement.links if buffer not in actions)
        functions = tuple(name for name, _ in statement.moves.values())
        self.claims.append(Claim(matrix, functions, tuple(states), means, True, bool(statement.motions)))
        note = (
            "The Jacobian of one step: a row for each entry of the next state and a column for each of this one, in "
            f"the order {self.names.listed(states)}. Entries that are 0 may be left out."
        )
        if free := [control for control in self._controls if control not in actions]:
            note += f" It is taken with {self.names.listed(free)} held fixed."
        self.sections.append(Section("Sensitivity matrix", note, {matrix: arrays.build((size, size), element)}))


def _flat_derivative(objective: Node) -> Node:
    """The derivative by the mass of one particle, where every mass is 1."""
    forms: dict[Node, Node] = {}
    for node in graph.walk([objective]):
        args = [forms[arg] for arg in node.args]
        if node.op == "sum" and is_particle(node.data):
            args[0] = mul(load(_MASS, [position(node.data)]), args[0])
        forms[node] = indexing.rebuild(node, args)
    slope = _of_one_particle(Gradient(forms[objective], [_MASS]), _MASS).node
    return indexing.rewrite([slope], lambda old, _: ONE if old.op == "load" and old.data == _MASS else None)[slope]


def _of_one_particle(gradient: Gradient, buffer: Buffer) -> Array:
    """A gradient in which the particles' axis stays free, as it is in the weights themselves."""
    if not is_weight(buffer):
        return gradient.array(buffer)
    parts = [
        Part(p.indices[1:], p.value, tuple(a for a in p.over if not is_particle(a))) for p in gradient.parts(buffer)
    ]
    return arrays.assemble(whole(buffer).shape, parts)

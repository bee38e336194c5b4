# Coupled double wells, to be held on the barrier between them.
const d = 10
state x[d] = cos(range(d))
control u[d]
noise W[d]
weights w[d], b, c[d]
policy u = avg(c * tanh(w @ x / sqrt(d) + b))
horizon 1 steps 25
dx = (x - x^3 + 0.5 * (sum(x) / d - x) + u) dt + 0.4 dW
cost running = x @ x + u @ u
solve langevin(particles = 32, knots = 25)

# The coupled wells, with the policy left to ctlc.
const d = 10
state x[d] = cos(range(d))
control u[d]
noise W[d]
horizon 1 steps 25
dx = (x - x^3 + 0.5 * (sum(x) / d - x) + u) dt + 0.4 dW
cost running = x @ x + u @ u

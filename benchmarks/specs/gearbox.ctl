# Twenty coupled states, each with an action whose law has two modes.
const d = 20
param A = [[0.1 * cos(i * (j + 1)) for j in range(d)] for i in range(d)]
state x[d] = 0.5
control a[d]
noise W[d]
entropy 0.25
horizon 1 steps 20
dx = (A @ x + a) dt + 0.5 dW
cost running = x @ x + sum((a^2 - 1)^2)
cost terminal = x @ x
solve relaxed

# A recurrent network driven by noise.
const d = 24
param F = [[0.2 * cos(i * j + i) for j in range(d)] for i in range(d)]
state x[d] = 0
noise N[d] ~ normal(0, 1)
horizon inf
discount factor 0.9
next x = F @ tanh(x) + 0.5 * N + 0.2
cost running = x @ x
basis concat(x, x^2)
solve grad_lstd(paths = 1024, length = 1000, burn_in = 100)

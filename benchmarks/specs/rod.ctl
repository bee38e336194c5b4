# Heat in a rod, with a thermometer at every fourth point.
const d = 24
state x[d] ~ normal(0, 1)
noise W[d]
noise V[d // 4]
horizon 2 steps 200
dx = 5 * (concat([0], x[:-1]) - 2 * x + concat(x[1:], [0])) dt + 0.5 dW
observe dZ = x[::4] dt + 0.3 dV
solve filter

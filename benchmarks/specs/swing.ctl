state q ~ normal(1, 0.5)
state p ~ normal(0, 0.5)
noise W
noise V
horizon 4 steps 200
dq = p dt
dp = (-2 * sin(q) - 0.2 * p) dt + 0.4 dW
observe dZ = sin(q) dt + 0.2 dV
solve filter

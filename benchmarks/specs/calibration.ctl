param days = [700 * (i // 13 + 1)^2 // 64 for i in range(104)]
param strike = [0.7 + 0.05 * (i % 13) for i in range(104)]
state x = 0
noise W
weights w, b, c
horizon 2 steps 700
let vol = 0.4 * softplus(avg(c * tanh(w * (x / sqrt(t + 0.02)) + b)))
dx = -vol^2 / 2 dt + vol dW
cost at days / 350 = (100 * (E(max(exp(x) - strike, 0)) - 0.1))^2
solve langevin

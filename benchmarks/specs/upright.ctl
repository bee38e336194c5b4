# The gallery's pendulum, whose optimum is 1.08996 by dynamic programming on a grid.
state q = 1
state p = 0
control u
noise W[2]
horizon 2 steps 50
dq = p dt + 0.05 dW[0]
dp = (sin(q) - 0.1 * p + u) dt + 0.3 dW[1]
cost running = 2 * (1 - cos(q)) + 0.1 * p^2 + 0.1 * u^2
cost terminal = q^2 + p^2

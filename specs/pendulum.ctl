# Hold a pendulum upright against gusts, starting a radian off.
param damping = 0.1

state q = 1  # the angle from upright
state p = 0  # its rate
control u
noise W[2]
horizon 2 steps 50

dq = p dt + 0.05 dW[0]
dp = (sin(q) - damping * p + u) dt + 0.3 dW[1]

cost running  = 2 * (1 - cos(q)) + 0.1 * p^2 + 0.1 * u^2
cost terminal = q^2 + p^2

solve langevin

# Track a damped oscillator from noisy readings of its position alone.
param stiffness = 2
param sensor = 0.1

state q ~ normal(0, 1)
state p ~ normal(0, 1)
noise W
noise V
horizon 10 steps 500

dq = p dt
dp = (-stiffness * q - 0.3 * p) dt + 0.5 dW
observe dZ = q dt + sensor dV

report energy = (stiffness * q^2 + p^2) / 2

solve filter

# A knock-out call on a price that can gap, with its delta and its sensitivities to the barrier and to gaps.
param spot = 100
param barrier = 85
param gaps = 0.5
param vol = 0.2

state x = log(spot)
noise W
noise P ~ jumps(gaps, normal(-0.1, 0.15))
horizon 1 steps 50

let mean_gap = exp(-0.1 + 0.15^2 / 2) - 1
dx = (-vol^2 / 2 - gaps * mean_gap) dt + vol dW + dP

let out = x <= log(barrier)
stop when out
reward terminal = 0 if out else max(exp(x) - 100, 0)
report knocked_out = out

solve simulate(sensitivities = ["spot", "barrier", "gaps"])

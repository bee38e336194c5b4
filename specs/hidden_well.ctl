# Which well is the particle in? The posterior has two modes, so the gain depends on the state.
state x ~ normal(0, 1)
noise W
noise V
horizon 5 steps 500

dx = (x - x^3) dt + 0.7 dW
observe dZ = x dt + 0.5 dV

report in_right_well = 1 if x > 0 else 0

solve filter

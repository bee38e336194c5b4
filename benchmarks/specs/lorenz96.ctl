# Lorenz's model of the weather round a circle of latitude.
const d = 20
state x[d] ~ normal(2, 3)
horizon inf step 0.005
dx = [(x[(i + 1) % d] - x[(i - 2) % d]) * x[(i - 1) % d] - x[i] + 8 for i in range(d)] dt
solve lyapunov(paths = 256, length = 4000, burn_in = 1000)

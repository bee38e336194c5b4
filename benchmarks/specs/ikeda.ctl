# Light in a ring cavity.
state x ~ uniform(0, 0.1)
state y ~ uniform(0, 0.1)
horizon inf
let phase = 0.4 - 6 / (1 + x^2 + y^2)
next x = 1 + 0.9 * (x * cos(phase) - y * sin(phase))
next y = 0.9 * (x * sin(phase) + y * cos(phase))
solve lyapunov(paths = 1024, length = 8000, burn_in = 0)

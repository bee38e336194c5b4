# The oscillator without noise, which a nonlinear programme can solve too.
state q = 2
state p = 0
control u
horizon 4 steps 80
dq = p dt
dp = ((1 - q^2) * p - q + u) dt
cost running = q^2 + p^2 + u^2

# The Lyapunov spectrum of the Lorenz attractor. With no step given, it is that of the equation itself.
param sigma = 10
param rho = 28
param beta = 8 / 3

state x = 1
state y = 1
state z = 20
horizon inf

dx = sigma * (y - x) dt
dy = (x * (rho - z) - y) dt
dz = (x * y - beta * z) dt

solve lyapunov

# Swing a pole up from hanging by pushing its cart, and balance it.
param cart = 1     # mass
param pole = 0.1   # mass, at the tip
param length = 0.5
param g = 9.81

state x = 0
state v = 0
state angle = pi  # from upright
state spin = 0
control force in [-20, 20]
noise W
horizon 2.5 steps 100

let push = (force + pole * sin(angle) * (length * spin^2 - g * cos(angle))) / (cart + pole * sin(angle)^2)
dx = v dt
dv = push dt + 0.1 dW
dangle = spin dt
dspin = (g * sin(angle) - push * cos(angle)) / length dt

cost running = 2 * (1 - cos(angle)) + 0.1 * x^2 + 0.01 * spin^2 + 0.01 * force^2
cost terminal = 20 * (1 - cos(angle)) + x^2 + v^2 + spin^2
report height = cos(angle)

solve langevin

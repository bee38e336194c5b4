# A crowd steers its centre to the origin and keeps together. Each member is also drawn towards the others.
param pull = 0.5

state x ~ normal(2, 1)
control u
noise W
horizon 1 steps 40

dx = (pull * (E(x) - x) + u) dt + 0.5 dW

cost running = u^2 + 2 * (x - E(x))^2
cost terminal = 5 * E(x)^2
report centre = x

solve langevin

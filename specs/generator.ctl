# A neural SDE that carries a point to a skewed law.
state x = 0
weights w, b, c
noise W
horizon 1 steps 20

dx = avg(c * tanh(w * x + b)) dt + 0.5 dW

cost terminal = energy_distance(x, lognormal(0, 0.5))
report mean = x  # the target's is 1.133

solve langevin

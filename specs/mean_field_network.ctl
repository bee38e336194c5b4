# A policy that is a law of neurons at each time, held near a normal law by relative entropy.
state x = 1
control u
weights w, b, c
policy u = avg(c * tanh(w * x + b))
reference w, b, c ~ normal(0, 2)
entropy 0.01
noise W
horizon 1 steps 20

dx = u dt + 0.5 dW

cost running = x^2 + u^2
cost terminal = x^2

solve langevin

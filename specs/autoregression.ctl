# The discounted cost of a linear chain. The exact theta is 1 / (1 - alpha * a^2).
param a = 0.7
param alpha = 0.99

state x = 0
noise N ~ normal(0, 1)
horizon inf
discount factor alpha

next x = a * x + N
cost running = x^2

basis [x^2]

solve grad_lstd
solve lstd(trace = 1)

# Two actuators push one state, and the prior expects the second to do nothing.
# A greedy learner never tries it; compare `--solve greedy` with the default.
param B = [1, 1]
unknown B ~ normal([1, 0], 1)

state x = 0
control a[2]
noise W
horizon 1 steps 50

dx = B @ a dt + dW

cost running  = a @ a
cost terminal = x^2

solve pege(episodes = 1024)

# The law of the action has two modes near x = 0.
state x = 0.5
control a
noise W
entropy 0.25
horizon 1 steps 50
dx = a dt + 0.5 dW
cost running = x^2 + (a^2 - 1)^2
cost terminal = x^2
solve relaxed

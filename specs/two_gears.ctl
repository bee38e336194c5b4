# A vehicle that runs well in only two gears, forward and reverse, is to stay near the origin.
# Far away the best law of the speed has one mode. Near the origin it has two, and their shares do the steering.
param tau = 0.2
param gear = 1.5

state x = 0.8
control speed
noise W
entropy tau
horizon 2 steps 50

dx = speed dt + 0.4 dW

cost running  = x^2 + 0.5 * (speed^2 - gear^2)^2
cost terminal = x^2
report distance = abs(x)

solve relaxed

# Mean-variance investment with exploration: the amount held in a stock is a law, whose spread adds to the risk.
# The action moves the diffusion. The problem is linear-quadratic, so riccati gives the exact answer to compare with.
param excess = 0.06
param volatility = 0.2
param target = 1.5

state wealth = 1
control held
noise W
reference held ~ normal(0, 2)
entropy 0.01
horizon 2 steps 50

dwealth = held * (excess dt + volatility dW)

cost terminal = (wealth - target)^2
report final = wealth

solve relaxed
solve riccati

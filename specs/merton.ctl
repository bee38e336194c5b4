# Merton's investor splits wealth between a stock and cash. The best share is (mu - r) / (gamma sigma^2) at all times.
param mu = 0.07
param r = 0.02
param sigma = 0.2
param gamma = 3  # risk aversion

state wealth = 1
control share
noise W
horizon 1 steps 50

dwealth = wealth * (r + share * (mu - r)) dt + wealth * share * sigma dW

reward terminal = wealth^(1 - gamma) / (1 - gamma)
report mean_wealth = wealth

solve langevin

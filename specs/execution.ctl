# Sell a block within a day. Trading fast moves the price, holding is risky, and a signal forecasts the drift.
param impact = 2e-7   # price per share, for each share a day
param risk = 1e-6     # per share squared and day
param reversion = 5

state shares = 1e6
state signal = 0
control speed
noise W
horizon 1 steps 78

dshares = -speed dt
dsignal = -reversion * signal dt + 2 dW

cost running = impact * speed^2 + risk * shares^2 - signal * shares
cost terminal = 100 * impact * shares^2
report unsold = shares

solve langevin

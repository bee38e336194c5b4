# Hedge a short call under transaction costs, minimising the mean of the worst 10% of losses.
# By Rockafellar and Uryasev, that is the least over `threshold` of the cost below.
param vol = 0.2
param fee = 0.002  # of the value traded
param tail = 0.1

learn threshold = 0  # it ends as the value at risk
state S = 100
state held = 0
state pnl = 0
control holding in [0, 1]
noise Z ~ normal(0, 1)
horizon 20

let moved = S * exp(vol * sqrt(1 / 250) * Z - vol^2 / 500)
next S = moved
next held = holding
next pnl = pnl + holding * (moved - S) - fee * S * abs(holding - held)

let loss = max(S - 100, 0) - pnl
cost terminal = threshold + max(loss - threshold, 0) / tail
report mean_loss = loss

solve langevin

# Fit a neural local volatility to six calls. Prices and strikes are over the forward.
param maturity = [0.25, 0.25, 0.25, 1, 1, 1]
param strike = [0.9, 1, 1.1, 0.9, 1, 1.1]
param price = [0.1112, 0.0399, 0.0060, 0.1420, 0.0797, 0.0365]

state x = 0  # the log of the stock over its forward
weights w, b, c
noise W
horizon 1 steps 40

let vol = 0.3 * softplus(avg(c * tanh(5 * w * x + b)))
dx = -vol^2 / 2 dt + vol dW

cost at maturity = (100 * (E(max(exp(x) - strike, 0)) - price))^2

solve langevin

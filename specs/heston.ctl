# Price a call and a put under Heston's stochastic volatility.
param strike = 100
param r = 0.03
param rho = -0.7

state S = 100
state v = 0.04
noise W[2] correlation rho
horizon 1 steps 250

let vol = sqrt(max(v, 0))
dS = r * S dt + vol * S dW[0]
dv = 2 * (0.04 - v) dt + 0.3 * vol dW[1]

report call = exp(-r) * max(S - strike, 0)
report put = exp(-r) * max(strike - S, 0)

solve simulate

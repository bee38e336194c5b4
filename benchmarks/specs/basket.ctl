# An Asian call on a basket whose assets share one factor.
const d = 10
param vol = 0.2 + 0.1 * cos(range(d))
state S[d] = 100
state average = 0
noise W[d]
noise M
horizon 1 steps 50
dS = 0.02 * S dt + 0.8 * vol * S dW + 0.6 * vol * S dM
daverage = sum(S) / d dt
report call = max(average - 100, 0)
solve simulate

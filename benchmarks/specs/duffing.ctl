# Hold a mass on a softening spring at rest.
state q = 1
state p = 0
control u
noise W
horizon inf step 0.05
discount rate 0.5
dq = p dt
dp = (u - 2 * tanh(q) - 0.2 * p) dt + 0.5 dW
cost running = q^2 + 0.5 * p^2 + 0.5 * u^2
basis polynomial([q, p], 4)
solve policy_iteration(paths = 32768, length = 80)

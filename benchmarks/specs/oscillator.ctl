# Bring van der Pol's oscillator to rest.
state q = 2
state p = 0
control u
noise W
horizon 4 steps 80
dq = p dt
dp = ((1 - q^2) * p - q + u) dt + 0.4 dW
cost running = q^2 + p^2 + u^2

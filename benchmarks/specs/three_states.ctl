param A = [[1, 0.5, 0], [0, 1, 0.5], [0.2, 0, 1]]
param B = eye(3)
unknown A ~ normal(0, 1)
unknown B ~ normal(0, 1)
state x[3] = 0
control a[3]
noise W[3]
horizon 1.5 steps 75
dx = (A @ x + B @ a) dt + 0.5 dW
cost running = 0.1 * x @ x + a @ a
solve pege(episodes = 4096, replicas = 32)

param A = [[-0.4, 0.3], [0.6, 0.2]]
param B = [[1, 0], [0.3, 0.7]]
unknown A ~ normal(0, 1)
unknown B ~ normal(eye(2), 1)
state x[2] = [1, -0.5]
control a[2]
noise W[2]
horizon 2 steps 50
dx = (A @ x + B @ a) dt + 0.4 dW
cost running = x @ x + 0.5 * a @ a
solve thompson(episodes = 4096, replicas = 32)

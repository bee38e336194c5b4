param A = [[-0.3, 1, 0, 0], [-1, -0.2, 0.4, 0], [0, 0, -0.1, 1], [0.5, 0, -2, -0.3]]
param B = [[0, 0], [1, 0.2], [0, 0], [0, 0.8]]
unknown A ~ normal(0, 2)
unknown B ~ normal(0, 2)
state x[4] = [1, 0, -1, 0]
control a[2]
noise W[4]
horizon 4 steps 100
dx = (A @ x + B @ a) dt + 0.3 dW
cost running = x @ x + 0.5 * a @ a

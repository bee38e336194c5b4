const d = 100
const n = 100
param A = [[0.9 * (i == j) + 0.4 * sin(1 + i + 3 * j * j) / sqrt(d) for j in range(d)] for i in range(d)]
param B = [[cos(i * j + 2 * i) / sqrt(d) for j in range(1 + d // 4)] for i in range(d)]
state x[d] = 1
control u[1 + d // 4]
noise W[d]
horizon 2 steps n
dx = (A @ x - x + B @ u) dt + 0.3 dW
cost running = x @ x + 0.1 * u @ u
cost terminal = x @ x
solve riccati

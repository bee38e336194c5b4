# Three queues in a row.
state q[3] = 1
noise arrivals ~ exponential(1)
noise capacity[3] ~ uniform(0, 4)
horizon inf
discount factor 0.9
let served = min(q, capacity)
next q = q - served + [arrivals, served[0], served[1]]
cost running = sum(q) + 0.1 * q @ q
basis polynomial(q, 2)
solve lstd(paths = 4096, length = 2000, burn_in = 200)

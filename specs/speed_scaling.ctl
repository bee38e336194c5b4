# A processor's queue: work arrives at random, and speed costs energy.
# The solution of Poisson's equation says how much a backlog costs, and makes the average cost cheap to simulate.
param boost = 0.5

state backlog = 1
noise arrivals ~ exponential(1)
horizon inf

let speed = min(backlog, 1 + boost * sqrt(backlog))
next backlog = backlog - speed + arrivals

cost running = backlog + speed^2 / 2
report queue = backlog

basis [backlog^1.5, backlog]

solve grad_lstd
solve lstd

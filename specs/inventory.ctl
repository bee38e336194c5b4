# Order stock each month before demand is known. Unmet demand waits, at a penalty.
param holding = 1
param shortage = 9

state stock = 5
control order in [0, inf]
noise demand ~ exponential(10)
horizon 12

let left = stock + order - demand
next stock = left

cost running = order + holding * max(left, 0) + shortage * max(-left, 0)

solve langevin

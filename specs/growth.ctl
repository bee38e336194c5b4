# Stochastic growth: eat now, or invest in next year's uncertain harvest.
# With log utility, the best share to eat is 1 - patience * elasticity, here 0.62.
param patience = 0.95
param elasticity = 0.4

state harvest = 0.1
control eaten in [0, harvest]
noise weather ~ lognormal(0, 0.1)
horizon inf
discount factor patience

next harvest = weather * (harvest - eaten)^elasticity
reward running = log(eaten)

solve policy_iteration

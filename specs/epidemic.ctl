# Slow an epidemic as cheaply as possible, while the expected number of patients fits the hospitals.
param population = 1e6
param beds = 2000
param contact = 0.3    # infections a day by one case
param recovery = 0.1   # a day
param admitted = 0.03  # the share of cases in hospital

state S = population - 1000
state I = 1000
control distancing in [0, 0.8]
noise W
horizon 240 steps 120

let infections = contact * (1 - distancing) * S * I / population
dS = -infections dt - 0.1 * infections dW
dI = (infections - recovery * I) dt + 0.1 * infections dW

cost running = distancing^2
constraint running admitted * I <= beds
report ever_infected = 1 - S / population

solve langevin

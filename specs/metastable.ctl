# A particle in a double well. The first eigenvalue below zero is the rate at which it forgets its well.
param temperature = 0.25

state x = 1
noise W
horizon inf

dx = (x - x^3) dt + sqrt(2 * temperature) dW

solve spectrum

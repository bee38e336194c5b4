# Two wells, joined by a curved channel.
state x = 1
state y = 0.5
noise W[2]
horizon inf step 0.02
dx = (x - x^3 + x * (y - x^2 / 2)) dt + dW[0]
dy = (x^2 / 2 - y) dt + dW[1]
basis polynomial([x, y], 7)
solve spectrum(paths = 4096, length = 8000, burn_in = 1000, count = 3)

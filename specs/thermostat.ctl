# Keep a room at 21 degrees with a heater of limited power, without knowing how fast the room warms or cools.
param outside = 5
param price = 0.5  # of an hour at full power

param loss = 0.2   # per hour
param heating = 6  # degrees an hour at full power
unknown loss ~ normal(0.3, 0.2)
unknown heating ~ normal(4, 3)

state room = 18
control power in [0, 1]
noise W
horizon 4 steps 24

droom = (loss * (outside - room) + heating * power) dt + 0.5 dW

cost running = (room - 21)^2 + price * power

solve thompson(episodes = 64, replicas = 8)

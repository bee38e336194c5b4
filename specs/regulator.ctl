# Hold a cart at rest at the origin for ever. A stronger push is also a noisier one.
param price = 0.1

state position = 1
state velocity = 0
control push
noise W[2]
horizon inf

dposition = velocity dt
dvelocity = push dt + 0.2 dW[0] + 0.1 * push dW[1]

cost running = position^2 + price * push^2
report spread = position^2

solve riccati

# Tune the two gains of a PD controller whose actuator saturates.
learn kp = 1 in [0, inf]
learn kd = 1 in [0, inf]

state position = 1
state speed = 0
control force in [-1, 1]
policy force = -kp * position - kd * speed
noise W
horizon 10 steps 500

dposition = speed dt
dspeed = force dt + 0.2 dW

cost running = position^2 + 0.1 * force^2

solve langevin

# Fly a quadrotor to the origin through gusts. Its four motors push, and cannot pull.
param mass = 0.5
param arm = 0.17
param drag = 0.016  # a rotor's torque for each newton of thrust
param inertia = [0.0032, 0.0032, 0.0055]
param g = 9.81

state position[3] = [1, -1, -0.5]
state velocity[3] = 0
state angles[3] = 0  # roll, pitch, yaw
state rates[3] = 0
control thrust[4] in [0, 4]
noise W[3]
horizon 2 steps 100

let c = cos(angles)
let s = sin(angles)
let up = [c[0] * s[1] * c[2] + s[0] * s[2], c[0] * s[1] * s[2] - s[0] * c[2], c[0] * c[1]]
let turning = [[1, s[0] * s[1] / c[1], c[0] * s[1] / c[1]], [0, c[0], -s[0]], [0, s[0] / c[1], c[0] / c[1]]]
let torque = [[0, arm, 0, -arm], [-arm, 0, arm, 0], [drag, -drag, drag, -drag]] @ thrust

dposition = velocity dt
dvelocity = (sum(thrust) / mass * up - [0, 0, g]) dt + 0.2 dW
dangles = turning @ rates dt
drates = (torque - cross(rates, inertia * rates)) / inertia dt

let effort = thrust - mass * g / 4
cost running = position @ position + 0.1 * velocity @ velocity + angles @ angles + 0.01 * rates @ rates
    + 0.1 * effort @ effort
cost terminal = 5 * position @ position + velocity @ velocity + angles @ angles
report distance = norm(position)

solve langevin

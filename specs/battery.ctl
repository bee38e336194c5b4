# Trade a battery through a day of hourly prices. The price strays from its forecast, and the gap fades.
param forecast = [42, 38, 35, 33, 34, 40, 55, 72, 80, 68, 52, 41, 32, 28, 30, 39, 58, 85, 104, 96, 78, 62, 51, 45]
param surprise = 8
param capacity = 4
param power = 1
param wear = 3  # for each unit moved

state level = 0
state gap = 0
control charge in [max(-power, -level), min(power, capacity - level)]
noise Z ~ normal(0, 1)
horizon 24

next level = level + charge
next gap = 0.7 * gap + surprise * Z

reward running = -(forecast[t] + gap) * charge - wear * abs(charge)

solve langevin

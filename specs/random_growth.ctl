# Wealth with a random return and a steady income. Almost every path forgets its start,
# but the higher moments do not, and that gives the stationary law a Pareto tail.
state wealth = 1
noise R ~ lognormal(-0.05, 0.2)
horizon inf

next wealth = R * wealth + 1

solve lyapunov(p = [1, 2, 3])

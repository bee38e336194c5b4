"""Answers from dynamic programming, for tests to compare with."""

import numpy as np
from scipy import stats


def least_cost(grid, actions, steps, move, spread, running, terminal, start):
    """For one state on a grid, whose step is move(x, u) + spread(x) * a normal draw."""
    draws = stats.norm.ppf((np.arange(100) + 0.5) / 100)
    shocks, values = np.outer(spread(grid), draws / draws.std()), terminal(grid)
    for _ in range(steps):
        ahead = [running(grid, u) + np.interp(move(grid, u)[:, None] + shocks, grid, values).mean(1) for u in actions]
        values = np.min(ahead, axis=0)
    return np.interp(start, grid, values)

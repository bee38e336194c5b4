"""simulate and langevin."""

from . import Known, scaled

DECAY = """
param X = 1
param T = 1
param C = 1
param ORIGIN = 0
state x = ORIGIN + X
noise W
horizon T steps 10
dx = -(x - ORIGIN) / T dt + X / sqrt(T) dW
cost terminal = C * ((x - ORIGIN) / X)^2
"""


def value(result, units):
    return scaled(result.value, units["C"])


KNOWN = [
    Known("decay", DECAY, value, lambda *_: 0.81**10 + 0.1 * (1 - 0.81**10) / 0.19, quick={"paths": 4096}, seeds=200)
]

"""Small specs with known answers, and a way to run Python in another process."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

DECAY = """\
param rate = 0.5
param start[2] = [1, 2]
param noise_size = 0.2
state x[2] = start
noise W[2]
horizon 1 steps 10
dx = -rate * x dt + noise_size dW
cost terminal = sum(x)
report position = x
"""

# The best u is -pull * 2 / (1 + pull) at all times, for a cost of pull * 4 / (1 + pull).
STEERING = """\
param pull = 1
learn u = 0
state x = 2
horizon 1 steps 4
dx = u dt
cost running = u^2
cost terminal = pull * x^2
"""


def decay_mean(rate=0.5, start=3.0, horizon=1.0, steps=10):
    return start * (1 - rate * horizon / steps) ** steps


def python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONUTF8": "1", **(env or {})}
    return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False, **options)


def output_of(*arguments, **options):
    done = python(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout

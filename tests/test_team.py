"""Threads that wait between launches must neither lose a chunk nor run one twice."""

from samples import output_of

SCRIPT = """
import hashlib, time
from concurrent.futures import ThreadPoolExecutor
import ctlc
from ctlc.stdlib.runtime.device import Paths

spec = "learn u = 0\\nstate x = 2\\nnoise W\\nhorizon 1 steps 100\\ndx = u dt + dW\\ncost terminal = x^2"
point = ctlc.compile(source=spec).solve(iterations=1, eval_paths=64).simulate.__self__
run = point.run

def launches(first):
    seen = hashlib.sha256()
    for n in range(first, first + 600):
        time.sleep(0.002 * (n % 50 == 0))  # long enough for the threads to retire
        paths = Paths(1 + n * 37 % 3000, 0, n)
        found = run.launch("sweep", "float64", paths, run.upload(point.buffers, "float64"), point.integers())
        seen.update(found["u gradient"].tobytes() + found["path cost"].tobytes())
    return seen.hexdigest()

print(launches(0), *ThreadPoolExecutor(3).map(launches, [0, 600, 1200]))
"""


def test_quick_launches_give_the_same_bits_on_any_number_of_threads():
    alone, *shared = (output_of("-c", SCRIPT, env={"NUMBA_NUM_THREADS": count}).split() for count in ("1", "2", "7"))
    assert alone[0] == alone[1] != alone[2]
    assert shared == [alone, alone]

"""Two processes on loopback, through torch.distributed's gloo."""

import json
import os
import socket
import subprocess
import sys

import pytest

import ctlc

pytestmark = pytest.mark.torch

SOURCE = """
learn k = 0
state x = 1
noise W
horizon 1 steps 10
dx = -k * x dt + dW
cost running = x^2 + (k * x)^2
report square = x^2
solve langevin(iterations = 6, paths = 1002, eval_paths = 3001, precision = "float64")
"""

DESERTER = """
import os, sys, torch.distributed as group, ctlc
group.init_process_group("gloo")
solver = ctlc.compile(source=sys.argv[1])
if group.get_rank():
    os._exit(1)
try:
    solver.solve(distributed=True)
except ctlc.SolveError as error:
    print(error)
"""


def on_two_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    ranks = [
        subprocess.Popen([sys.executable, *arguments], env={**shared, "RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    return [rank.communicate(timeout=200)[0] for rank in ranks]


def test_two_processes_give_the_answer_of_one(tmp_path):
    (tmp_path / "gain.ctl").write_text(SOURCE)
    alone = ctlc.compile(tmp_path / "gain.ctl").solve()
    first, second = on_two_ranks("-m", "ctlc", "run", str(tmp_path / "gain.ctl"), "--json")
    shared = json.loads(first)
    assert second == ""
    assert shared["learned"]["k"] == pytest.approx(alone.learned["k"], rel=1e-10)
    assert shared["reports"]["square"]["mean"] == pytest.approx(alone.reports["square"].mean, rel=1e-10)


def test_a_process_that_dies_ends_the_run():
    assert "another process of this run has ended" in on_two_ranks("-c", DESERTER, SOURCE)[0]


def test_sharing_needs_a_process_group():
    with pytest.raises(ctlc.SpecError, match="needs a process group"):
        ctlc.compile(source=SOURCE).solve(distributed=True)

"""Past a limit the refusal is quick and clear, and below it large specs pass, under caps on memory and time."""

import json
import re
import sys

import pytest
from samples import ROOT, output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")

SCALAR = "learn k = 1\nstate x = 1\nnoise W\nhorizon 1\ndx = -k * x dt + dW\n"
VECTOR = "learn k = 1\nstate x[20] = 1\nnoise W[20]\nhorizon 1\ndx = -k * x dt + dW\n"
STILL = "state x = 1\nhorizon 10\nnext x = x\n"


def chain(count, form, *starts):
    """Lets from y0 on, which end in `y`. In `form`, {0} is the one before, and {1} the one before that."""
    lines = [f"let y{n} = {start}" for n, start in enumerate(starts)]
    lines += [f"let y{n} = {form.format(f'y{n - 1}', f'y{n - 2}')}" for n in range(len(starts), count + 1)]
    return "\n".join([*lines, f"let y = y{count}\n"])


def series(count, form, between="\n"):
    return between.join(form.format(n, n + 1) for n in range(count))


REFUSED = {
    "characters": (SCALAR + "#" * 500_000, "longer than 500,000 characters"),
    "brackets": (SCALAR + "report r = " + "sin(" * 5000 + "x" + ")" * 5000, "nested more than 100 deep"),
    "powers": (SCALAR + "report r = x" + "^x" * 5000, "nested more than 100 deep"),
    "elements": (SCALAR + "param a = ones(10^4, 10^4)", "limit is 10,000,000 elements"),
    "nested loops": (SCALAR + "report r = sum(sum(x * i * j for i in range(10^6)) for j in range(10^6))", "too large"),
    "dimensions": (SCALAR + "param a = ones(1, 1, 1, 1, 1)", "limit is 4"),
    "a tower of powers": (SCALAR + "param a[9^9^9^9] = 0", "whole number, not inf"),
    "steps": (STILL.replace("10", "1e12"), "from 1 to 100,000,000"),
    "recursion": (SCALAR + "let f(a) = g(a)\nlet g(a) = f(a)", "in terms of each other"),
    "deep calls": (SCALAR + series(500, "let f{1}(a) = f{0}(a)") + "\nlet f0(a) = a\nreport r = f500(x)", "120 deep"),
    "doubling calls": (
        SCALAR + series(40, "let f{1}(a) = f{0}(f{0}(a))") + "\nlet f0(a) = sin(a)\nreport r = f40(x)",
        "more than 10,000 times",
    ),
    "choices among choices": (
        SCALAR + "let i = floor(x * ones(8, 8, 8, 8))\nreport r = i[i, i, i, i]",
        "300,000 operations",
    ),
    "slices of slices": (VECTOR + chain(1000, "{0}[::-1]", "x"), "slice or reshape of too many"),
    "large arrays together": (
        SCALAR + "param a[3000] = 1\n" + chain(100, "sin({0})", "outer(a, a)"),
        "too large together",
    ),
    "a large product": (
        SCALAR + "let A = outer(range(3000), range(3000))\nconst c = sum(A @ A)",
        "too long to compute",
    ),
    "features": (SCALAR + "basis polynomial(x * ones(50), 50)", "2,000 features"),
    "an import cycle": (SCALAR + "import ping", "ping.ctl -> pong.ctl -> ping.ctl"),
    "imports": (SCALAR + "import many0", "limit is 100"),
    "a data file": (SCALAR + 'param a = csv("huge.csv")', "limit is 100 MiB"),
    "a test of every step": (STILL.replace("10", "1e8") + "cost running = [1, 2][t]", "not enough memory"),
}
ACCEPTED = {
    "a long sum": SCALAR + "cost running = " + series(1100, "sin({1} * x)", " + "),
    "a chain of tests": VECTOR + f"cost running = sum({series(1200, 'x > {0}', ' or ')})",
    "many lines": SCALAR + chain(1100, "sin({0})", "x") + "cost running = y",
    "many states": SCALAR + series(200, "state z{0} = x\ndz{0} = (x - z{0}) dt"),
    "a long literal": SCALAR + f"param a = [{series(20_000, '{0}.5', ', ')}]\ncost running = x * sum(a)",
    "a long table": SCALAR + 'cost running = x * sum(csv("long.csv"))',
    "many probabilities": SCALAR + "param p[10^5] = 1e-5\nnoise N ~ choice(range(10^5), p)\ncost running = x * N",
    "remainders of time": SCALAR + "cost running = x * (t" + " % 7.1" * 250 + ")",
    "repeated factors": VECTOR + chain(60, "{0} * {1}", "outer(x, x)", "sin(y0)") + "cost running = norm(x @ y)",
    "repeated terms": VECTOR + chain(60, "{0} + {1}", "outer(x, x)", "outer(x, -x)") + "cost running = norm(x @ y)",
    "repeated indices": VECTOR + chain(60, "({0} + {1}) % 20", "range(20)", "y0 + 1") + "cost running = sum(x[y])",
}
RUNS = {
    "recorded paths": "result.simulate(paths=10**9)",
    "recorded steps": "result.simulate(params={'horizon': 10**8})",
    "draws of an action": "result.policy.sample(0, [1], 10**8)",
    "scratch": "ctlc.compile(source='state x[10^7] = 1\\nnext x = sin(x)[::-1]\\nhorizon 2').solve()",
}

# Each job has 20 s of processor time, and all share 2 GiB of data.
_SCRIPT = f"""
import json, resource, signal, sys, time

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
sys.path.insert(0, {str(ROOT / "tests")!r})
import ctlc
from ctlc.build import verify
from ctlc.compiler.checker import check_source
from spec_trials import Compiled
from test_limits import ACCEPTED, REFUSED, RUNS, STILL

result = ctlc.compile(source=STILL + "control u\\npolicy u = -x").solve()
jobs = {{name: (lambda text: verify(check_source(text)), text) for name, (text, _) in REFUSED.items()}}
jobs |= {{name: (lambda text: Compiled(text).print_all(), text) for name, text in ACCEPTED.items()}}
jobs |= {{name: (eval, call) for name, call in RUNS.items()}}
outcomes = {{}}
for name, (job, text) in jobs.items():
    print(name, time.process_time(), file=sys.stderr, flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    try:
        job(text)
        outcomes[name] = "done"
    except (ctlc.SpecError, ctlc.SolveError) as error:
        outcomes[name] = str(error)
print(json.dumps(outcomes))
"""


def test_limits_under_caps_on_memory_and_time(tmp_path):
    files = {"ping.ctl": "import pong", "pong.ctl": "import ping", "long.csv": "1.5,2,3,4\n" * 100_000}
    for name, text in (files | {f"many{n}.ctl": f"import many{n + 1}" for n in range(200)}).items():
        (tmp_path / name).write_text(text)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(101 << 20)
    outcomes = json.loads(output_of("-c", _SCRIPT, cwd=tmp_path, env={"NUMBA_NUM_THREADS": "1"}))
    expected = {name: words for name, (_, words) in REFUSED.items()} | dict.fromkeys(ACCEPTED, "^done$")
    expected |= dict.fromkeys(RUNS, "not enough memory for this run: it needs")
    assert {name: outcomes[name] for name, words in expected.items() if not re.search(words, outcomes[name])} == {}

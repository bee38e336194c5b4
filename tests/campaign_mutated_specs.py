"""Checks mutated gallery specs for some minutes of processor time. Only a SpecError may come out, and soon.

python tests/campaign_mutated_specs.py --minutes 10 --seed 1

Specs that are accepted are mutated again, and some have their code generated.
"""

import argparse
import random
import re
import signal
import time
import traceback
import warnings
from collections import Counter, deque

from samples import ROOT

from ctlc import SpecError
from ctlc.build import generate_algorithm, verify
from ctlc.compiler.checker import check_source
from ctlc.compiler.checker.distributions import NAMES
from ctlc.compiler.checker.functions import BUILTINS
from ctlc.compiler.target import find_target
from ctlc.dsl.tokens import FORMS

PATIENCE = 20  # seconds of processor time for one spec
_GALLERY = [re.sub(r"#.*", "", file.read_text("utf-8")) for file in sorted(ROOT.glob("specs/**/*.ctl"))]
_LINES = [line for spec in _GALLERY for line in spec.splitlines() if line.strip()]
_TOKEN = re.compile(r"\d+\.?\d*(?:e-?\d+)?|\w+|[<>=!]=|\*\*|//|\S")
_WORDS = sorted({*FORMS, *BUILTINS, *NAMES, *(word for line in _LINES for word in _TOKEN.findall(line))})
_CHARACTERS = "\0\t\r\n\f\x1a\x85\xa0\u2028\ufeff\u2212\xd7\u0301\ud800é利²√∞'\"\\#{};$.,:()[]~_0"
_VALUES = [
    *("0", "-1", "1", "2", "0.5", "8", "9", "257", "1e5", "1e9", "1e19", "1e308", "1e999", "5e-324", "inf", "-inf"),
    *("(0 / 0)", "9^9^9^9", "2^53", "t", "dt", "pi", "None", '"text"', '""', "[]", "[[]]", "[0]", "[1, 2]", "(1, 2)"),
    *("[[1, 0], [0, 1]]", "zeros(0)", "zeros(0, 9)", "ones(9)", "eye(9)", "ones(9, 1)", "ones(2, 2, 2)", "range(10)"),
    *("simplex", "ball(1)", "normal(0, 1)", "[-inf, inf]"),
]
_FORMS = [
    *("({0} {1} {2})", "({2} {1} {0})", "({0} if {2} else {3})", "({2} if {0} else {3})", "(not {0})", "-{0}", "{0}.T"),
    *("{0}[{2}]", "{2}[{0}]", "{0}[{2}:{3}]", "{0}[::{2}]", "{0}[:, {2}]", "{0}[None]", "[{0}, {2}]", "[{0}]"),
    *("{4}({0})", "{4}({0})", "{4}({0}, {2})", "{4}({2}, {0})", "{4}({0}, {2}, {3})", "{4}({2}, {3}, {0})"),
    *("{4}({0}, axis = {2})", "E({0})", "avg({0})", "[{0} for i in {2}]", "sum({0} * i for i in range({2}))"),
    *("sum([{0}[i] for i in range(9)])", "sum({4}({0} * ones(9)[:i]) for i in range(9))", "{2}", "{2}", "{2}"),
]
_OPERATORS = ["+", "-", "*", "/", "//", "%", "@", "^", "<", ">=", "==", "and", "or"]
_STATEMENTS = [
    *("const n = {0}", "param p[{0}] = {1}", "let f(a) = {0}", "report z = {0}", "cost at {0} = {1}", "entropy {0}"),
    *("stop when {0} > {1}", "constraint terminal {0} <= {1}", "constraint running {0} >= {1}", "basis {0}"),
    *("noise Z[2] ~ {2}({0}, {1})", "noise Z ~ {2}({0})", "noise Z[2] correlation {0}", "weights z[{0}]", "import {0}"),
    *("unknown {0} ~ {2}({1}, 1)", "reference {0} ~ {2}({1}, 1)", "reference {0} ~ gibbs({1})", "policy {0} = {1}"),
    *("explore {0} = {1}", "learn z = {0} in [{1}, inf]", "noise Z\nobserve dY = {0} dt + {1} dZ", "control z in {0}"),
    *("state z ~ {2}({0}, {1})\nnext z = z", "noise Z ~ jumps({0}, {2}({1}, 1))", "solve simulate(paths = {0})"),
    *("report z = mmd({0}, {2}({1}, 1), 1)", "cost running = energy_distance({0}, {2}({1}))", "discount rate {0}"),
]


def mutant(choose, parents=_GALLERY):
    text = choose.choice(parents)
    for _ in range(choose.choice([1, 1, 1, 1, 2])):
        text = choose.choice([_value_changed] * 5 + [_line_changed] * 2 + [_word_changed, _character_changed])(
            text, choose
        )
    return text


def _value(text, choose):
    names = re.findall(r"^(?:const|param|let|state|control|noise|learn|weights) (\w+)", text, re.MULTILINE)
    return choose.choice(names if names and choose.random() < 0.5 else _VALUES)


def _value_changed(text, choose):
    """The text stays grammatical, so that the checker is reached."""
    places = list(re.finditer(r"(?:(?<=[-+*/@=,] )|(?<=[(\[^])|(?<=horizon )|(?<=steps ))[\w.]+(?![\w.(]| =)", text))
    if not places:
        return text
    old = choose.choice(places)
    parts = (choose.choice(_OPERATORS), _value(text, choose), _value(text, choose), choose.choice(sorted(BUILTINS)))
    return text[: old.start()] + choose.choice(_FORMS).format(old[0], *parts) + text[old.end() :]


def _line_changed(text, choose):
    lines = text.split("\n")
    made = choose.choice(_STATEMENTS).format(_value(text, choose), _value(text, choose), choose.choice(NAMES))
    place = choose.randrange(len(lines))
    lines[place : place + (choose.random() < 0.3)] = [choose.choice([made, made, made, choose.choice(_LINES), ""])]
    return "\n".join(lines)


def _word_changed(text, choose):
    old, new = choose.choice(list(_TOKEN.finditer(text))), choose.choice(_WORDS)
    return text[: old.start()] + choose.choice(["", new, new, f"{new} {old[0]}"]) + text[old.end() :]


def _character_changed(text, choose):
    place = choose.randrange(len(text))
    return text[:place] + choose.choice(_CHARACTERS) + text[place + choose.choice([0, 0, 1, len(text)]) :]


def is_accepted(text, generate=False):
    with warnings.catch_warnings(action="error"):
        try:
            verify(problem := check_source(text, folder=ROOT / "specs"))
            for line in problem.solves[:generate]:
                generate_algorithm(problem, line.algorithm, find_target("numba"), "ctlc")
        except SpecError as error:
            assert re.match(r"\S+, line \d+: ", str(error))
            return False
    return True


def _out_of_patience(*_):
    raise TimeoutError


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments, counts, seen, slowest = parser.parse_args(), Counter(), set(), (0, "")
    choose, accepted = random.Random(arguments.seed), deque(_GALLERY, 2000)
    signal.signal(signal.SIGVTALRM, _out_of_patience)
    while (began := time.process_time()) < 60 * arguments.minutes:
        text = mutant(choose, accepted if choose.random() < 0.85 else _GALLERY)
        signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
        try:
            is_sound = is_accepted(text, generate=choose.random() < 0.05)
            counts["accepted" if is_sound else "refused"] += 1
            accepted += [text] * is_sound
        except Exception as error:
            counts["failures"] += 1
            if (
                kind := (type(error), *(frame[:2] for frame in traceback.extract_tb(error.__traceback__)[-2:]))
            ) not in seen:
                seen.add(kind)
                print(f"===== failure\n{text!a}\n-----\n{traceback.format_exc(-4)}", flush=True)
        slowest = max(slowest, (time.process_time() - began, text))
    print(f"===== the slowest took {slowest[0]:.1f} s\n{slowest[1]!a}\n===== {dict(counts)}")


if __name__ == "__main__":
    main()

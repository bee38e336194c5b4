"""Every mistake gets its file, line, excerpt, caret and hint. In these specs « and » mark where the caret belongs."""

import random
import re
from dataclasses import replace

import pytest
from campaign_mutated_specs import is_accepted, mutant

import ctlc
from ctlc.compiler.checker import check_source, check_stored

SCALAR = "param damping = 0.1\nstate x = 1\nnoise W\nhorizon 1\n"
VECTOR = "param A = eye(3)\nstate x[3] = 1\nnoise W[3]\nhorizon 1\n"
DISCRETE = "param price = [1, 2, 3]\nstate x = 1\nhorizon 5\n"
WHOLE = SCALAR + "dx = -x dt + dW\n"
CONTROLLED = WHOLE + "control u\n"
ENDLESS = "state x = 1\nnext x = x / 2\nhorizon inf\n"
UNTIMED = "state x = 1\ndx = -x dt\n"

# The rest of the spec, the lines with the mistake, and a pattern for the message and hint.
MISTAKES = [
    # Dynamics
    (SCALAR, "dx = «-x» + 0.5 dW", "no differential.*followed by dt"),
    (SCALAR, "dx = «1» - x dt", "brackets around a sum"),
    (SCALAR, "dx = -«dampng» * x dt", "did you mean damping"),
    (SCALAR, "dx = x «dw»", "did you mean dW"),
    (SCALAR, "dx = x «dB»", "noise B"),
    (SCALAR, "dx = -«xdt»", "x dt"),
    (SCALAR, "dx = x * «W» dt", "not a value.*use dW"),
    (SCALAR, "dx = «sqrt(dt)» * dW", "linear in differentials"),
    (SCALAR, "dx = dW «*» dW", "two differentials"),
    (SCALAR, "dx = -2«x» dt", r"product needs its \*"),
    (SCALAR, "dx = 2«(»1 - x) dt", r"product needs its \*"),
    (SCALAR, "«dX» = x dt", "did you mean dx"),
    (SCALAR, "«x» = x + 1", "next x"),
    (WHOLE, "«dx» = x dt", "already has its dynamics, on line 5"),
    (WHOLE, "state «y» = 0", "no dynamics"),
    (WHOLE, "state y = 0\nstate z = 0\n«dy» = dz\ndz = dy", "dy -> dz -> dy"),
    (VECTOR, "dx«[»0] = x[1] dt", "whole state"),
    (DISCRETE, "next x = x * «dt»", "dt cannot be used"),
    (DISCRETE, "noise «W»\nnext x = x", "~ normal"),
    (DISCRETE, "next x = x + «normal(0, 1)»", "noise N ~ normal"),
    (DISCRETE, "next x = price[«t»]", "size 3 at t = 3"),
    (DISCRETE, "next x = sum(price[«t»:t + 2])", r"x\[t \+ range"),
    # Text that has a meaning, but not the one intended
    (WHOLE, "cost terminal = (x - 1)^«+ - damping»", r"read as the exponent.*max\(x, 0\)"),
    (WHOLE, "cost terminal = (x - «mean(x)»)^2", r"is just x.*E\(x\)"),
    (WHOLE, "let y = 2 * x\ncost terminal = y^2 - «mean(y)»^2", r"E\(y\)"),
    (WHOLE, "param b[2] = [1 «-»1]", "need commas"),
    (WHOLE, "learn k = «5 >= 0»", r"START in \[low, high\]"),
    (WHOLE, "control u[2] in «[[-1, 1], [-1, 1]]»", r"u\[0\] fixed at -1.*in \[\[-1, -1\], \[1, 1\]\]"),
    # Other notations
    (WHOLE, "control u[3] in «[[0, 1], [0, 2], [0, 3]]»", "all the lows"),
    (WHOLE, "control u in [0, inf«)»", "bounds are closed"),
    (WHOLE, "control u in «{»0, 1}", "simplex"),
    (WHOLE, "cost terminal = (x - 1)^«+»", "positive part"),
    (WHOLE, "cost terminal = «normcdf(x)»", "erf"),
    (WHOLE, "cost terminal = «Var(x)»", r"E\(\(x - E"),
    (WHOLE, "cost running = «T» - t", "name the horizon"),
    (WHOLE, "noise B ~ «binomial(9, 0.5)»", "bernoulli"),
    (WHOLE, "noise B ~ bernoulli(«30»)", "between 0 and 1"),
    (SCALAR, "noise P ~ jumps(1, normal(0, 1))\ndx = x * («exp(dP)» - 1)", "logarithm the state"),
    (SCALAR, "«dx» / x = dW", "multiply through"),
    (SCALAR, "«dx»/dt = -x", "dx = EXPR dt"),
    (SCALAR, "x«'» = -x", "dx = EXPR dt"),
    (SCALAR, "«dx» += x dt", "plain ="),
    (SCALAR, "dx = -«x(t)» dt", "current time"),
    (SCALAR, "dx = np.sin«(»x) dt", "no module"),
    (SCALAR, "dx = «e»^x dt", r"exp\(x\)"),
    (SCALAR, "dx = «ln(x)» dt", r"log\(x\)"),
    (SCALAR, "dx = x«²» dt", r"x\^2"),
    (SCALAR, "dx = «|»x| dt", r"abs\(x\)"),
    (SCALAR, "dx = x dt // «growth»", "comment starts with #"),
    (SCALAR, "dx = (x > 0 «?» 1 : 0) dt", "a if test else b"),
    (SCALAR, "dx = (1 if x «=» 0 else 2) dt", "compare with =="),
    (VECTOR, "dx = A«'» @ x dt", r"A\.T"),
    (DISCRETE, "«x»[t + 1] = x", "next x = EXPR"),
    (WHOLE, "param a = 0«,»5", "decimal point"),
    (WHOLE, "param a = 5«%»", "0.05"),
    (WHOLE, "param a = 1«,» b = 2", "one name a line"),
    (WHOLE, "param a = [1 «2» 3]", "commas"),
    (WHOLE, "param a = [1, 2«;» 3, 4]", "list of rows"),
    (WHOLE, "«f»(x) = x^2", r"let f\(a, b\)"),
    (WHOLE, "«minimize» x^2", "cost running"),
    (WHOLE, "«dt» = 0.01", "horizon T steps K"),
    (WHOLE, "let y = [i for i in range(3) «if» i > 0]", "cannot skip"),
    # Syntax and names
    (WHOLE, "«Param» a = 1", "did you mean param"),
    (WHOLE, "param a = «(»1 + 2\nparam b = 3", "never closed"),
    (WHOLE, "param a = 1 «+»\nparam b = 3", "missing after"),
    (WHOLE, "control u in [0, 1«)»", "does not match"),
    (WHOLE, "«cost» = x^2", "cost running = EXPR"),
    (WHOLE, "param «t» = 1", "reserved"),
    (WHOLE, "param «x» = 1", "already declared, on line 2"),
    (WHOLE, "param «dW» = 1", "already the differential"),
    (WHOLE, "param «a» = b\nparam b = a", "a -> b -> a"),
    (WHOLE, "let «f»(x) = f(x)", "recursive"),
    (WHOLE, "let unused(a) = a + «b»", "not declared"),
    (WHOLE, "let f(a) = a\nreport r = f(1, «2»)", "too many arguments"),
    (WHOLE, "param a = 2 * «x»", "cannot depend on the state x"),
    (WHOLE, "import «polcy»", "did you mean policy"),
    (WHOLE, 'param a = «csv("absent.csv")»', "no file"),
    (WHOLE, "solve «Simulate»", "did you mean simulate"),
    (WHOLE, "solve simulate(«path» = 10)", "did you mean paths"),
    (WHOLE, "solve simulate(precision = «float32»)", "quotes"),
    # Shapes
    (VECTOR, "dx = A «@» x[1:] dt", r"\[3, 3\] by shape \[2\]"),
    (VECTOR, "dx = «A dW»", "S @ dW"),
    (VECTOR, "dx = x[«3»] dt", "from 0 to 2"),
    (VECTOR, "dx = x[«x > 0»] dt", "x if test else 0"),
    (VECTOR, "dx = (x «+» [1, 2]) dt", "cannot combine"),
    (VECTOR, "dx = [x[«i + 1»] for i in range(3)] dt", "index 3"),
    (VECTOR, "dx = dW\ncost running = «x^2»", "must be a scalar.*sum"),
    (WHOLE, "param a = [[1, 2], «[3]»]", "unlike the first"),
    (VECTOR, "dx = sum(sum(«x if i else 1») for i in range(300)) dt", "both outcomes.*one shape"),
    (WHOLE, "param n = 2\ncontrol u[«n»]", "const rather than param"),
    (WHOLE, "control u[«5 / 2»]", "whole number"),
    (WHOLE, "control «u»[10^9]", "too large"),
    (WHOLE, "param a = «inv([[1, 2], [2, 4]])»", "singular"),
    (WHOLE, "report r = interp(x, «[1, 0]», [0, 1])", "must increase"),
    # Time
    (UNTIMED, "horizon «-1»", "positive"),
    (UNTIMED, "horizon 1 steps «2.5»", "whole number"),
    (UNTIMED, "horizon 1 step «0.01»", "steps K"),
    ("", "«state» x = 1\ndx = -x dt", "no horizon"),
    (WHOLE, "«horizon» 2", "already given"),
    (WHOLE, "«discount factor» 0.9", "discount rate"),
    (DISCRETE, "next x = x\ndiscount factor «0»", "positive"),
    (ENDLESS, "discount factor «1.1»", "at most 1"),
    (UNTIMED, "horizon inf\ndiscount rate «-0.1»", "at least 0"),
    (ENDLESS, "«cost terminal» = x", "infinite horizon"),
    (WHOLE, "param T = [0.1, 0.255]\ncost at «T» = x", r"time 0\.255 \(element 1\).*grid.*100 steps of 0\.01"),
    (WHOLE, "cost at «2» = x", "time 2 must lie between 0 and the horizon"),
    (WHOLE, "cost at [0.5, 1] = «[x, x, x]»", "2 times"),
    # Costs, controls and laws
    (WHOLE, "cost running = x^2 «dt»", "needs no dt"),
    (WHOLE, "cost running = x\n«reward terminal» = x", "cost or reward throughout"),
    (CONTROLLED, "cost terminal = «u»^2", "cannot depend on the control u"),
    (CONTROLLED, "policy «x» = 1", "not a control"),
    (CONTROLLED, "weights w\npolicy u = «w» * x", "only inside avg"),
    (CONTROLLED, "noise N ~ normal(0, 1)\npolicy u = «N»", "cannot depend on the noise N"),
    (WHOLE, "control u in «[1, -1]»", "low <= high"),
    (WHOLE, "control u in «simplex»", "only a vector"),
    (WHOLE, "cost running = «avg(x)»", r"E\(x\)"),
    (WHOLE, "noise N ~ «Normal(0, 1)»", "did you mean normal"),
    (WHOLE, "noise N ~ normal(0, «-1»)", "not negative"),
    (WHOLE, "noise N ~ choice([0, 1], «[0.5, 0.6]»)", "sum to 1"),
    (WHOLE, "noise V[2] correlation «[[1, 1.2], [1.2, 1]]»", "positive semi-definite"),
    (WHOLE, "noise V[2] correlation «[[1, 0.2], [0.3, 1]]»", "symmetric"),
    (WHOLE, "weights a, b\nreference a, b ~ gibbs(«a^2»)", "cannot be normalised"),
    (WHOLE, "unknown damping ~ «uniform(0, 1)»", "Gaussian"),
    (WHOLE, "unknown damping ~ normal(0, 1)\nparam «half» = damping / 2", "which is unknown"),
    (WHOLE, "observe dZ = «x dt»", "must have noise"),
    (WHOLE, "observe dZ = «x dt + dW»", "also moves x"),
    (WHOLE, "basis «[1, damping]»", "no state"),
]


def unmarked(text):
    return text.replace("«", "").replace("»", "")


@pytest.mark.parametrize(("rest", "lines", "pattern"), MISTAKES, ids=[unmarked(lines) for _, lines, _ in MISTAKES])
def test_a_mistake_is_located_and_explained(tmp_path, rest, lines, pattern):
    (tmp_path / "bad.ctl").write_text(unmarked(rest + lines), encoding="utf-8")
    number, line = next((n, line) for n, line in enumerate((rest + lines).split("\n"), 1) if "«" in line)
    with pytest.raises(ctlc.SpecError) as error:
        ctlc.compile(tmp_path / "bad.ctl")
    message, excerpt, caret, hint = str(error.value).split("\n")
    assert message.startswith(f"bad.ctl, line {number}: ")
    assert excerpt == f"    {unmarked(line)}"
    assert caret == " " * (4 + line.index("«")) + "^" * (line.index("»") - line.index("«") - 1)
    assert hint.startswith("hint: ")
    assert re.search(pattern, f"{message} {hint}")


@pytest.mark.parametrize(
    "lines",
    [
        "cost terminal = x^+2 + x^-2 + x^(+-2)",
        "let mean(y) = E(y)\ncost terminal = (x - mean(x))^2",
        "let spread(x) = sum((x - mean(x))^2)\ncost terminal = spread([x, 1])",
        "report average = mean(x)",
        "param b = [1 - 1]\nparam c = [-1]\nparam e = [1, 2 -1]",
        "learn k = damping > 0",
        "control u[2] in [[0, 0], [1, 2]]\ncontrol v[2] in [[0, -1], [0, 1]]",
    ],
)
def test_what_only_resembles_a_misreading_is_accepted(lines):
    check_source(WHOLE + lines)


def test_a_saved_spec_keeps_its_reading():
    spec = check_source(WHOLE).spec
    problem = check_stored(replace(spec, text=WHOLE + "param b = [1 -3]"))
    assert next(param.value for param in problem.params if param.buffer.name == "b").tolist() == [-2]


def test_a_mutated_spec_raises_nothing_but_spec_errors():
    choose = random.Random(0)
    assert 50 < sum(is_accepted(mutant(choose)) for _ in range(600)) < 550

"""Text to syntax tree: precedence, continued lines, and text as people save and paste it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctlc import SpecError
from ctlc.dsl import syntax
from ctlc.dsl.parser import parse, parse_expression


def bracketed(node):
    match node:
        case syntax.Number():
            return f"{node.value:g}"
        case syntax.Name():
            return node.text
        case syntax.Unary():
            return f"({node.symbol} {bracketed(node.operand)})"
        case syntax.Chain() | syntax.Comparison():
            pairs = zip(node.operators, node.operands[1:], strict=True)
            return f"({bracketed(node.operands[0])}{''.join(each.symbol + bracketed(right) for each, right in pairs)})"
    return f"{type(node).__name__}({', '.join(map(bracketed, node.children()))})"


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a + b * c", "(a+(b*c))"),
        ("-a^2", "(- (a^2))"),
        ("a^b**c", "(a^(b^c))"),
        ("a^-b * c", "((a^(- b))*c)"),
        ("a - b - c", "(a-b-c)"),
        ("1 / 2 dt + x^2 dW[0]", "((1/2 dt)+((x^2) Indexed(dW, 0)))"),
        ("0.5dW", "(0.5 dW)"),
        ("A.T @ x dt", "(Transposed(A)@x dt)"),
        ("not a < b <= c + 1", "(not (a<b<=(c+1)))"),
        ("a if b else c if d else e", "Conditional(a, b, Conditional(c, d, e))"),
        ("[i for i in f(n)]", "Comprehension(i, i, Call(n))"),
        ("1_000 + .5 + 2. + 1E-3", "(1000+0.5+2+0.001)"),
        ("a \u2212 b \u00d7\u00a0c", "(a-(b*c))"),
        ("iffy + order + e\u0301", "(iffy+order+\u00e9)"),
    ],
)
def test_precedence_and_tokens(text, tree):
    assert bracketed(parse_expression(text)) == tree


@pytest.mark.parametrize(
    "text",
    [
        "dx = a dt +\n  b dW",
        "dx = a dt\n  + b dW",
        "dx =\n  a dt + b dW",
        "dx = a dt  # drift\n\n# noise\n\t+ b dW",
        "dx = (a dt\n+ b\ndW)",
        "\ufeffdx = a dt\r\n  + b dW\r\n",
        "dx = a dt\r  + b dW\r",
    ],
)
def test_a_line_continues(text):
    line, horizon = parse(text + "\nhorizon 1")
    assert bracketed(line.value) == "((a dt)+(b dW))"
    assert horizon.span.line == len((text + "\nhorizon 1").splitlines())


@pytest.mark.parametrize(
    "word", ["cost", "steps", "step", "state", "rate", "running", "solve", "lambda", "correlation"]
)
def test_the_words_of_statements_are_not_reserved(word):
    param, horizon, noise, cost = parse(f"""
        param {word} = 1
        horizon {word} steps {word}
        noise W[2] correlation {word}
        cost running = 2 *
            {word}
    """)
    found = (param.name, horizon.length, horizon.steps, noise.correlation, cost.value.operands[1])
    assert [name.text for name in found] == [word] * 5


def test_a_caret_lines_up_under_wide_characters_and_tabs():
    with pytest.raises(SpecError) as error:
        parse("\tparam 利率 = 1 $")
    assert str(error.value).splitlines()[1:3] == ["     param 利率 = 1 $", " " * 20 + "^"]


def test_a_long_line_is_cut_around_the_mistake():
    with pytest.raises(SpecError) as error:
        parse(f"param a = [{'1, ' * 500}$]")
    _, excerpt, caret, _ = str(error.value).splitlines()
    assert len(excerpt) < 110
    assert excerpt[len(caret) - 1] == "$"


def test_long_sums_are_flat_and_deep_nests_refused():
    assert len(parse_expression("+".join("x" * 5000)).operands) == 5000
    with pytest.raises(SpecError, match="nested more than"):
        parse_expression("-" * 5000 + "x")


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["", "param a = ", "dx = [", "solve s("]), st.text())
def test_any_text_parses_or_has_a_located_error(start, text):
    try:
        parse(start + text, "any.ctl")
    except SpecError as error:
        assert str(error).startswith("any.ctl, line ")

"""How formulas are written: in Unicode text, and in LaTeX that needs only amsmath."""

from __future__ import annotations

import re
import unicodedata

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE, precedence
from sympy.printing.str import StrPrinter

from ctlc.compiler.equations.terms import Greatest, Least, name_of

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_RELATIONS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
_SMALL_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi"
_GREEK = {
    *_SMALL_GREEK.split(),
    "chi",
    "psi",
    "omega",
    *["Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"],
}
_ESCAPES = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$", "|": "$|$"}


def _digits(value: sympy.Float) -> str:
    return f"{float(value):.10g}"


def _reduction(term: sympy.Sum) -> str:
    return "min" if isinstance(term, Least) else "max" if isinstance(term, Greatest) else "sum"


class _Text(StrPrinter):
    printmethod = "_text"  # not the methods that sympy's own classes have for their default text

    def parenthesize(self, item: sympy.Expr, level: int, strict: bool = False) -> str:
        if isinstance(item, sympy.Piecewise) or (_is_quotient(item) and level >= PRECEDENCE["Mul"]):
            return f"({self._print(item)})"
        return super().parenthesize(item, level, strict)

    def _print_Float(self, number: sympy.Float) -> str:
        return _digits(number)

    def _print_Pi(self, _: sympy.Expr) -> str:
        return "π"

    def _print_Infinity(self, _: sympy.Expr) -> str:
        return "∞"

    def _print_NegativeInfinity(self, _: sympy.Expr) -> str:
        return "-∞"

    def _print_Indexed(self, term: sympy.Indexed) -> str:
        return f"{name_of(term)}[{self.stringify(term.indices, ', ')}]"

    def _print_Add(self, term: sympy.Add, order: str | None = None) -> str:
        texts = [f"({self._print(each)})" if each.is_Piecewise else self._print(each) for each in summands(term)]
        return texts[0] + "".join(f" - {each[1:]}" if each[0] == "-" else f" + {each}" for each in texts[1:])

    def _print_Mul(self, term: sympy.Mul) -> str:
        sign, above, below = _fraction(term)
        top, bottom = ([self.parenthesize(each, PRECEDENCE["Mul"]) for each in side] for side in (above, below))
        divisor = f"/({'·'.join(bottom)})" if bottom[1:] else "".join(f"/{each}" for each in bottom)
        if len(above) == 1 and not below and _is_quotient(above[0]):
            top = [self._print(above[0])]
        return f"{sign}{'·'.join(top) or '1'}{divisor}"

    def _print_Pow(self, term: sympy.Pow, rational: bool = False) -> str:
        base, power = term.args
        if power.is_Rational and power < 0:
            return self._print_Mul(term)
        if power is sympy.S.Half:
            return f"√{self._print(base)}" if base.is_Atom and not _is_quotient(base) else f"√({self._print(base)})"
        text = self.parenthesize(base, precedence(term))
        if power.is_Integer:
            return text + str(power).translate(_SUPERSCRIPTS)
        return f"{text}^{self.parenthesize(power, precedence(term))}"

    def _print_Sum(self, term: sympy.Sum) -> str:
        sign = _reduction(term).replace("sum", "Σ")
        return f"{' '.join(f'{sign}_{index}' for index in reversed(term.variables))}({self._print(term.function)})"

    _print_Greatest = _print_Sum

    def _print_Piecewise(self, term: sympy.Piecewise) -> str:
        (first, test), (second, _) = term.args
        return f"{self._print(first)} if {self._print(test)} else {self._print(second)}"

    def _print_Relational(self, test: sympy.Rel) -> str:
        return f"{self._print(test.lhs)} {_RELATIONS.get(test.rel_op, test.rel_op)} {self._print(test.rhs)}"

    def _print_And(self, test: sympy.And) -> str:
        return " and ".join(f"({self._print(a)})" if isinstance(a, sympy.Or) else self._print(a) for a in test.args)

    def _print_Or(self, test: sympy.Or) -> str:
        return " or ".join(map(self._print, test.args))

    def _print_Not(self, test: sympy.Not) -> str:
        return f"not ({self._print(test.args[0])})"

    def _print_Function(self, term: sympy.Expr) -> str:
        name = {"Max": "max", "Min": "min", "Abs": "abs", "Mod": "mod", "KroneckerDelta": "δ"}.get(term.func.__name__)
        return f"{name or term.func.__name__}({', '.join(map(self._print, term.args))})"

    _print_LatticeOp = _print_Max = _print_Min = _print_Function

    def _print_MatrixBase(self, matrix: sympy.MatrixBase) -> str:
        rows = [f"[{', '.join(map(self._print, row))}]" for row in matrix.tolist()]
        return f"[{', '.join(rows)}]"

    def _print_Tuple(self, vector: sympy.Tuple) -> str:
        return f"[{', '.join(map(self._print, vector))}]"


class _Latex(LatexPrinter):
    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return latex_name(symbol.name)

    def _print_Float(self, number: sympy.Float) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", _digits(number))

    def _print_Indexed(self, term: sympy.Indexed) -> str:
        name, indices = latex_name(name_of(term)), ",".join(map(self._print, term.indices))
        bracketed = "_" in name or _is_quotient(term) or "(" in name
        return f"{name}[{indices}]" if bracketed else f"{{{name}}}_{{{indices}}}"

    def _print_Add(self, term: sympy.Add, order: str | None = None) -> str:
        return " ".join(latex_summands(term))

    def _print_Mul(self, term: sympy.Mul) -> str:
        sign, *sides = _fraction(term)
        top, bottom = (self._product(side, alone=bool(sides[1])) for side in sides)
        return rf"{sign}\frac{{{top or 1}}}{{{bottom}}}" if bottom else sign + top

    def _product(self, factors: list[sympy.Expr], alone: bool) -> str:
        if alone and len(factors) == 1:
            return self._print(factors[0])
        texts = []
        for n, each in enumerate(factors, 1):
            loose = each.is_Add or (isinstance(each, sympy.Sum | Greatest | sympy.Mod) and n < len(factors))
            texts.append(rf"\left({self._print(each)}\right)" if loose else self._print(each))
        return (
            texts[0] + "".join((r" \cdot " if t.lstrip("{")[0].isdigit() else r"\,") + t for t in texts[1:])
            if texts
            else ""
        )

    def _print_Pow(self, term: sympy.Pow) -> str:
        base, power = term.args
        if power.is_Rational and power < 0:
            return self._print_Mul(term)
        if power is sympy.S.Half:
            return rf"\sqrt{{{self._print(base)}}}"
        tight = ((base.is_Symbol or base.is_Indexed) and not _is_quotient(base)) or (base.is_Integer and base > 0)
        tight = tight or (base.is_Function and not isinstance(base, sympy.exp | sympy.Piecewise | sympy.Mod))
        text = self._print(base) if tight else rf"\left({self._print(base)}\right)"
        return f"{{{text}}}^{{{self._print(power)}}}"

    def _print_Sum(self, term: sympy.Sum) -> str:
        body = self._print(term.function)
        body = rf"\left({body}\right)" if term.function.is_Add or body.startswith("-") else body
        return rf"\{_reduction(term)}_{{{','.join(map(self._print, term.variables))}}} {body}"

    _print_Greatest = _print_Sum

    def _print_Piecewise(self, term: sympy.Piecewise) -> str:
        rows = ""
        while term.is_Piecewise:
            (first, test), (term, _) = term.args
            rows += rf"{self._print(first)} & \text{{if }} {self._print(test)} \\ "
        rows += rf"{self._print(term)} & \text{{else}}"
        return rf"\left\{{\begin{{array}}{{ll}} {rows} \end{{array}}\right\}}"

    def _print_KroneckerDelta(self, term: sympy.KroneckerDelta, exp: str | None = None) -> str:
        return rf"\delta_{{{','.join(map(self._print, term.args))}}}"

    def _print_Function(self, term: sympy.Function, exp: str | None = None) -> str:
        return rf"\operatorname{{{term.func.__name__}}}\left({', '.join(map(self._print, term.args))}\right)"

    def _print_Tuple(self, vector: sympy.Tuple) -> str:
        return rf"\left({', '.join(map(self._print, vector))}\right)"


def text(term: sympy.Expr) -> str:
    return _Text().doprint(term)


def latex(term: sympy.Expr) -> str:
    return _Latex({"mat_str": "pmatrix", "mat_delim": ""}).doprint(term)


def summands(term: sympy.Expr) -> list[sympy.Expr]:
    """Drift before noise, and a positive term first if there is one."""
    terms = sorted(term.as_ordered_terms() if term.is_Add else [term], key=_differential)
    lead = next((each for each in terms if not each.could_extract_minus_sign()), terms[0])
    if _differential(lead) == _differential(terms[0]):
        terms.insert(0, terms.pop(terms.index(lead)))
    return terms


def latex_summands(term: sympy.Expr) -> list[str]:
    first, *rest = map(latex, summands(term))
    return [first, *(f"- {each[1:]}" if each.startswith("-") else f"+ {each}" for each in rest)]


def _differential(term: sympy.Expr) -> int:
    """1 for a multiple of a step in time, 2 for one of a noise, else 0."""
    names = [name_of(each) for each in sympy.Mul.make_args(term) if each.is_Symbol or each.is_Indexed]
    return max((1 if name in ("dt", "ds") else 2 if re.match("d[A-Z]|ξ_", name) else 0 for name in names), default=0)


def _fraction(term: sympy.Expr) -> tuple[str, list[sympy.Expr], list[sympy.Expr]]:
    """The sign, and the factors above and below the line. Sums and differentials come last."""
    number, rest = term.as_coeff_Mul()
    top, bottom = sympy.fraction(abs(number)) if number.is_Rational else (abs(number), sympy.S.One)
    above, below = [top] * (top != 1), [bottom] * (bottom != 1)
    for each in sorted(
        rest.as_ordered_factors(), key=lambda a: (_differential(a), isinstance(a, sympy.Sum | Greatest))
    ):
        if each.is_Pow and each.exp.is_Rational and each.exp < 0:
            below.append(each.base if each.exp == -1 else sympy.Pow(each.base, -each.exp, evaluate=False))
        else:
            above.append(each)
    return "-" * bool(number.is_extended_negative), above, below


def _is_quotient(term: sympy.Expr) -> bool:
    """Whether this is the name of a derivative, which needs brackets to be a factor."""
    return (term.is_Symbol or term.is_Indexed) and bool({"/", " "} & set(name_of(term)))


def latex_name(name: str) -> str:
    if found := re.fullmatch(r"∇_(\S+) (.+)", name):
        return rf"\nabla_{{{latex_name(found[1])}}} {latex_name(found[2])}"
    if found := re.fullmatch(r"([∂δ])(.+)/[∂δ](.+)", name):
        sign = r"\partial" if found[1] == "∂" else r"\delta"
        return rf"\frac{{{sign} {latex_name(found[2])}}}{{{sign} {latex_name(found[3])}}}"
    if found := re.fullmatch(r"(.+)\((\w+)\)(′*)", name):
        return rf"{latex_name(found[1] + found[3])}(\mathrm{{{found[2]}}})"
    if name.endswith("′"):
        return "{" + latex_name(name.rstrip("′")) + "}" + "'" * (len(name) - len(name.rstrip("′")))
    stem, _, subscript = name.partition("_")
    if stem and subscript and (len(stem.removeprefix("d")) <= 1 or subscript.isdigit() or stem in _GREEK):
        return f"{{{latex_name(stem)}}}_{{{latex_name(subscript)}}}"
    if name in _GREEK:
        return f"{{\\{name}}}"
    letters = "".join(map(_letter, name))
    return letters if len(name) == 1 or name.isdigit() else rf"\mathit{{{letters}}}"


def _letter(letter: str) -> str:
    """Any letter in ASCII, which is all that every TeX can set."""
    if letter.isascii():
        return letter.replace("_", r"\_")
    words = unicodedata.name(letter, "").lower().replace("lamda", "lambda").split() or [""]
    greek = words[-1].capitalize() if "capital" in words else words[-1]
    if words[0] == "greek" and len(words) == 4 and greek in _GREEK:
        return f"{{\\{greek}}}"
    return r"\mathcal{A}" if letter == "𝒜" else rf"\langle\mathrm{{{ord(letter):04X}}}\rangle{{}}"


def latex_prose(words: str) -> str:
    def escaped(letter: str) -> str:
        if not letter.isascii():
            return f"${_letter(letter)}$"
        return _ESCAPES.get(letter, f"\\{letter}" if letter in "#$%&_{}" else letter if letter.isprintable() else " ")

    return "".join(map(escaped, words))

"""Text stays text: nothing in a spec, its data or its file's name becomes code or markup."""

import ast
import html.parser
import re
import shutil
import subprocess

import pytest

import ctlc
from ctlc.compiler.checker import check_file
from ctlc.compiler.target import find_target
from ctlc.package import package_files

# Any of these that got out of its quotes would leave MARK as code, or would not parse.
LINE = r"""'''MARK"MARK\N{x}{0}%s<script>MARK<b>&amp;$\MARK{_^$#~[red]MARK[bold]`|*""" + "\x1b[31m\\"
FILE = f'{LINE}"""\nMARK\n.ctl'
HEADING = "<i>MARK</i> $\\MARK$ [/red] '''{0} */"
SPEC = f"""\
# {LINE} \"\"\" */ MARK
param __import__[2] = csv("data.csv", "{HEADING}")  # {LINE}
param xp = 1
param numbers = 2
state _states = 1  # </pre>{LINE}
control exec
noise lambda
policy exec = -xp * _states * __import__[0] + numbers  # \"\"\"
horizon 1 steps 3
d_states = exec dt + dlambda
cost running = exec^2  # {LINE}
report __class__ = _states
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "data.csv").write_text(f'"{HEADING}",other\n1,0\n2,0\n')
    (folder / FILE).write_text(SPEC)
    return folder / FILE


@pytest.fixture(scope="module")
def result(spec):
    return ctlc.compile(spec).solve(paths=64)


def quoted_texts(source):
    """The strings in Python code, which must have MARK nowhere else."""
    tree = ast.parse(source)
    strings = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    texts = [node.value for node in strings]
    for node in strings:
        node.value = ""
    assert "MARK" not in ast.unparse(tree)
    return texts


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_package(spec, backend):
    files = package_files(check_file(spec), find_target(backend))
    generated = {name: content for name, content in files.items() if not name.startswith("_ctlc")}
    assert FILE in [text for name in generated if name.endswith(".py") for text in quoted_texts(files[name])]
    assert not [name for name in generated if "MARK" in name or (name.endswith(".cu") and b"MARK" in files[name])]


def test_an_exported_policy(result, tmp_path):
    result.policy.export_numpy(tmp_path / "made.py")
    assert FILE in quoted_texts(source := (tmp_path / "made.py").read_text())
    exec(source, scope := {})
    assert scope["policy"](0, [3.0]) == result.policy(0, [3.0]) == -1


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.markup, self.text = "", ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.markup += f"<{tag} {[name for name, _ in attributes]}>"

    def handle_data(self, data):
        self.text += data


def test_a_report_and_a_notebook(spec, result, tmp_path):
    from ctlc.notebook import problem_html

    result.write_report(tmp_path / "report.html")
    report, shown = (tmp_path / "report.html").read_text(), problem_html(ctlc.compile(spec))
    for page in map(Page, (report, result._repr_html_(), shown)):
        assert LINE in page.text and not re.search("(?i)<script|<i |mark", page.markup)
    assert SPEC.strip() in Page(report).text


def test_plot_labels(result, tmp_path):
    from matplotlib.text import Text

    labels = {each.get_text() for each in result.plot(tmp_path / "all.svg").findobj(Text)}
    assert {"State _states", "_states"} <= labels and not [each for each in labels if "$" in each or "MARK" in each]
    with pytest.raises(ctlc.SpecError):  # only names reach labels
        ctlc.compile(source="state $x$ = 0\nhorizon 1")


def test_latex(spec, tmp_path):
    document = ctlc.explain(spec).latex()
    assert "MARK" in document and r"\MARK" not in document and document.isascii() and "\x1b" not in document
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    (tmp_path / "all.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-1000:]


def test_the_terminal(spec, result, call):
    spec.with_name("wrong.ctl").write_text(f"state x = y  # {LINE}\n")
    lines = [["check", spec], ["run", spec, "--option", "paths=64"], ["explain", spec]]
    lines += [["check", spec.with_name("wrong.ctl")], ["run", spec.with_name(f"absent {LINE}")]]
    for line in lines:
        printed = "".join(call(list(map(str, line)))[1:])
        assert "[red]MARK[bold]" in printed and "\x1b" not in printed
    status, _, complaint = call(["run", "spec.ctl", "--[/red]"])
    assert status == 2 and "[/red]" in complaint

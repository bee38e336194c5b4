"""The `%%ctl` magic, in a real IPython shell."""

import sys

import pytest
from samples import DECAY, decay_mean


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shells = pytest.importorskip("IPython.core.interactiveshell")

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell puts its own there
    settings = pytest.importorskip("traitlets.config").Config({"HistoryManager": {"enabled": False}})
    shell = shells.InteractiveShell.instance(config=settings)
    assert shell.run_cell("%load_ext ctlc").success
    yield shell
    shell.cleanup()
    shells.InteractiveShell.clear_instance()


def test_a_cell_becomes_a_solver_that_shows_its_problem(shell):
    shown = shell.run_cell(f"%%ctl decay\n# <b>\n{DECAY}").result
    value = shell.run_cell("decay.solve(params={'noise_size': 0}, paths=2).value.mean").result
    assert value == pytest.approx(decay_mean())
    page = shell.display_formatter.format(shown)[0]["text/html"]
    assert "<td>x[2]</td>" in page and "simulate" in page and "&lt;b&gt;" in page and "<b>" not in page


def test_a_cell_can_show_its_mathematics(shell):
    shown = shell.run_cell(f"%%ctl --explain\n{DECAY}").result
    assert "$" in shell.display_formatter.format(shown)[0]["text/markdown"] and "solver" in shell.user_ns


def test_a_mistake_names_the_line_of_the_cell_with_no_traceback(shell, capsys):
    assert not shell.run_cell(f"%%ctl\n{DECAY.replace('-rate', '-rat')}").success
    out, err = capsys.readouterr()
    assert "line 8: rat is not declared" in err and "Traceback" not in out + err and "solver" not in shell.user_ns

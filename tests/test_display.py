"""Pictures, reports and tables: that they show the result's own numbers, and that a browser can open them."""

import base64
import dataclasses
import functools
import html.parser
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ctlc

pytest.importorskip("matplotlib").use("Agg")

SPECS = Path(__file__).parents[1] / "specs"
MARKUP = '<img src=x onerror="document.title=1"> & $x$'
REGULATOR = f"""
# </pre><script>document.title = 1</script>
param r = 1
state x = 2
control u
noise W
horizon 1 steps 10
dx = u dt + 0.5 dW
cost running = x^2 + r * u^2  # {MARKUP}
solve riccati
"""
ENDLESS = """
state x[3] = 1
control u
noise N[3] ~ normal(0, 1)
horizon inf
discount factor 0.9
next x = 0.5 * x + [u, 0, u] + N
cost running = x[0]^2 + x[2]^2 + u^2
solve riccati
"""


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture(scope="module")
def regulator():
    result = ctlc.compile(source=REGULATOR).solve(params={"r": 0.25})
    return dataclasses.replace(result, spec=dataclasses.replace(result.spec, name=MARKUP), warnings=[MARKUP])


def drawn(result, *kinds, **options):
    figure = result.plot(kinds=kinds or None, **options)
    return {axes.get_title("left"): axes for axes in figure.axes if axes.get_title("left")}


def tags(page):
    found, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_fans_and_the_policy_are_the_results_own(regulator):
    axes = drawn(regulator, paths=200)
    assert list(axes) == ["State x", "Control u", "Policy for u", "Cost of a path"]
    paths = regulator.simulate(paths=200)
    assert np.allclose(axes["State x"].lines[-1].get_xydata().T, [paths.t, np.median(paths.states["x"], axis=0)])
    for line in axes["Policy for u"].lines:
        t, (x, u) = float(line.get_label().removeprefix("t = ")), line.get_xydata().T
        assert np.allclose(u, regulator.policy(t, x[:, None])[:, 0])


def test_a_sequence_of_actions_gets_no_map_and_a_long_history_is_thinned(regulator):
    history = np.rec.fromarrays([np.arange(50_000), 1 / np.arange(1, 50_001)], names="iteration,value")
    axes = drawn(dataclasses.replace(regulator, paths=1, history=history), paths=20)
    assert "Control u" in axes and "Policy for u" not in axes
    iterations = axes["Convergence"].lines[0].get_xdata()
    assert len(iterations) <= 3000 and iterations[-1] == 49_999


def test_a_map_of_many_states_takes_those_that_matter():
    axes = drawn(ctlc.compile(source=ENDLESS).solve(), "value", "policy", paths=20)
    assert [(each.get_xlabel(), each.get_ylabel()) for each in axes.values()] == [("x[0]", "x[2]")] * 2


def test_eigenfunctions_are_drawn_over_the_stationary_law_also_after_loading(tmp_path):
    spec = "state x = 50\nnoise W\nhorizon inf step 0.05\ndx = (50 - x) dt + sqrt(2) dW\nbasis polynomial(x, 2)"
    ctlc.compile(source=spec).solve("spectrum", paths=256, length=200, count=2).save(tmp_path / "r.npz")
    x, values = drawn(ctlc.load_result(tmp_path / "r.npz"))["Eigenfunctions, by eigenvalue"].lines[0].get_xydata().T
    assert 46 < x[0] < 48 and 52 < x[-1] < 54 and abs(np.corrcoef(x, values)[0, 1]) > 0.99


def test_the_filter_is_drawn_against_the_truth():
    result = ctlc.compile(SPECS / "tracking.ctl").solve(params={"steps": 50, "horizon": 1}, particles=256)
    mean, truth = drawn(result)["Filter of p"].lines
    assert np.array_equal(mean.get_ydata(), result.mean[:, 1]) and np.array_equal(truth.get_ydata(), result.truth[:, 1])
    assert mean.get_xdata()[-1] == pytest.approx(1)


def test_pictures_go_by_the_fields_and_a_wild_trial_does_not_set_the_scale():
    values = [9, 5, 1e9, np.nan, *np.linspace(3, 2, 40)]
    result = ctlc.Result(
        "any",
        0,
        history=np.array(list(enumerate(values, 1)), [("iteration", int), ("value", float)]),
        regret=ctlc.Estimate(np.sqrt(np.arange(1, 5001)), np.ones(5000)),
        learned={"A": np.eye(2)},
        posterior={"mean": np.ones(4), "covariance": np.eye(4)},
        exponents=ctlc.Estimate(np.array([1.0, -2]), np.ones(2)),
        eigenvalues=ctlc.Estimate(np.array([0, -1 + 2j, -1 - 2j]), np.ones(3)),
        particles={"w": np.zeros((3, 5)), "b": np.ones((3, 5))},
    )
    axes = drawn(result)
    assert len(axes) == 7 and 9 < axes["Convergence"].get_ylim()[1] < 10
    episodes, regret = axes["Cumulative regret"].lines[0].get_xydata().T
    assert episodes[-1] == 5000 and np.allclose(regret**2, episodes)
    assert axes["Eigenvalues"].get_ylabel() == "imaginary part"


def test_a_picture_is_written_in_the_format_of_its_name(regulator, tmp_path):
    regulator.plot(tmp_path / "a.png", kinds="cost")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": "polcy"}, "did you mean policy"),
        ({"kinds": ["regret"]}, "no picture of the kind regret; it has states, controls, policy, cost"),
        ({"path": "a.doc"}, "must end in .png"),
        ({"columns": 0}, "columns must be"),
        ({"paths": -1}, "paths"),
    ],
)
def test_a_mistake_in_a_plot_is_named(regulator, options, message):
    with pytest.raises(ctlc.SpecError, match=message):
        regulator.plot(**options)


def test_without_matplotlib_a_plot_says_so_and_a_report_has_the_rest(regulator, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        with pytest.raises(ctlc.SpecError, match="pip install matplotlib"):
            regulator.plot()
        regulator.write_report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "pip install matplotlib" in page and "Hamiltonian" in page


def test_paths_that_blow_up_do_not_cost_the_report(regulator, tmp_path):
    def simulate(paths):
        raise ctlc.SolveError("the states blew up")

    dataclasses.replace(regulator, simulate=simulate).write_report(tmp_path / "r.html")
    assert (tmp_path / "r.html").read_text(encoding="utf-8").count("left out: the states blew up") == 1


@pytest.fixture(scope="module")
def report(regulator, tmp_path_factory):
    regulator.write_report(path := tmp_path_factory.mktemp("report") / "r.html")
    return path


def test_a_report_holds_everything_and_keeps_the_users_text_as_text(regulator, report):
    page = report.read_text(encoding="utf-8")
    assert f"{regulator.value.mean:.8g} ± 0" in page and "r = 0.25" in page and "∂H/∂u = " in page
    assert page.count(html.escape(MARKUP)) == 4  # the title, the heading, the warning and the spec
    links = [each.get("src") or each.get("href") for _, each in tags(page) if {"src", "href"} & each.keys()]
    assert len(links) == 5 and all(link.startswith("data:") for link in links)
    assert b">Policy for u</text>" in base64.b64decode(links[3].partition(",")[2])
    assert "script" not in {tag for tag, _ in tags(page)}


def test_the_table_for_notebooks_has_the_summarys_figures(regulator):
    table = regulator._repr_html_()
    assert f"{regulator.value.mean:.8g} ± 0" in table and "img" not in {tag for tag, _ in tags(table)}


def test_a_report_that_cannot_be_written_says_why(regulator, tmp_path):
    with pytest.raises(ctlc.SpecError, match="cannot write the report"):
        dataclasses.replace(regulator, simulate=None).write_report(tmp_path / "missing" / "r.html")
    assert not list(tmp_path.iterdir())


def test_a_compiled_package_reports_with_the_equations_of_its_docstring(call):
    Path("decay.ctl").write_text("state x = 1\nhorizon 1 steps 4\ndx = -x dt\ncost running = x^2")
    assert call("compile decay.ctl -o decay_solver")[0] == 0
    code = (
        "import sys; sys.modules['ctlc'] = None; from decay_solver import Result; Result('a', 0).write_report('r.html')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "∂H/∂x = 2·x - Y_x" in Path("r.html").read_text(encoding="utf-8")


@functools.cache
def browser():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.mark.skipif(not browser() or os.name != "posix", reason="needs Chromium")
def test_a_browser_shows_every_picture_and_nothing_overflows_a_narrow_window(report, tmp_path):
    # The report allows no script, so the probe is in a page around it.
    probe = """<iframe style="width: 420px" src="{}" onload="const page = this.contentDocument;
        document.body.textContent = 'found ' + [[...page.images].filter(each => each.naturalWidth > 100).length,
        page.title.length, page.documentElement.scrollWidth <= 420]"></iframe>"""
    (tmp_path / "probe.html").write_text(probe.format(report.as_uri()))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser(), *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    command.append((tmp_path / "probe.html").as_uri())
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            page = process.communicate(timeout=90)[0].decode()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # with its helper processes
            raise
    assert re.findall(r"found ([^<]*)", page) == [f"4,{len(MARKUP)},true"]

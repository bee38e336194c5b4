"""Runs the examples of the README and the docs, page by page, and follows their links.

A `ctl` block that starts with `# NAME.ctl` is saved under that name for the blocks after it.
"""

import importlib
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from conftest import has_gpu, has_torch
from samples import DECAY, ROOT, decay_mean
from test_notebook import shell  # noqa: F401

import ctlc
from ctlc.build import verify
from ctlc.compiler.checker import check_source
from ctlc.stdlib import algorithms

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SIZES = {"iterations": 5, "eval_paths": 512, "bound_paths": 16, "episodes": 8}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """Examples are tested for what they call, and not for their figures."""
    solve = ctlc.Solver.solve

    def briefly(self, /, algorithm=None, **options):
        known = algorithms.ALGORITHMS[algorithm or self._model.default].OPTIONS
        return solve(self, algorithm, **{name: size for name, size in SIZES.items() if name in known} | options)

    monkeypatch.setattr(ctlc.Solver, "solve", briefly)


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def a_real_plant(folder):
    """What the page on logs leaves to its reader: a room, and some days of its records."""
    random = np.random.default_rng(0)

    def run_the_plant(policy):
        rooms, powers = [18.0], []
        for step in range(24):
            powers.append(policy(step / 6, rooms[-1:])[0])
            rooms.append(rooms[-1] + (0.2 * (5 - rooms[-1]) + 6 * powers[-1]) / 6 + random.normal(0, 0.2))
        return np.array(rooms)[:, None], np.array(powers)[:, None]

    states, actions = map(np.array, zip(*(run_the_plant(lambda *_: random.random(1)) for _ in range(3)), strict=True))
    rows = [f"{n},{k / 6},{states[n, k, 0]},{actions[n, k % 24, 0]}" for n in range(3) for k in range(25)]
    (folder / "episodes.csv").write_text("\n".join(["episode,time,room,power", *rows]))
    return {"states": states, "actions": actions, "run_the_plant": run_the_plant}


def can_run(text):
    return (has_gpu() or "cuda" not in text) and (has_torch() or "torch" not in text)


def run_commands(call, text):
    """Where an example shows a command's output, a failure in it allows the exit status to say so."""
    for line in text.splitlines():
        if (found := re.match(r"(?:\$ |\.venv/bin/)?ctlc (.*)", line)) and can_run(line):
            shown = text.partition(f"{line}\n")[2].partition("$ ")[0] if line.startswith("$") else ""
            status, _, err = call(shlex.split(found[1], comments=True))
            assert status == ("fails" in shown), f"{line}\n{err}"


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "extending.md"], ids=lambda page: page.name)
def test_examples_run(page, call, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    scope, notebook = {"ctlc": ctlc, "np": np, **(a_real_plant(tmp_path) if page.name == "fit.md" else {})}, None
    run_commands(call, "\n".join(re.findall(r"`(ctlc compile specs/[^`]*)`", prose(page))))
    for language, text in blocks(page):
        if language == "ctl":
            if named := re.match(r"# (\w+\.ctl)", text):
                (tmp_path / named[1]).write_text(text, "utf-8")
            verify(check_source(text, folder=tmp_path))
        elif language == "python" and can_run(text):
            importlib.invalidate_caches()
            exec(compile(text, page.name, "exec"), scope)
        elif language == "ipython":
            notebook = notebook or request.getfixturevalue("shell")
            notebook.run_cell(text).raise_error()
        elif language in ("sh", "console") or (text.startswith(("$ ", "ctlc ")) and "SPEC" not in text):
            run_commands(call, text)
        else:
            assert not re.search(r"^horizon ", text, re.MULTILINE), "mark a spec as ctl, so that it is checked"
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_the_example_of_an_algorithm_runs(tmp_path, monkeypatch):
    for language, text in blocks(ROOT / "docs" / "extending.md"):
        if language == "python":
            file = tmp_path / text.splitlines()[0].removeprefix("# stdlib/")
            file.parent.mkdir()
            file.write_text(text)
    monkeypatch.setattr(algorithms, "__path__", [*algorithms.__path__, str(tmp_path / "algorithms")])
    monkeypatch.setitem(algorithms.ALGORITHMS, "tail", importlib.import_module("ctlc.stdlib.algorithms.tail"))
    tail = ctlc.compile(source=DECAY).solve("tail").reports["tail"]
    spread = 0.2 * (2 * 0.1 * sum(0.95 ** (2 * k) for k in range(10))) ** 0.5
    assert tail.mean == pytest.approx(decay_mean() + 1.645 * spread, abs=4 * tail.stderr)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_and_paths_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert "://" in link or (target.exists() and (not anchor or anchor in anchors(target))), link
    folders = "backends|benchmarks|compiler|ctlc|dsl|specs|stdlib|tests"
    for path in re.findall(rf"(?<![\w/])(?:{folders})/[\w/]+\.(?:py|ctl)\b", prose(page)):
        assert "NAME" in path or (ROOT / path).exists(), path


def test_the_indexes_are_complete():
    readme, index = prose(ROOT / "README.md"), prose(ROOT / "docs" / "algorithms.md")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in algorithms.ALGORITHMS if f"`{name}`" not in index] == []

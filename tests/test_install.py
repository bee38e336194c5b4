"""ctlc as users get it: from a wheel and from a git URL, run outside the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from samples import ROOT

SOURCES = ("backends", "compiler", "dsl", "specs", "stdlib")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses the layout of a POSIX virtual environment")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("ctlc", *SOURCES):
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """Built from the source distribution, which is therefore tested too."""
    built = tmp_path_factory.mktemp("built")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", built, checkout, cwd=built)
    return next(built.glob("*.whl"))


@pytest.fixture
def git_url(checkout):
    if not shutil.which("git"):
        pytest.skip("needs git")
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "ctlc", *SOURCES, "pyproject.toml", "README.md"], ["commit", "-m", "test"]):
        run("git", *settings, *command, cwd=checkout)
    return f"git+{checkout.as_uri()}"


def test_the_wheel_holds_every_source_file_and_only_under_ctlc(checkout, wheel):
    folders = [each for name in ("ctlc", *SOURCES) for each in os.walk(checkout / name)]  # links are not followed
    paths = [Path(folder, name).relative_to(checkout).as_posix() for folder, _, names in folders for name in names]
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {f"ctlc/{path.removeprefix('ctlc/')}" for path in paths}


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_an_installed_copy_solves_the_pendulum(origin, request, tmp_path):
    # The dependencies come from this environment. A plain path does not bring its editable install along.
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    next(home.glob("lib/*/site-packages")).joinpath("reused.pth").write_text("\n".join(site.getsitepackages()))
    python, offline = home / "bin" / "python", ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, request.getfixturevalue(origin), cwd=tmp_path)
    assert Path(run(python, "-c", "import ctlc; print(ctlc.__file__)", cwd=tmp_path)).is_relative_to(home)

    assert "<span" in run(python, "-m", "pygments", "-f", "html", ROOT / "specs" / "pendulum.ctl", cwd=tmp_path)
    run(home / "bin" / "ctlc", "examples", "pendulum", cwd=tmp_path)
    result = json.loads(run(home / "bin" / "ctlc", "run", "pendulum.ctl", "--json", cwd=tmp_path))
    assert result["value"]["mean"] == pytest.approx(1.09, rel=0.01)  # by dynamic programming on a grid
    run(home / "bin" / "ctlc", "compile", "pendulum.ctl", cwd=tmp_path)
    run(python, "-c", "from pendulum_solver import solve", cwd=tmp_path)

"""What is generated and compiled when, and that the cache never serves stale code."""

import pytest
from samples import DECAY, STEERING, decay_mean, output_of

import ctlc

IMPORTING = "import shared\nstate x = 1\nhorizon 2\nnext x = gain * x\ncost terminal = x\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CTLC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def kernel_files(cache):
    return {file: file.stat().st_mtime_ns for file in cache.glob("kernels_*/**/*") if file.suffix in (".py", ".o")}


def solved_elsewhere(spec, arguments=""):
    """The value from a new process, and which of the compiler's libraries it imported."""
    script = (
        f"import ctlc, sys; r = ctlc.compile({str(spec)!r}).solve(paths=64, {arguments});"
        "print(r.value.mean, *sorted({'lark', 'networkx', 'numba', 'sympy', 'torch'} & set(sys.modules)))"
    )
    value, *imported = output_of("-c", script).split()
    return float(value), imported


def test_new_params_horizons_and_steps_compile_nothing(cache, tmp_path):
    spec = tmp_path / "decay.ctl"
    spec.write_text(DECAY)
    assert "lark" in solved_elsewhere(spec)[1]
    compiled = kernel_files(cache)
    assert any(file.suffix == ".o" for file in compiled)

    value, imported = solved_elsewhere(spec, "params=dict(rate=1, horizon=2, steps=7, noise_size=0)")
    assert value == pytest.approx(decay_mean(rate=1, horizon=2, steps=7))
    assert imported == []

    spec.write_text("# edited\n" + DECAY.replace("0.5", "0.7").replace("0.2", "0").replace("1 steps 10", "3 steps 20"))
    assert solved_elsewhere(spec)[0] == pytest.approx(decay_mean(rate=0.7, horizon=3, steps=20))
    assert kernel_files(cache) == compiled


def test_a_warm_optimisation_needs_no_compiler(tmp_path):
    spec = tmp_path / "steering.ctl"
    spec.write_text(STEERING)
    cold = ctlc.compile(spec).solve(paths=64).value.mean
    assert solved_elsewhere(spec) == (cold, [])


def test_a_warm_riccati_needs_no_compiler(tmp_path):
    spec = tmp_path / "regulator.ctl"
    spec.write_text(STEERING.replace("learn u = 0", "control u") + "solve riccati")
    solved_elsewhere(spec)
    assert solved_elsewhere(spec) == (pytest.approx(2), [])


def test_no_algorithm_is_generated_before_it_is_solved_with(cache):
    ctlc.compile(source=STEERING)
    assert list(cache.glob("model_*")) and not list(cache.glob("kernels_*")) and not list(cache.glob("algorithm_*"))


def test_an_edited_import_is_noticed(tmp_path):
    (tmp_path / "main.ctl").write_text(IMPORTING)
    for gain in (2, 3, 2):
        (tmp_path / "shared.ctl").write_text(f"param gain = {gain}\n")
        assert ctlc.compile(tmp_path / "main.ctl").solve().value.mean == gain**2


def test_a_solver_keeps_the_spec_that_it_was_compiled_from(tmp_path):
    (tmp_path / "main.ctl").write_text(IMPORTING)
    (tmp_path / "shared.ctl").write_text("param gain = 2\n")
    cold, warm = (ctlc.compile(tmp_path / "main.ctl") for _ in range(2))
    for file in tmp_path.glob("*.ctl"):
        file.unlink()
    assert warm.solve().value.mean == cold.solve().value.mean == 4

"""All that needs a GPU: the marked tests, the same under compute-sanitizer, and the speed against tuned JAX.

Run: python benchmarks/gpu.py [--float64] [tests] [sanitizer] [speed]
"""

import os
import shutil
import subprocess
import sys

import torch
from timing import SPECS, best_time, report

import ctlc

ITERATIONS = 100
TESTS = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", str(SPECS.parent.parent / "tests")]


def run_tests() -> bool:
    return subprocess.run(TESTS, check=False).returncode == 0


def run_sanitizer() -> bool:
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit", file=sys.stderr)
        return False
    # Inside torch's large blocks of memory, an access beyond a tensor would go unseen.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    passed = True
    for tool in ("memcheck", "racecheck", "synccheck"):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *TESTS, "-k", "kernel_programs"]
        passed &= subprocess.run(command, env=environment, check=False).returncode == 0
    return passed


def workload_time(name: str, paths: int, precision: str, device: str = "cuda") -> float:
    """A whole solve, whose result has waited for the device. For langevin, that over its iterations."""
    solver = ctlc.compile(SPECS / f"{name}.ctl", backend="torch")
    options = {"iterations": ITERATIONS, "eval_paths": 2048} if name in ("pendulum", "dense") else {}
    seconds = best_time(lambda: solver.solve(device=device, paths=paths, precision=precision, **options), 2)
    return seconds / options.get("iterations", 1)


def run_speed() -> bool:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card
    import jax
    import peers

    if jax.default_backend() != "gpu":
        print('JAX does not see the GPU; run pip install "jax[cuda12]"', file=sys.stderr)
        return False
    precision = "float64" if "--float64" in sys.argv else "float32"
    jax.config.update("jax_enable_x64", precision == "float64")
    print(torch.cuda.get_device_name())
    for name, paths in [*peers.GPU_PATHS.items(), ("pendulum", 8192)]:
        ours = workload_time(name, paths, precision)
        torch.cuda.empty_cache()
        report(f"{name}, {paths} paths", precision, ours, peers.fastest(name, paths=paths))
    return True


STAGES = {"tests": run_tests, "sanitizer": run_sanitizer, "speed": run_speed}


def main(arguments: list[str]) -> int | str:
    if set(arguments) - {*STAGES, "--float64"}:
        return __doc__
    if not torch.cuda.is_available():
        return "there is no CUDA device, so nothing was run"
    failed = [name for name in [each for each in arguments if each in STAGES] or STAGES if not STAGES[name]()]
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""All that needs a GPU: the marked tests, the same under compute-sanitizer, and the speed against tuned JAX.

Run: python benchmarks/gpu.py [--float64] [tests] [sanitizer] [speed]
"""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import torch
from timing import SPECS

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


def run_speed() -> bool:
    """The main workloads at sizes that fill a card, and then every algorithm."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card
    import jax
    import peers
    from tables import Settings, print_table, ratios
    from workloads import every_workload

    if jax.default_backend() != "gpu":
        print('JAX does not see the GPU; run pip install "jax[cuda12]"', file=sys.stderr)
        return False
    workloads = {workload.name: workload for workload in every_workload()}
    large = [
        replace(
            workloads[name],
            work=f"with {paths:,} paths",
            options=workloads[name].options | {"paths": paths},
            rival=partial(peers.fastest, name, paths=paths),
        )
        for name, paths in peers.GPU_PATHS.items()
    ]
    precision = "float64" if "--float64" in sys.argv else "float32"
    print(torch.cuda.get_device_name())
    print_table(ratios.rows(Settings([*large, *workloads.values()], [precision], "torch", "cuda")))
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

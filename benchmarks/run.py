"""Times ctlc against tuned JAX. Run: python benchmarks/run.py [workload...]"""

import argparse
import functools

import jax
from timing import report
from workloads import every_workload

import ctlc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workloads", nargs="*")
parser.add_argument("--precision", choices=["float32", "float64"])
arguments = parser.parse_args()
for workload in every_workload():
    if workload.name in (arguments.workloads or [workload.name]):
        solver = ctlc.compile(workload.file, consts=workload.consts)
        for precision in [arguments.precision] if arguments.precision else ["float32", "float64"]:
            jax.config.update("jax_enable_x64", precision == "float64")
            solve = functools.partial(solver.solve, workload.algorithm, precision=precision, **workload.options)
            report(workload.name, precision, workload.timed(solve), workload.rival())

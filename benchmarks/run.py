"""Times ctlc against its rivals, and prints tables in Markdown. Run nothing else meanwhile."""

import argparse
import importlib
import os

import avx2

TABLES = ("ratios", "accuracy", "libraries", "startup", "scaling", "latency")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of tables ({', '.join(TABLES)}) or of workloads")
    parser.add_argument("--precision", choices=["float32", "float64"], help="by default, both")
    parser.add_argument("--backend", default="numba")
    parser.add_argument("--device")
    parser.add_argument("--avx2", action="store_true", help="as on a processor without AVX-512")
    given = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if given.avx2:
        avx2.restrict()

    from tables import Settings, print_table
    from workloads import every_workload

    workloads = {workload.name: workload for workload in every_workload()}
    if unknown := set(given.names) - {*TABLES, *workloads}:
        parser.error(f"nothing is called {', '.join(unknown)}; the workloads are {', '.join(workloads)}")
    chosen = [workloads[name] for name in given.names if name in workloads]
    precisions = [given.precision] if given.precision else ["float32", "float64"]
    settings = Settings(chosen or list(workloads.values()), precisions, given.backend, given.device)
    for name in [name for name in TABLES if name in given.names] or (TABLES[:1] if chosen else TABLES):
        print(f"\n## {name}\n")
        print_table(importlib.import_module(f"tables.{name}").rows(settings))


if __name__ == "__main__":
    main()

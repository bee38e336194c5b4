"""The algorithms by name.

Each is a module here with `objection(problem)`, which says why a problem does not suit it, and
`plan(problem, target)`. Its driver, with `OPTIONS` and `solve(run)`, has the same name under `runtime/`.
"""

from ctlc.stdlib import langevin, simulate

# Without a `solve` line, the first that suits the problem runs.
ALGORITHMS = {"simulate": simulate, "langevin": langevin}

"""What solvers need at run time. Compiled packages carry a copy of this folder."""

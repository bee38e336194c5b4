"""The numba back end, as the compiler sees it."""

from ctlc.backends.numba.printer import emit
from ctlc.compiler.target import Target

TARGET = Target(
    name="numba",
    emit=emit,
    runtime="ctlc.backends.numba.runtime",
    requires=("numpy", "scipy", "numba"),
    stores_activations=True,
)

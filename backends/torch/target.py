"""The torch back end, as the compiler sees it."""

from __future__ import annotations

from collections.abc import Sequence

from ctlc.backends.torch.tensor_printer import tensor_source
from ctlc.compiler.program import Kernel
from ctlc.compiler.target import Target


def emit(kernels: Sequence[Kernel], root: str) -> dict[str, str]:
    entries = [f"    {k.name!r}: TorchKernel({k.name}_kernel, {k.name}_memory, {k.signature()!r}),\n" for k in kernels]
    parts = [
        '"""Kernels as tensor operations, with a last dimension over paths."""\n\n'
        f"from {root}.backends.torch.runtime.opening import TorchKernel, open_torch\n"
        f"from {root}.stdlib.runtime.device import Signature",
        *map(tensor_source, kernels),
        f"KERNELS = {{\n{''.join(entries)}}}",
        "def open_device(name):\n    return open_torch(KERNELS, name)\n",
    ]
    return {"kernels.py": "\n\n\n".join(parts)}


TARGET = Target(
    emit=emit,
    runtime="ctlc.backends.torch.runtime",
    requires=("numpy", "scipy", "torch"),
    stores_activations=False,  # a GPU computes tanh faster than it reads memory
)

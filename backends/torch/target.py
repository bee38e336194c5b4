"""The torch back end, as the compiler sees it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ctlc.backends.torch.cuda_memory import place
from ctlc.backends.torch.cuda_printer import cuda_source
from ctlc.compiler.program import Kernel
from ctlc.compiler.target import Target
from ctlc.compiler.tensor_code import tensor_source


def emit(kernels: Sequence[Kernel], root: str) -> dict[str, str]:
    """`kernels.py` for the CPU, and for a GPU a `.cu` file for each kernel, with the headers that they include."""
    files = {file.name: file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.cuh"))}
    entries = []
    for kernel in kernels:
        name, placement = kernel.name, place(kernel)
        files[f"{name}.cu"] = cuda_source(placement)
        scratch = [buffer.shape for buffer in placement.scratch]
        entries.append(f"    {name!r}: TorchKernel({name}_kernel, {name}_memory, {scratch}, {kernel.signature()!r}),\n")
    parts = [
        '"""Kernels as tensor operations, with a last dimension over paths. A GPU runs the .cu files instead."""\n\n'
        f"from {root}.backends.torch.runtime.opening import TorchKernel, open_torch\n"
        f"from {root}.stdlib.runtime.device import Signature",
        *map(tensor_source, kernels),
        f"KERNELS = {{\n{''.join(entries)}}}",
        "def open_device(name):\n    return open_torch(KERNELS, __file__, name)\n",
    ]
    return {"kernels.py": "\n\n\n".join(parts), **files}


TARGET = Target(
    name="torch",
    emit=emit,
    runtime="ctlc.backends.torch.runtime",
    requires=("numpy", "scipy", "torch"),
    stores_activations=False,  # a GPU computes tanh faster than it reads memory
)

"""A back end in plain numpy, written as a third party would. The .dist-info folder stands for its installation."""

from ctlc.compiler.target import Target
from ctlc.compiler.tensor_code import tensor_source

HEADER = """\
from ctlc.stdlib.runtime.device import Signature
from plain_backend.runtime import Plain"""


def emit(kernels, root):
    entries = "".join(f"    {each.name!r}: ({each.name}_kernel, {each.signature()!r}),\n" for each in kernels)
    opening = "def open_device(name):\n    return Plain(KERNELS)\n"
    return {"kernels.py": "\n\n\n".join([HEADER, *map(tensor_source, kernels), f"KERNELS = {{\n{entries}}}", opening])}


TARGET = Target("plain", emit, "plain_backend.runtime", requires=("numpy", "scipy"), stores_activations=True)

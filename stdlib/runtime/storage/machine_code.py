"""Functions that numba compiles, kept as object files that llvmlite loads.

Importing and starting numba takes longer than a small solve, so only a miss does. numba's own cache would also run a
damaged file, miss an edit to another module, and fail a solve if the disk is full.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from .sealed import read_sealed, write_sealed

Definition = Callable[[], Callable[..., bool]]  # imports what a function calls, and returns the function

_DATA_OFFSET = object.__basicsize__  # numpy's binary interface puts an array's data first after the object's head
_ENTRY = "entry"
_compiling = threading.Lock()


@functools.cache
def processor() -> tuple[str, str]:
    """LLVM's name and features for the processor, which numba's variables override."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        with contextlib.suppress(RuntimeError):  # LLVM cannot tell on every system
            features = llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features or ""


def address(array: np.ndarray) -> ctypes.c_void_p:
    """Valid while the array lives. `array.ctypes` takes ten times as long, which a short launch would notice."""
    return ctypes.c_void_p.from_address(id(array) + _DATA_OFFSET)


def native(
    define: Definition, arrays: Sequence[str], integers: int, primitives: Path, brief: bool = False
) -> Callable[..., bool]:
    """A function of the addresses of contiguous arrays with these types, and then of some integers.

    `primitives` is the folder of the modules that it calls. Other threads run during a call, unless it is `brief`.
    """
    source = Path(define.__code__.co_filename)
    key = hashlib.sha256(repr((llvmlite.__version__, processor(), define.__name__, arrays)).encode())
    for file in (source, Path(__file__), *sorted(primitives.glob("*.py"))):
        key.update(_digest(file))
    files = [folder / f"{define.__name__[:40]}-{key.hexdigest()[:32]}.o" for folder in _folders(source)]
    with _compiling:
        code = next(filter(None, map(read_sealed, files)), None)
        if code is None:
            code, stands_alone = _compiled(define(), arrays, integers)
            if stands_alone:
                any(write_sealed(file, code) for file in files)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
    kind = ctypes.PYFUNCTYPE if brief else ctypes.CFUNCTYPE
    prototype = kind(ctypes.c_bool, *[ctypes.c_void_p] * len(arrays), *[ctypes.c_int64] * integers)
    function: Any = prototype(engine.get_function_address(_ENTRY))
    function.engine = engine  # which owns the code's memory
    return function


def _digest(file: Path) -> bytes:
    try:
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:  # it has been deleted since it was imported, so nothing may be shared
        return os.urandom(32)


def _folders(source: Path) -> list[Path]:
    """Beside the source, and a place for a package that is installed where its user cannot write."""
    own = os.environ.get("CTLC_CACHE_DIR") or os.path.expanduser("~/.cache/ctlc")
    return [source.parent / "__pycache__", Path(own, "machine_code")]


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(name, features, opt=3, jit=True)


def _compiled(function: Callable[..., bool], arrays: Sequence[str], integers: int) -> tuple[bytes, bool]:
    """The object file, and whether it calls nothing that only a process with numba has."""
    import numba

    pointers = [numba.types.CPointer(numba.from_dtype(np.dtype(each))) for each in arrays]
    signature = numba.boolean(*pointers, *[numba.int64] * integers)
    compiled = numba.cfunc(signature, _nrt=False, error_model="numpy")(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = _ENTRY
    called = [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
    return _machine().emit_object(module), all(hasattr(ctypes.pythonapi, name) for name in called)

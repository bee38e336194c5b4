"""Functions that numba or LLVM compiles, kept as object files that llvmlite loads.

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
from llvmlite import ir

from .sealed import read_sealed, write_sealed

Definition = Callable[[], Callable[..., bool]]  # imports what a function calls, and returns the function
Native = Callable[[bytes, int], bool]
Finder = Callable[[str, Any], Any]  # gives a function by its name and its ctypes prototype

_DATA_OFFSET = object.__basicsize__  # numpy's binary interface puts an array's data first after the object's head
_PROTOTYPE = (ctypes.c_bool, ctypes.c_void_p, ctypes.c_int64)
_compiling = threading.Lock()


@functools.cache
def processor() -> tuple[str, str]:
    """LLVM's name and features for the processor, which numba's variables override."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        with contextlib.suppress(RuntimeError):  # LLVM cannot tell on every system
            features = llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features or ""


def native(define: Definition, arrays: Sequence[str], integers: int, primitives: Path) -> Native:
    """Compiles a function of contiguous arrays with these types and then of some integers, k arguments in all.

    It is called with a block of 2k 64-bit words, as `argument_block` packs them, and a number n. Argument i is word i,
    moved on by n times word k + i. An array's word is its `id`, which is much quicker to find than its address, and it
    moves by bytes. `primitives` is the folder of the modules that it calls. Other threads run during a call.
    """
    code = _kept(define, arrays, primitives, lambda: _compiled(define(), arrays, integers))
    return _loaded(code)("unpacking", ctypes.CFUNCTYPE(*_PROTOTYPE))


def brief_native(
    beside: Callable[..., Any], write: Callable[[], str], arrays: Sequence[str], integers: int, primitives: Path
) -> Native:
    """As `native`, for the function "entry" in some assembly language. No other thread runs during a call.

    The text may depend only on `primitives` and on the file that defines `beside`.
    """
    code = _kept(beside, arrays, primitives, lambda: _optimised(write(), arrays, integers))
    return _loaded(code)("unpacking", ctypes.PYFUNCTYPE(*_PROTOTYPE))


def _kept(function: Callable[..., Any], arrays: Sequence[str], primitives: Path, make: Callable[[], Any]) -> bytes:
    """The object file of the module that `make` gives."""
    source, name = Path(function.__code__.co_filename), function.__name__
    key = hashlib.sha256(repr((llvmlite.__version__, processor(), name, arrays)).encode())
    for file in (source, Path(__file__), *sorted(primitives.glob("*.py"))):
        key.update(_digest(file))
    files = [folder / f"{name[:40]}-{key.hexdigest()[:32]}.o" for folder in _folders(source)]
    with _compiling:
        code = next(filter(None, map(read_sealed, files)), None)
        if code is None:
            code = _machine().emit_object(module := make())
            if _stands_alone(module):
                any(write_sealed(file, code) for file in files)
    return code


def assembled(text: str) -> Finder:
    """Of LLVM's assembly language."""
    return _loaded(_machine().emit_object(llvm.parse_assembly(text)))


def _loaded(code: bytes) -> Finder:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()

    def find(name: str, prototype: Any) -> Any:
        function = prototype(engine.get_function_address(name))
        function.engine = engine  # which owns the code's memory
        return function

    return find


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


def _compiled(function: Callable[..., bool], arrays: Sequence[str], integers: int) -> Any:
    import numba

    pointers = [numba.types.CPointer(numba.from_dtype(np.dtype(each))) for each in arrays]
    signature = numba.boolean(*pointers, *[numba.int64] * integers)
    compiled = numba.cfunc(signature, _nrt=False, error_model="numpy")(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = "entry"
    module.link_in(llvm.parse_assembly(_unpacking(len(arrays), integers)))
    if not _stands_alone(module):
        _drop_unreachable_errors(module)
    return module


def _optimised(text: str, arrays: Sequence[str], integers: int) -> Any:
    module, machine = llvm.parse_assembly(text), _machine()
    module.link_in(llvm.parse_assembly(_unpacking(len(arrays), integers)))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.get_function("entry").linkage = "internal"
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return module


def _stands_alone(module: Any) -> bool:
    """Whether it calls nothing that only a process with numba has."""
    called = [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
    return all(hasattr(ctypes.pythonapi, name) for name in called)


def _drop_unreachable_errors(module: Any) -> None:
    """numba tests each call for an exception. LLVM sees that there can be none only in functions that are internal."""
    for function in module.functions:
        if not function.is_declaration and function.name != "unpacking":
            function.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))


def _unpacking(arrays: int, integers: int) -> str:
    module, word, count = ir.Module(), ir.IntType(64), arrays + integers
    pointer, truth = ir.PointerType(), ir.IntType(8)
    entry = ir.Function(module, ir.FunctionType(ir.IntType(1), [pointer] * arrays + [word] * integers), "entry")
    function = ir.Function(module, ir.FunctionType(truth, [pointer, word]), "unpacking")
    builder, (block, n) = ir.IRBuilder(function.append_basic_block()), function.args
    words = [builder.load(builder.gep(block, [word(i)], source_etype=word), typ=word) for i in range(2 * count)]
    for i in range(arrays):
        words[i] = builder.load(builder.inttoptr(builder.add(words[i], word(_DATA_OFFSET)), pointer), typ=word)
    values = [builder.add(words[i], builder.mul(n, words[count + i])) for i in range(count)]
    pointers = [builder.inttoptr(each, pointer) for each in values[:arrays]]
    builder.ret(builder.zext(builder.call(entry, pointers + values[arrays:]), truth))
    return str(module)

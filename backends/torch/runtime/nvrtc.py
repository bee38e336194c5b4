"""Compiles CUDA C with NVRTC, which needs no device, and keeps the machine code on disk."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from ....stdlib.runtime.errors import SolveError
from .opening import NEEDS_BINDINGS

_TYPES = {"float32": "float", "float64": "double"}
_CHECKSUM = 32  # bytes at the start of a cached file


def compiled(file: Path, precision: str, capability: int) -> bytes:
    """The code of a `.cu` file for a compute capability such as 90. Headers and the cache are in its folder."""
    try:
        version, known = _checked(nvrtc.nvrtcVersion()), _checked(nvrtc.nvrtcGetSupportedArchs())[0]
    except (RuntimeError, OSError):  # the bindings load the library on their first call
        raise SolveError(NEEDS_BINDINGS) from None
    if capability < min(known):
        raise SolveError(f"this GPU is too old for NVRTC {version[0]}; install an older CUDA, or choose the device cpu")
    # For a device that NVRTC does not know yet, the driver finishes the compilation from PTX.
    native, nearest = capability in known, max(each for each in known if each <= capability)
    options = [f"--gpu-architecture={'sm' if native else 'compute'}_{nearest}", f"-DREAL={_TYPES[precision]}"]
    source, headers = file.read_bytes(), {each.name: each.read_bytes() for each in sorted(file.parent.glob("*.cuh"))}
    key = hashlib.sha256(repr((version, options, source, headers)).encode()).hexdigest()[:32]
    cached = file.parent / "__pycache__" / f"{file.stem}.{key}.{'cubin' if native else 'ptx'}"
    with contextlib.suppress(OSError):
        stored = cached.read_bytes()
        if hashlib.sha256(stored[_CHECKSUM:]).digest() == stored[:_CHECKSUM]:
            return stored[_CHECKSUM:]
    code = _compile(file.name, source, headers, options, native)
    with contextlib.suppress(OSError):  # a package in a read-only folder compiles once a process
        cached.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as drafts:
            Path(drafts, cached.name).write_bytes(hashlib.sha256(code).digest() + code)
            os.replace(Path(drafts, cached.name), cached)
    return code


def _compile(name: str, source: bytes, headers: dict[str, bytes], options: list[str], native: bool) -> bytes:
    names, flags = [each.encode() for each in headers], [each.encode() for each in (*options, "--std=c++17")]
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source, name.encode(), len(names), list(headers.values()), names))

    def fetched(size: Any, content: Any) -> bytes:
        buffer = bytearray(_checked(size(program))[0])
        _checked(content(program, buffer))
        return bytes(buffer)

    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetched(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise SolveError(f"NVRTC could not compile {name}:\n{log.rstrip(chr(0))}")
        if native:
            return fetched(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return fetched(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise SolveError(f"NVRTC failed with {returned[0].name}")
    return returned[1:]

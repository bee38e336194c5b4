"""Numbers, texts, arrays and containers of them, as a zip of one JSON file and .npy files. Nothing is pickled."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import math
import os
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import SpecError

File = str | os.PathLike[str]
CONTENTS = "contents.json"
_SMALLEST_SHARED = 4096  # bytes; equal arrays of this size are stored once


def _no_object(value: Any, *_: str) -> Any:
    raise TypeError(f"a {type(value).__name__} cannot be stored")


class Archive:
    def __init__(self, arrays: dict[str, np.ndarray] | None = None) -> None:
        self._arrays = arrays or {}
        self._names: dict[tuple, str] = {}  # by content

    def store(self, value: Any, name: str, other: Callable[[Any, str], Any] = _no_object) -> Any:
        """The JSON for a value. Its arrays are kept under `name`, and `other` gives the JSON for any other type."""
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, complex):
            return {"complex": repr(value)}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return {"array": self._keep(value, name)}
        if isinstance(value, list | tuple):
            items = [self.store(each, f"{name}/{n}", other) for n, each in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": {key: self.store(each, f"{name}/{key}", other) for key, each in value.items()}}
        return other(value, name)

    def fetch(self, stored: Any, other: Callable[[Any], Any] = _no_object) -> Any:
        """The inverse of `store`."""
        match stored:
            case list():
                return [self.fetch(each, other) for each in stored]
            case {"float": text}:
                return float(text)
            case {"complex": text}:
                return complex(text)
            case {"array": name}:
                return self._arrays[name].copy()
            case {"tuple": items}:
                return tuple(self.fetch(items, other))
            case {"dict": items}:
                return {key: self.fetch(each, other) for key, each in items.items()}
            case dict():
                return other(stored)
        return stored

    def _keep(self, array: np.ndarray, name: str) -> str:
        name = "".join(c if c.isalnum() or c in "/_" else "-" for c in name)[:200]
        while name in self._arrays:
            name += "+"
        if array.nbytes >= _SMALLEST_SHARED:
            name = self._names.setdefault((array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()), name)
        self._arrays[name] = array
        return name

    def packed(self, contents: Mapping[str, Any]) -> bytes:
        """The same values always give the same bytes."""
        packed, text = io.BytesIO(), json.dumps({**contents, "arrays": len(self._arrays)}, indent=1)
        with zipfile.ZipFile(packed, "w") as file:
            file.writestr(zipfile.ZipInfo(CONTENTS), text, zipfile.ZIP_DEFLATED)
            for name, array in self._arrays.items():
                member = io.BytesIO()
                np.lib.format.write_array(member, array, allow_pickle=False)
                file.writestr(zipfile.ZipInfo(f"{name}.npy"), member.getvalue())
        return packed.getvalue()

    @classmethod
    def read(cls, stream: IO[bytes]) -> tuple[Archive, Any]:
        """The arrays and the JSON. Each member is read whole, which tests its checksum."""
        with zipfile.ZipFile(stream) as file:
            contents = json.loads(file.read(CONTENTS))
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(file.read(name)), allow_pickle=False)
                for name in file.namelist()
                if name.endswith(".npy")
            }
        if len(arrays) != contents.get("arrays", len(arrays)):
            raise ValueError("an array is missing")
        return cls(arrays), contents


def write_whole(file: File, content: bytes, what: str) -> None:
    """An earlier file is replaced whole or not at all."""
    if not isinstance(file, str | os.PathLike):
        raise SpecError(f"give the path of a file for {what}, not {file!r:.60}")
    try:
        path = Path(os.path.realpath(file))
        if path.exists() and not path.is_file():
            raise SpecError(f"cannot write {what} to {file}: it is not an ordinary file")
        replace_whole(path, content, durable=True)
    except (OSError, ValueError) as error:
        if isinstance(error, SpecError):
            raise
        raise SpecError(f"cannot write {what} to {file}: {getattr(error, 'strerror', None) or error}") from None


def replace_whole(path: Path, content: bytes, durable: bool) -> None:
    """A `durable` file is on the disk before it takes the earlier one's place, so it survives a loss of power."""
    with tempfile.TemporaryDirectory(prefix=".ctlc-", dir=path.parent) as folder:
        with (draft := Path(folder, "draft")).open("wb") as stream:
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)

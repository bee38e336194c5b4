"""Files that can be made again, such as machine code. Each ends in a checksum, so a damaged one reads as missing."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

from .archive import replace_whole


def read_sealed(file: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        whole = file.read_bytes()
        if whole[-32:] == _seal(file, whole[:-32]):
            return whole[:-32]
    return None


def write_sealed(file: Path, content: bytes) -> bool:
    """Returns whether it could."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_whole(file, content + _seal(file, content), durable=False)
    except OSError:
        return False
    return True


def _seal(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + content).digest()

"""A spec with everything that it read, so that it can be compiled again anywhere."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from .storage.archive import Archive


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    name: str  # of its file, as messages show it
    text: str
    imports: dict[str, str]  # the text of each imported file, but for those of the standard library
    tables: dict[str, np.ndarray]  # what each call of csv or npy gave
    consts: dict[str, np.ndarray]  # those that were overridden

    def __repr__(self) -> str:
        return f"<spec {self.name}>"

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all but the name."""
        arrays = [
            (name, values.shape, hashlib.sha256(values.astype("<f8").tobytes()).hexdigest())
            for group in (self.tables, self.consts)
            for name, values in sorted(group.items())
        ]
        return hashlib.sha256(json.dumps([self.text, self.imports, arrays], sort_keys=True).encode()).hexdigest()

    def stored(self, archive: Archive) -> dict[str, Any]:
        return {
            each.name: archive.store(getattr(self, each.name), f"spec/{each.name}") for each in dataclasses.fields(self)
        }

    @classmethod
    def fetched(cls, archive: Archive, stored: dict[str, Any]) -> Spec:
        return cls(**{name: archive.fetch(each) for name, each in stored.items()})

    def packed(self) -> bytes:
        archive = Archive()
        return archive.packed({"spec": self.stored(archive)})

    @classmethod
    def unpacked(cls, content: bytes) -> Spec:
        archive, contents = Archive.read(io.BytesIO(content))
        return cls.fetched(archive, contents["spec"])

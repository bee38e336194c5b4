"""Identifiers for generated code that keep the user's names and can never be anything but identifiers."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Hashable, Iterable

_LONGEST = 40


class Names:
    """Hands out distinct ASCII identifiers, the same one each time for the same thing."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._given: dict[Hashable, str] = {}
        self._counts: dict[str, int] = {}

    def of(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(wish)
        return self._given[thing]

    def fresh(self, wish: str) -> str:
        stem = re.sub(r"[\W_]+", "_", "".join(map(_spell, wish)), flags=re.ASCII).strip("_")[:_LONGEST] or "v"
        name = stem = f"v{stem}" if stem[0].isdigit() else stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def _spell(character: str) -> str:
    """σ as sigma, é as e."""
    if character.isascii():
        return character
    return unicodedata.name(character, "u").split(" WITH ")[0].split()[-1].lower()

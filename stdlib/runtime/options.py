"""Checks the options of a solve. A rule returns the value to use, or raises ValueError with what it must be."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

Rule = Callable[[Any], Any]


def _number(value: Any) -> Any:
    value = value[()] if isinstance(value, np.ndarray) else value
    return value if isinstance(value, int | float | numbers.Real) and not isinstance(value, bool) else math.nan


def whole(least: int, most: int) -> Rule:
    def rule(value: Any) -> int:
        number = _number(value)
        if not (least <= number <= most and number == int(number)):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(number)

    return rule


def positive(value: Any) -> float:
    if not 0 < _number(value) < math.inf:
        raise ValueError("a positive number")
    return float(value)


def one_of(*choices: str) -> Rule:
    def rule(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(" or ".join(f'"{choice}"' for choice in choices))
        return value

    return rule


PATH_COUNT = whole(1, 2**32 - 128)  # a path's number is one word of the generator's counter
COMMON: dict[str, Rule] = {"seed": whole(0, 2**63 - 1), "paths": PATH_COUNT, "precision": one_of("float32", "float64")}

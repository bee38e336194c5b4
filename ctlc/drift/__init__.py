"""Tests a candidate V against the Donsker-Varadhan drift condition (DV3) on sampled states.

The condition is H(V) <= -delta W + b 1_C, with W coercive and C compact. H(V) is log(P e^V) - V for a chain, and
L V + |sigma' grad V|^2 / 2 for a diffusion. Some such W exists if and only if H(V) tends to -inf in every direction.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ctlc.drift.candidate import Candidate, with_candidate
from ctlc.drift.search import sample
from ctlc.drift.verdict import Verdict, judge

__all__ = ["Verdict", "check_drift"]


def check_drift(spec: Path, expression: str, consts: Mapping[str, Any] | None = None) -> Verdict:
    """`expression` may use the spec's states, params and lets."""
    with np.errstate(all="ignore"):
        candidate = Candidate(with_candidate(spec, expression, consts or {}))
        return judge(sample(candidate), candidate.names)

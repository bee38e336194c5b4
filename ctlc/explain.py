"""`ctlc.explain`. Importing this module is cheap: the compiler and sympy come with the first call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctlc.arguments import require_spec

if TYPE_CHECKING:
    from ctlc.explanation import Explanation


def explain(
    path: str | os.PathLike[str] | None = None, *, source: str | None = None, consts: Mapping[str, Any] | None = None
) -> Explanation:
    """The mathematics of a spec, given as a file or as text. `consts` overrides its `const` lines."""
    from ctlc.compiler.checker import check_file, check_source
    from ctlc.explanation import Explanation

    require_spec("explain", path, source, consts)
    return Explanation(check_source(source or "", consts=consts) if path is None else check_file(Path(path), consts))

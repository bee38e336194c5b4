"""`ctlc.explain`. Importing this module is cheap: the compiler and sympy come with the first call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctlc.explanation import Explanation


def explain(
    path: str | os.PathLike[str] | None = None, *, source: str | None = None, consts: Mapping[str, Any] | None = None
) -> Explanation:
    """The mathematics of a spec, given as a file or as text. `consts` overrides its `const` lines."""
    from pathlib import Path

    from ctlc.compiler.checker import check_file, check_source
    from ctlc.explanation import Explanation
    from ctlc.stdlib.runtime.errors import SpecError

    if (path is None) == (source is None) or not isinstance(source, str | None):
        raise SpecError('explain takes either the path of a spec or its text, as source="..."')
    if not isinstance(path, str | os.PathLike | None) or (isinstance(path, str) and "\n" in path):
        raise SpecError('the first argument of explain is the path of a spec; give its text as source="..."')
    if not isinstance(consts, Mapping | None):
        raise SpecError('consts must map names to values, as in consts={"d": 10}')
    return Explanation(check_source(source or "", consts=consts) if path is None else check_file(Path(path), consts))

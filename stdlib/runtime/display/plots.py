"""Draws a result's pictures with matplotlib, which is optional."""

from __future__ import annotations

import contextlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..errors import SolveError, SpecError
from ..model import unknown
from ..options import whole
from ..result import Result
from ..storage.archive import File, write_whole
from .marks import BLUE, ORANGE, Axes, Picture
from .pictures import Gallery

MISSING = "pictures need matplotlib, which `pip install matplotlib` adds"
_SIZE = (3.9, 2.8)  # inches, of one picture
_FORMATS = ("png", "svg", "pdf")
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, '#2a8f5a', '#8456b0']})",
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has more scripts than matplotlib's font
    "svg.hashsalt": "ctlc",  # for the same bytes each time
}


def plot(
    result: Result,
    path: File | None = None,
    *,
    kinds: str | Iterable[str] | None = None,
    paths: int | None = None,
    columns: int = 3,
) -> Any:
    """A matplotlib figure of the pictures that suit a result, or of some `kinds` of them.

    With `path` it is written there, as PNG, SVG or PDF. Without, it belongs to pyplot, which can show it.
    """
    try:
        columns = whole(1, 100)(columns)
    except ValueError as wanted:
        raise SpecError(f"columns must be {wanted}") from None
    form = None if path is None else os.path.splitext(str(path))[1][1:].lower()
    if path is not None and form not in _FORMATS:
        raise SpecError(f"cannot write a picture to {path}; its name must end in .png, .svg or .pdf")
    with styled():
        pictures = _chosen(Gallery(result, paths), kinds)
        figure = _figure(pictures, min(columns, len(pictures)), managed=path is None)
        if path is not None:
            write_whole(path, _encoded(figure, str(form)), "the picture")
    return figure


def _chosen(gallery: Gallery, kinds: str | Iterable[str] | None) -> list[Picture]:
    if kinds is None:
        pictures, failures = available(gallery)
        for failure in failures:
            warnings.warn(failure, stacklevel=4)
        if not pictures:
            raise SpecError(f"this result of {gallery.result.algorithm} has nothing to draw")
        return pictures
    pictures = []
    for kind in (list(kinds) if isinstance(kinds, Iterable) and not isinstance(kinds, str) else [kinds]) or [""]:
        if kind not in Gallery.KINDS:
            raise SpecError(unknown("kind of picture", str(kind), Gallery.KINDS))
        if not (found := gallery.of(kind)):
            present = ", ".join(dict.fromkeys(each.kind for each in available(gallery)[0])) or "none"
            raise SpecError(f"this result has no picture of the kind {kind}; it has {present}")
        pictures += found
    return pictures


def available(gallery: Gallery) -> tuple[list[Picture], list[str]]:
    """All pictures, and why any are left out: paths that blow up must not take the others with them."""
    pictures, failures = [], []
    for kind in Gallery.KINDS:
        try:
            pictures += gallery.of(kind)
        except SolveError as error:
            failures.append(f"some pictures are left out: {error}")
    return pictures, list(dict.fromkeys(failures))


def is_installed() -> bool:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        return False
    return True


@contextlib.contextmanager
def styled() -> Iterator[None]:
    if not is_installed():
        raise SpecError(MISSING)
    import matplotlib

    with matplotlib.rc_context(_STYLE), np.errstate(all="ignore"):  # type: ignore[arg-type]
        yield


def svg(picture: Picture) -> bytes:
    """One picture by itself. Call this inside `styled`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return _encoded(_figure([picture], 1, managed=False), "svg")


def _figure(pictures: list[Picture], columns: int, managed: bool) -> Any:
    from matplotlib.figure import Figure

    make: Any = Figure
    if managed:
        from matplotlib import pyplot

        make = pyplot.figure
    rows = -(-len(pictures) // columns)
    figure = make(figsize=(_SIZE[0] * columns, _SIZE[1] * rows), layout="constrained")
    for n, picture in enumerate(pictures, 1):
        axes: Axes = figure.add_subplot(rows, columns, n)
        axes.set_title(picture.title)
        picture.draw(axes)
    return figure


def _encoded(figure: Any, form: str) -> bytes:
    content = io.BytesIO()
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    figure.savefig(content, format=form, dpi=110, metadata=undated.get(form))
    return content.getvalue()

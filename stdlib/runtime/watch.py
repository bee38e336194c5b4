"""What ends a solve early: its time limit, its callback, or Ctrl-C.

A driver asks `stopping` between iterations, takes the paths of its final estimate from `portions`, and computes
what the result can do without through `extra`. None of them changes anything while there is time.
"""

from __future__ import annotations

import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, TypeVar

from .errors import SolveError

T = TypeVar("T")
_SEARCH, _ALL = 0.75, 0.96  # shares of the time limit, after which the search and all other work end
_UNHURRIED = 0.25  # of the search's time, within which it runs as it would with no limit
_GRACE = 0.4  # seconds from Ctrl-C to the end of the final estimate
_OPERATIONS_A_SECOND = 4e9  # on a slow processor
_FIRST_PORTION, _LEAST_PORTION = 256, 64
_CAUSES = {"time_limit": "the time limit", "callback": "the callback", "interrupt": "Ctrl-C"}
_aborting: set[Any] = {signal.default_int_handler}


def only_aborts(handler: T) -> T:
    """Marks a handler of SIGINT that a solve may hold back until the second Ctrl-C. It leaves all others alone."""
    _aborting.add(handler)
    return handler


class _Abandoned(Exception):
    pass


class Watch:
    """One solve's clock, shared by all of its runs."""

    def __init__(self, time_limit: float | None = None) -> None:
        self.stopped: str | None = None  # what has cut some work short
        self.asked: str | None = None  # who wants the run to stop: "callback" or "interrupt"
        self.latest: tuple[int | None, float | None] = None, None  # the iteration and its value
        self.has_answer = False  # until it has, there is nothing for Ctrl-C to keep
        self._began, self._limit = monotonic(), time_limit or math.inf
        self._deadline = self._began + _ALL * self._limit
        self._dropped: list[str] = []
        self._abandons: Callable[[], bool] | None = None

    def used(self) -> float:
        """The share of the search's time that has passed: 1 if it is to stop, and 0 while there is no hurry."""
        share = 1.0 if self.asked else (monotonic() - self._began) / (_SEARCH * self._limit)
        if share >= 1:
            self._cut()
        return min(share, 1.0) if share > _UNHURRIED else 0.0

    def stopping(self) -> bool:
        """Whether a search that has an answer should end now."""
        self.has_answer = True
        return self.used() >= 1

    @property
    def hurried(self) -> bool:
        """Whether the search has been stopped, and little time is left."""
        return self.stopped in ("time_limit", "interrupt")

    def seconds_left(self) -> float:
        return self._deadline - monotonic()

    def overdue(self) -> bool:
        if late := self.seconds_left() <= 0:
            self._cut()
        return late

    def require_time(self, phase: str) -> None:
        """For work that gives no answer unless it is finished."""
        if not self.has_answer and (self.asked or self.overdue()):
            cause, self.stopped = _CAUSES[self.asked or "time_limit"], None
            raise SolveError(f"{cause} stopped the run while it was {phase}, before there was an answer")

    def portions(self, first: int, end: int, largest: int) -> Iterator[tuple[int, int]]:
        """The start and size of each portion of a range, for as long as the next is likely to end in time."""
        count = largest if self._deadline == math.inf else min(largest, _FIRST_PORTION)
        while first < end and not (first and self.overdue()):
            began, count = monotonic(), min(count, end - first)
            yield first, count
            self.has_answer, first = True, first + count
            least = min(_LEAST_PORTION, end - first)
            if not (affordable := self.affordable(count, began, least)):
                return
            count = int(min(largest, 8 * count, affordable))

    def affordable(self, done: int, began: float, least: int) -> float:
        """How many more fit in the time left, if `done` took the time since `began`; or 0 if fewer than `least` do."""
        count = 0.7 * done * max(self.seconds_left(), 0) / (monotonic() - began + 1e-9)
        if count >= least:
            return count
        self._cut()
        return 0

    def budget(self, operations: float) -> float:
        """So many arithmetic operations, or as many as are sure to fit in the time left."""
        if (affordable := _OPERATIONS_A_SECOND * max(self.seconds_left(), 0.01)) < operations:
            self._cut()
        return min(operations, affordable)

    def extra(self, name: str, compute: Callable[[], T]) -> T | None:
        """What the result can do without, or None if the time runs out first."""
        with self.abandoned_when(self.overdue):
            return compute()
        self._dropped.append(name)
        return None

    @contextlib.contextmanager
    def abandoned_when(self, test: Callable[[], bool]) -> Iterator[None]:
        """A block that is left at the first launch or call at which `test` holds."""
        outer, self._abandons = self._abandons, test
        try:
            yield
        except _Abandoned:
            pass
        finally:
            self._abandons = outer

    def check(self) -> None:
        if self.asked == "interrupt" and not self.has_answer:
            raise KeyboardInterrupt  # again, since a compiler may have swallowed the first
        if self._abandons and self._abandons():
            raise _Abandoned

    def warnings(self) -> list[str]:
        texts, taken = [], monotonic() - self._began
        if self.stopped:
            missing = f", with no {', no '.join(self._dropped)}" if self._dropped else ""
            texts.append(f"{_CAUSES[self.stopped]} stopped the run early; this is the best result so far{missing}")
        if taken > 1.1 * self._limit + 0.01:
            cause = "a first solve has to compile, and no step is left half done"
            texts.append(f"the run took {taken:.3g} s, though its time limit was {self._limit:g} s; {cause}")
        return texts

    @contextlib.contextmanager
    def running(self, catches_ctrl_c: bool = True) -> Iterator[None]:
        """Around a solve. Afterwards nothing is overdue, for the result's functions go on using its runs."""
        previous: Any = signal.getsignal(signal.SIGINT)
        handles = catches_ctrl_c and previous in _aborting and threading.current_thread() is threading.main_thread()

        def interrupt(*arguments: Any) -> None:
            again, self.asked, self.stopped = self.asked == "interrupt", "interrupt", "interrupt"
            self._deadline = min(self._deadline, monotonic() + _GRACE)
            if again or not self.has_answer:
                previous(*arguments)

        if handles:
            signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        except SolveError as error:
            if self.stopped == "interrupt":
                raise KeyboardInterrupt from None
            if self.stopped:
                raise SolveError(f"{error}\n{_CAUSES[self.stopped]} had stopped the search early") from None
            raise
        finally:
            if handles:
                signal.signal(signal.SIGINT, previous)
            self.asked, self._limit, self._deadline = None, math.inf, math.inf

    def _cut(self) -> None:
        self.stopped = self.stopped or self.asked or "time_limit"

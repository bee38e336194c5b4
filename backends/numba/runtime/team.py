"""Threads that join a launch without the interpreter, and then wait a little for the next.

Waking a thread takes longer than many launches do, so drivers that launch in quick succession find them awake.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ....stdlib.runtime.storage.machine_code import Native, assembled
from .machine import THREADS

_PATIENCE = 2000  # times that an idle thread gives way before it sleeps: about a millisecond
_RETIRED = 5  # the place on a board of the count of threads that have gone to sleep
# A board holds the gate, the last seat taken, the seats, the function, its arguments, and that count. The gate's sign
# bit is set while threads may join, and its other bits count those inside. Arguments change only when none is.
_CODE = """
%Board = type { i64, i64, i64, ptr, ptr, i64 }

define void @open(ptr %board, ptr %function, ptr %arguments, i64 %seats) {
  %taken.at = getelementptr %Board, ptr %board, i32 0, i32 1
  %seats.at = getelementptr %Board, ptr %board, i32 0, i32 2
  %function.at = getelementptr %Board, ptr %board, i32 0, i32 3
  %arguments.at = getelementptr %Board, ptr %board, i32 0, i32 4
  store i64 0, ptr %taken.at
  store i64 %seats, ptr %seats.at
  store ptr %function, ptr %function.at
  store ptr %arguments, ptr %arguments.at
  atomicrmw or ptr %board, i64 SIGN seq_cst
  ret void
}

define void @close(ptr %board, ptr %give_way) {
  atomicrmw and ptr %board, i64 COUNT seq_cst
  br label %look
look:
  %gate = load atomic i64, ptr %board seq_cst, align 8
  %empty = icmp eq i64 %gate, 0
  br i1 %empty, label %end, label %wait
wait:
  call i32 %give_way()
  br label %look
end:
  ret void
}

define void @serve(ptr %board, ptr %give_way, i64 %patience) {
start:
  %taken.at = getelementptr %Board, ptr %board, i32 0, i32 1
  %seats.at = getelementptr %Board, ptr %board, i32 0, i32 2
  %function.at = getelementptr %Board, ptr %board, i32 0, i32 3
  %arguments.at = getelementptr %Board, ptr %board, i32 0, i32 4
  %retired.at = getelementptr %Board, ptr %board, i32 0, i32 5
  br label %look
look:
  %left = phi i64 [%patience, %start], [%patience, %finish], [%less, %wait]
  %seen = load atomic i64, ptr %board seq_cst, align 8
  %seems_open = icmp slt i64 %seen, 0
  br i1 %seems_open, label %enter, label %wait
enter:
  %gate = atomicrmw add ptr %board, i64 1 seq_cst
  %is_open = icmp slt i64 %gate, 0
  br i1 %is_open, label %sit, label %leave
sit:
  %taken = atomicrmw add ptr %taken.at, i64 1 seq_cst
  %seat = add i64 %taken, 1
  %seats = load i64, ptr %seats.at
  %function = load ptr, ptr %function.at
  %arguments = load ptr, ptr %arguments.at
  %seated = icmp slt i64 %seat, %seats
  br i1 %seated, label %work, label %leave
work:
  %answer = call i8 %function(ptr %arguments, i64 %seat)
  %more = trunc i8 %answer to i1
  %now = load atomic i64, ptr %board seq_cst, align 8
  %still_open = icmp slt i64 %now, 0
  %again = and i1 %more, %still_open
  br i1 %again, label %work, label %finish
finish:
  atomicrmw and ptr %board, i64 COUNT seq_cst
  atomicrmw sub ptr %board, i64 1 seq_cst
  br label %look
leave:
  atomicrmw sub ptr %board, i64 1 seq_cst
  br label %wait
wait:
  call i32 %give_way()
  %less = sub i64 %left, 1
  %patient = icmp sgt i64 %less, 0
  br i1 %patient, label %look, label %end
end:
  atomicrmw add ptr %retired.at, i64 1 seq_cst
  ret void
}
""".replace("SIGN", str(-(2**63))).replace("COUNT", str(2**63 - 1))


@functools.cache
def _functions() -> tuple[Any, Any, Any, Any]:
    code, pointer, whole = assembled(_CODE), ctypes.c_void_p, ctypes.c_int64
    give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
    return (
        code("open", ctypes.PYFUNCTYPE(None, pointer, pointer, pointer, whole)),
        code("close", ctypes.CFUNCTYPE(None, pointer, pointer)),
        code("serve", ctypes.CFUNCTYPE(None, pointer, pointer, whole)),
        ctypes.cast(give_way, pointer),
    )


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(THREADS, thread_name_prefix="ctlc")


class _Team(threading.local):
    """Those that help one thread."""

    def __init__(self, process: int) -> None:
        self._process, self._board, self._called = process, (ctypes.c_int64 * 8)(), 0

    def run(self, function: Native, arguments: bytes, seats: int) -> None:
        open_gate, close_gate, serve, give_way = _functions()
        try:
            open_gate(self._board, function, arguments, seats)
            while True:
                for _ in range(seats - 1 - (self._called - self._board[_RETIRED])):
                    _pool(self._process).submit(serve, self._board, give_way, _PATIENCE)
                    self._called += 1
                if not function(arguments, 0):
                    return
        finally:
            close_gate(self._board, give_way)


_team = functools.cache(_Team)


def share(function: Native, arguments: bytes, seats: int) -> None:
    """Calls a function from up to `seats` threads, each with a seat of its own, for as long as it returns True."""
    if seats > 1:
        _team(os.getpid()).run(function, arguments, seats)
    else:
        while function(arguments, 0):
            pass

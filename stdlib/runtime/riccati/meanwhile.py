"""Work that follows behind a loop, on another core."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


@contextlib.contextmanager
def meanwhile(worthwhile: bool) -> Iterator[Callable[..., None]]:
    """Gives a function that takes a task and its arguments. Tasks run in order, and are done when the block ends."""
    if not worthwhile:
        yield lambda task, *arguments: task(*arguments)
        return
    pool, tasks = ThreadPoolExecutor(1, thread_name_prefix="ctlc"), list[Future[None]]()
    context = contextvars.copy_context()  # which holds numpy's handling of overflow
    try:
        yield lambda *call: tasks.append(pool.submit(context.run, *call))
        for task in tasks:
            task.result()
    finally:
        pool.shutdown(cancel_futures=True)

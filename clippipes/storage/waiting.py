"""Wait for a request so that a deadline, Ctrl-C or the end of a loop can always cut it short."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from clippipes.process import pause

T = TypeVar("T")

LEAST_PROGRESS_BYTES = 16 << 10
"""A body that brings less than this within the timeout has stalled."""

_POLL_SECONDS = 0.1


def on_loop(loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, T], seconds: float = math.inf) -> T:
    return _result(asyncio.run_coroutine_threadsafe(request, loop), seconds)


def on_thread(request: Callable[[], T], seconds: float = math.inf) -> T:
    """A blocking call cannot be cancelled, so it gets a daemon thread that can be left behind."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(request())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="request", daemon=True).start()
    return _result(future, seconds)


def _result(future: Future[T], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    try:
        while not wait([future], _POLL_SECONDS).done:
            pause()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer in {seconds:.3g} s")
        return future.result()
    finally:
        future.cancel()


async def read_body(
    read: Callable[[int], Awaitable[bytes]], write: Callable[[bytes], Any], seconds: float
) -> None:
    """Copy a body to its end, unless it stalls or only trickles."""
    clock, since = asyncio.get_running_loop().time, 0
    try:
        async with asyncio.timeout(seconds) as deadline:
            while piece := await read(4 << 20):
                write(piece)
                if (since := since + len(piece)) >= LEAST_PROGRESS_BYTES:
                    since = 0
                    deadline.reschedule(clock() + seconds)
    except TimeoutError:
        raise TimeoutError(f"only {since:,} bytes came in {seconds:.3g} s") from None

"""Wait for a request so that a deadline, Ctrl-C or the end of a loop can always cut it short."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from clippipes.process import pause, stop_on

T = TypeVar("T")

LEAST_PROGRESS_BYTES = 16 << 10
"""A body that brings less than this within the timeout has stalled."""

_POLL_SECONDS = 0.1
_look: ContextVar[Callable[[], None]] = ContextVar("look")


def on_loop(loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, T], seconds: float = math.inf) -> T:
    return _result(asyncio.run_coroutine_threadsafe(request, loop), seconds)


def on_thread(request: Callable[[], T], seconds: float = math.inf) -> T:
    """A blocking call cannot be cancelled, so it gets a daemon thread that can be left behind."""
    return _result(start_thread(request, threading.Event()), seconds)


def start_thread(request: Callable[[], T], stop: threading.Event) -> Future[T]:
    """Setting `stop` ends the request at its next `pause`."""
    future: Future[T] = Future()

    def run() -> None:
        stop_on(stop)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(request())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="request", daemon=True).start()
    return future


@contextmanager
def while_waiting(look: Callable[[], None]) -> Iterator[None]:
    """Call `look` now and then, while this thread waits for a request. An error from it ends the wait."""
    token = _look.set(look)
    try:
        yield
    finally:
        _look.reset(token)


def _result(future: Future[T], seconds: float) -> T:
    deadline, done = time.monotonic() + seconds, threading.Lock()
    done.acquire()
    future.add_done_callback(lambda _: done.release())
    try:
        while not done.acquire(timeout=_POLL_SECONDS):
            pause()
            _look.get(lambda: None)()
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

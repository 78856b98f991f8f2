"""Send a read again when it is far slower than the recent ones, and take the first answer."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from clippipes.stats import Stats
from clippipes.storage.waiting import start_thread, while_waiting

T = TypeVar("T")

LEAST_PATIENCE_SECONDS = 1.0
_TIMES_SLOWER = 4
"""Than nine in ten of the recent reads."""
_DOUBLING_BYTES = 8 << 20  # A read of this size is given twice the time of a small one.
_SHARE, _BURST = 0.05, 8.0
"""The budget: so many may be sent again for each read, and so many at once."""


class _Overtaken(Exception):
    pass


class Hedger:
    """Serves the reads of one server, on any thread."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=128)
        self._budget, self._lock = _BURST, threading.Lock()
        self._first_answer = math.inf  # The time until then went on starting the client, and does not count.

    def read(self, request: Callable[[], T], size: int, stats: Stats) -> T:
        began, scale = time.monotonic(), 1 + size / _DOUBLING_BYTES
        second: list[tuple[Future[Any], threading.Event]] = []

        def waited() -> float:
            return max(0, time.monotonic() - max(began, self._first_answer)) / scale

        def look() -> None:
            if not second and self._grants(waited()):
                stats.add({"requests": 1, "hedged_requests": 1})
                second.append((start_thread(request, stop := threading.Event()), stop))
            elif second and second[0][0].done() and second[0][0].exception() is None:
                raise _Overtaken

        try:
            with while_waiting(look):
                answer = request()
        except _Overtaken:
            answer = second[0][0].result()
        finally:
            for _, stop in second:
                stop.set()
        with self._lock:
            self._recent.append(waited())
            self._first_answer = min(self._first_answer, time.monotonic())
            self._budget = min(_BURST, self._budget + _SHARE)
        return answer

    def _grants(self, waited: float) -> bool:
        if waited < LEAST_PATIENCE_SECONDS:
            return False
        with self._lock:
            usual = sorted(self._recent)[len(self._recent) * 9 // 10] if len(self._recent) > 10 else 0
            is_granted = self._budget >= 1 and waited > _TIMES_SLOWER * usual
            self._budget -= is_granted
        return is_granted

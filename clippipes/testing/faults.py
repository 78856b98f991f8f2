"""The counters and switches that `FaultyProxy` and `FaultyFolder` share."""

import random
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from clippipes.errors import UsageError, check_choice, check_int

Fault = Literal["500", "503", "reset", "short", "stall", "403", "trickle", "page", "throttle", "expired"]


class Request(NamedTuple):
    """One request. `range` is its Range header, and `fault` is how it was broken, if it was."""

    method: str
    path: str
    range: str | None
    fault: Fault | None


class Faults:
    """Counts, delays and fails requests. Thread-safe. `FaultyFolder` documents the attributes."""

    latency_seconds: float
    stall_seconds: float
    log: list[Request]
    bytes_sent: int

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.reset()

    @property
    def requests(self) -> int:
        """The number of requests since the last reset."""
        return len(self.log)

    def reset(self) -> None:
        """Zero the counters, and stop delaying and failing requests."""
        self.reset_counts()
        self.latency_seconds, self.stall_seconds = 0.0, 60.0
        self._planned: deque[Fault | None] = deque()
        self.fail_fraction(0)

    def reset_counts(self) -> None:
        """Zero the counters and clear `log`, but keep the delays and faults."""
        with self._lock:
            self.log, self.bytes_sent = [], 0

    def fail_next(self, count: int = 1, fault: Fault = "500", *, after: int = 0) -> None:
        """Fail the next requests. Repeated calls queue up.

        Args:
            count: The number of requests to fail.
            fault: "500", "503" (S3's SlowDown), "reset", "short" (half of the body), "stall" (no answer for
                `stall_seconds`), "trickle" (one byte of the body each second), "page" (HTML with status 200),
                "throttle" or "expired" (S3's 400 errors), or "403". A client should retry all but "403".
            after: The number of requests to let through first.

        Raises:
            UsageError: A number is negative, or the fault is unknown.
        """
        check_int("count", count, 0)
        check_int("after", after, 0)
        check_choice("fault", fault, get_args(Fault))
        with self._lock:
            self._planned.extend([None] * after)
            self._planned.extend([fault] * count)

    def fail_fraction(
        self, fraction: float, faults: Sequence[Fault] = ("500", "503", "reset", "short"), *, seed: int = 0
    ) -> None:
        """Fail requests at random, until `reset`.

        Args:
            fraction: The probability that a request fails.
            faults: The faults to choose from, as in `fail_next`.
            seed: Seeds the choices.

        Raises:
            UsageError: `fraction` is not from 0 to 1, or `faults` is empty or has an unknown fault.
        """
        if not 0 <= fraction <= 1 or not faults:
            raise UsageError(
                f"fraction={fraction!r}, faults={faults!r} is not valid: "
                "pass a fraction from 0 to 1, and at least one fault"
            )
        for fault in faults:
            check_choice("fault", fault, get_args(Fault))
        with self._lock:
            self._fraction, self._faults, self._random = fraction, faults, random.Random(seed)

    def _admit(self, method: str, path: str, byte_range: str | None) -> Fault | None:
        """Count and delay one request, and say how to break it."""
        with self._lock:
            if self._planned:
                fault = self._planned.popleft()
            else:
                fault = self._random.choice(self._faults) if self._random.random() < self._fraction else None
            self.log.append(Request(method, path, byte_range, fault))
        if self.latency_seconds:
            time.sleep(self.latency_seconds)
        return fault

    def _count_bytes(self, count: int) -> None:
        with self._lock:
            self.bytes_sent += count

"""A slow read is sent again, within a budget."""

import asyncio

import pytest
from fsspec.asyn import get_loop

from clippipes.stats import Stats
from clippipes.storage import hedging
from clippipes.storage.store import Storage
from clippipes.storage.waiting import on_loop


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(hedging, "LEAST_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr("clippipes.storage.waiting._POLL_SECONDS", 0.005)


def test_a_held_request_is_overtaken(s3, monkeypatch):
    storage, stats = Storage(s3.storage_options | {"timeout_seconds": 600, "retry_seconds": 9}), Stats()
    storage.write(url := f"{s3.bucket}/a", b"0123456789")
    storage.info(url)
    s3.stall_seconds = 600
    monkeypatch.setattr(hedging, "LEAST_PATIENCE_SECONDS", 0.3)
    for read, truth in [
        (lambda: storage.read(url, 2, 5, stats), b"234"),
        (lambda: storage.info(url, stats).size, 10),
    ]:
        s3.fail_next(1, "stall")
        assert read() == truth
    assert (stats["requests"], stats["hedged_requests"], stats["retries"]) == (4, 2, 0)


def read(hedger, *answers):
    """Each answer is its delay and its value, which may be an error."""
    turns, stats = iter(answers), Stats()

    def request():
        value = on_loop(get_loop(), asyncio.sleep(*next(turns)))
        if isinstance(value, Exception):
            raise value
        return value

    return hedger.read(request, 0, stats), stats["hedged_requests"]


def test_the_first_good_answer_wins():
    hedger = hedging.Hedger()
    assert read(hedger, (0.1, "connected")) == ("connected", 0)
    assert read(hedger, (600, "first"), (0, "second")) == ("second", 1)
    assert read(hedger, (0.2, "first"), (600, "second")) == ("first", 1)
    assert read(hedger, (0.2, "first"), (0, OSError())) == ("first", 1)


def test_the_budget_runs_out_and_is_earned_again(monkeypatch):
    monkeypatch.setattr(hedging, "_BURST", 2)
    hedger, slow = hedging.Hedger(), [(0.2, "first"), (600, "second")]
    assert [read(hedger, *slow)[1] for _ in range(4)] == [0, 1, 1, 0]
    for _ in range(40):
        hedger.read(int, 0, Stats())
    assert read(hedger, *slow)[1] == 1


def test_a_server_that_is_always_slow_is_not_asked_twice():
    hedger = hedging.Hedger()
    hedger.read(int, 0, Stats())
    hedger._recent.extend([30.0] * 20)
    assert read(hedger, (0.1, "first")) == ("first", 0)

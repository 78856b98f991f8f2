import random
import threading

import pytest

import clippipes as cp
from clippipes.testing import FaultyFolder

DATA = random.Random(0).randbytes(4 << 20)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "blob").write_bytes(DATA)
    return FaultyFolder(tmp_path)


def test_any_ranges_come_back_in_order(s3, tmp_path, quick_retries):
    (tmp_path / "blob").write_bytes(DATA)
    urls, chance = [s3.upload(DATA, "blob"), tmp_path / "blob"], random.Random(1)
    starts = [chance.randrange(len(DATA) - 5000) for _ in range(300)]
    ranges = [(chance.choice(urls), start, start + chance.randrange(5000)) for start in starts]
    s3.fail_fraction(0.2)
    found = cp.Pipe(ranges).batch(7).read_ranges(storage_options=s3.storage_options)
    assert [data for batch in found for data in batch] == [DATA[start:end] for _, start, end in ranges]


def test_near_ranges_share_a_request(folder):
    ranges = [(f"{folder.url}/blob", start, start + 100) for start in [*range(0, 5000, 500), 3 << 20]]
    assert list(cp.Pipe(ranges).read_ranges()) == [DATA[start:end] for _, start, end in ranges]
    assert folder.requests == 2


def test_what_is_fetched_ahead_is_bounded(folder):
    ranges = [(f"{folder.url}/blob", start, start + 50_000) for start in range(0, 4_000_000, 50_000)]
    for taken, _ in enumerate(cp.Pipe(ranges).read_ranges(max_bytes=400_000)):
        assert folder.bytes_sent <= 50_000 * taken + 400_000
    assert folder.bytes_sent == 4_000_000


def test_requests_run_at_the_same_time(folder, monkeypatch):
    meeting, read = threading.Barrier(4, timeout=30), folder._read
    monkeypatch.setattr(folder, "_read", lambda *args: (meeting.wait(), read(*args))[1])
    ranges = [(f"{folder.url}/blob", n << 20, (n << 20) + 10) for n in range(4)]
    assert list(cp.Pipe(ranges).read_ranges()) == [DATA[start:end] for _, start, end in ranges]


def test_a_range_past_the_end_is_an_error(folder):
    with pytest.raises(cp.StorageError, match="the file ends before that"):
        list(cp.Pipe([(f"{folder.url}/blob", 10, len(DATA) + 1)]).read_ranges())


def test_clips_that_do_not_fit_the_allowance_are_still_decoded(dataset):
    clips = cp.list_videos(dataset).sample_clips(cp.RandomClips(4))
    for tight, roomy in zip(clips.read_ranges(max_bytes=8).decode_clips(), clips.decode_clips(), strict=True):
        assert tight["video"].equal(roomy["video"])

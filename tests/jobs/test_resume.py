import multiprocessing
import os
import signal
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

import clippipes as cp
from clippipes.jobs import journal
from clippipes.storage.reader import Reader
from tests.jobs.tools import contents, evaluation, labelled, seen

pytestmark = pytest.mark.filterwarnings("error::clippipes.ClipPipesWarning")

JOBS = ["index", "files", "tar"]
FORK = multiprocessing.get_context("fork")


def run(job, source, out, **options):
    """The number of videos that the call did, and whether the job is complete."""
    if job == "index":
        report = cp.build_index(source, out / "index.parquet", **options)
        return report.scanned, report.complete
    report = cp.prepare(source, out, format=job, shard_bytes=1, **options)
    return report.written, report.complete


def result(job, source, out):
    assert not list(out.glob("*.parts/*.parquet"))
    return seen(evaluation(source, index=out / "index.parquet") if job == "index" else evaluation(out))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_job_carries_on(dataset, tmp_path, monkeypatch, job):
    out, gate = tmp_path / "out", tmp_path / "gate"

    def victim():
        def held(storage, location, *more):
            if "video_000007" in location.url:
                wait_until(gate.exists)
            return real(storage, location, *more)

        real, journal.FLUSH_SECONDS = Reader.at, 0
        Reader.at = held
        tempfile.tempdir = str(tmp_path)
        run(job, dataset, out, num_workers=2)

    process = FORK.Process(target=victim)
    process.start()
    wait_until(lambda: len(list(out.glob("*.parts/[0-9]*.parquet"))) == 7)
    workers = psutil.Process(process.pid).children()
    os.kill(process.pid, signal.SIGKILL)
    for worker in workers:  # They would take some seconds to notice.
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    process.join()
    if job != "index":
        with pytest.raises(cp.DatasetError, match="has not finished"):
            cp.list_videos(out)
    cut = min(out.glob("*.parts/[0-9]*.parquet"))
    cut.write_bytes(cut.read_bytes()[:100])
    assert run(job, dataset, out, num_workers=0) == (6, True)
    assert result(job, dataset, out) == labelled()


@pytest.mark.parametrize("job", JOBS)
def test_the_last_rank_to_finish_completes_the_job(dataset, tmp_path, monkeypatch, job):
    first, complete = run(job, dataset, tmp_path / "out", rank=1, world_size=2, num_workers=0)
    assert 0 < first < 12 and not complete
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert run(job, dataset, tmp_path / "out", num_workers=0) == (12 - first, True)
    monkeypatch.undo()
    assert result(job, dataset, tmp_path / "out") == labelled()


@pytest.mark.parametrize("job", JOBS)
def test_ranks_may_run_at_the_same_time(dataset, tmp_path, job):
    options = [{"rank": rank, "world_size": 4, "num_workers": 0} for rank in range(4)]
    ranks = [FORK.Process(target=run, args=(job, dataset, tmp_path / "out"), kwargs=own) for own in options]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * 4
    assert result(job, dataset, tmp_path / "out") == labelled()


@pytest.mark.parametrize("job", ["files", "tar"])
def test_a_rerun_of_prepare_mends_what_changed_or_was_lost(folder, tmp_path, job):
    out = tmp_path / "out"
    run(job, folder, out, num_workers=0)
    before = contents(out)
    assert run(job, folder, out) == (0, True)
    assert contents(out) == before
    os.unlink(list(cp.list_videos(out))[5].location.url)
    cp.testing.write_video(folder / "class_000/video_000000.mp4", video_id=50, num_frames=20)
    assert run(job, folder, out, num_workers=0) == (2, True)
    assert seen(evaluation(out)) == [(50, 0), *labelled()[1:]]
    assert len(contents(out)) == len(before)

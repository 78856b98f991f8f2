"""The next epoch is begun while this one ends, and that changes no batch."""

import shutil
import subprocess
import sys
import threading
import time
from itertools import islice

import pytest

import clippipes as cp
from clippipes.testing import write_video
from tests.loader.tools import damaged, evaluation, shown, summary, train

pytestmark = pytest.mark.filterwarnings("ignore::clippipes.ClipPipesWarning", "ignore:This DataLoader will")
WORKERS = pytest.mark.parametrize("workers", [0, 2])


def epoch_of(pipe, epoch):
    own = cp.Pipe(pipe)
    own.set_epoch(epoch)
    return summary(own)


def until_quiet(s3):
    seen = None
    while seen != (seen := s3.requests):
        time.sleep(0.3)
    return seen


@WORKERS
def test_the_next_epoch_needs_no_request_for_its_first_batch(dataset, s3, workers):
    s3.upload(dataset, "videos")
    pipe = train(f"{s3.bucket}/videos", storage_options=s3.storage_options)
    truth = [epoch_of(pipe, epoch) for epoch in range(2)]
    loader = cp.Loader(pipe, num_workers=workers, persistent_workers=True)
    assert summary(loader) == truth[0]
    until_quiet(s3)
    s3.reset_counts()
    batches = iter(loader)
    first = next(batches)
    assert [request for request in s3.log if request.method == "GET"][: 1 - workers // 2] == []
    assert summary([first, *batches]) == truth[1]
    stats = loader.stats()
    assert (stats["samples"], stats["frames_delivered"]) == (24, 48)
    loader.close()


def _pipes(dataset):
    clips = cp.list_videos(dataset).shuffle_epochs().sample_clips(cp.RandomClips(2, clips_per_video=9))
    decoded = clips.read_ranges(concurrency=2).decode_clips(cp.Resize((8, 8)), threads=2)
    return {
        "decoded before batching": decoded.batch(27).shard().collate_clips(),
        "two decoders": cp.mix([decoded, clips.decode_clips(cp.Resize((8, 8)))], num_samples=20)
        .batch(2)
        .collate_clips(),
        "one step": train(dataset, batch_size=12),
        "evaluation": evaluation(dataset),
    }


@WORKERS
@pytest.mark.parametrize("name", ["decoded before batching", "two decoders", "one step", "evaluation"])
def test_any_order_of_epochs_breaks_and_checkpoints(dataset, workers, name):
    pipe = _pipes(dataset)[name]
    truth = [epoch_of(pipe, epoch) for epoch in range(4)]
    loader = cp.Loader(pipe, num_workers=workers, persistent_workers=True)
    assert [summary(loader), summary(islice(loader, len(loader))), summary(loader)] == truth[:3]
    loader.set_epoch(0)
    assert summary(loader) == truth[0]
    assert summary(islice(loader, len(loader) - 1)) == truth[1][:-1]
    state = loader.state_dict()
    assert summary(loader) == truth[1]
    loader.load_state_dict(state)
    assert [summary(loader), summary(loader)] == [truth[1][-1:], truth[2]]
    loader.close()


@WORKERS
@pytest.mark.parametrize("remote", [False, True])
def test_a_file_that_is_written_between_epochs_is_read_anew(
    dataset, tmp_path, s3, workers, remote, monkeypatch
):
    monkeypatch.setattr("clippipes.runtime.passes._PREFETCH_SECONDS", 0 if remote else 1000)
    root = shutil.copytree(dataset, tmp_path / "videos")
    s3.upload(root, "videos")
    pipe = train(f"{s3.bucket}/videos", storage_options=s3.storage_options) if remote else train(root)
    loader = cp.Loader(pipe, num_workers=workers, persistent_workers=True)
    list(loader)
    until_quiet(s3)
    for path in root.rglob("*.mp4"):
        write_video(path, video_id=99)
    s3.upload(root, "videos")
    assert {number for batch in loader for number in shown(batch)} == {99}
    loader.close()


def test_a_bad_file_of_the_next_epoch_is_met_in_its_turn(dataset, tmp_path):
    root, _ = damaged(dataset, tmp_path, [0])
    pipe = train(root, on_error="raise", batch_size=1).take(3)
    epochs = [[clip.index for clip in _listed(root, epoch)][:3] for epoch in range(30)]
    good = next(n for n in range(29) if 0 not in epochs[n] and 0 in epochs[n + 1])
    loader, found = cp.Loader(pipe), []
    loader.set_epoch(good)
    assert len(list(loader)) == 3
    with pytest.raises(cp.VideoError):
        found.extend(batch["video_index"].item() for batch in loader)
    assert found == epochs[good + 1][: epochs[good + 1].index(0)]


def _listed(root, epoch):
    videos = cp.list_videos(root).shuffle_epochs()
    videos.set_epoch(epoch)
    return videos


def test_the_users_functions_do_not_run_early(dataset):
    calls = []

    def note(item):
        calls.append(threading.current_thread())
        return item

    for pipe in (train(dataset, transform=note), train(cp.list_videos(dataset).map(note))):
        calls.clear()
        list(cp.Loader(pipe))
        assert calls == [threading.current_thread()] * 12


class Curriculum(cp.Plan):
    """It serves as a sampler too."""

    num_frames, step = 2, 1

    def count(self, timeline):
        return 1

    def frames(self, timeline, clip_index, fraction):
        return [0, Curriculum.step]

    def items(self, positions, run):
        return self.parent.items((positions + Curriculum.step) % len(self), run)


@pytest.mark.parametrize("kind", ["sampler", "plan", "list"])
def test_what_the_user_changes_between_epochs_counts_from_the_first_batch(dataset, kind, monkeypatch):
    videos = list(cp.list_videos(dataset))
    pipe = {
        "sampler": lambda: train(dataset, sampler=Curriculum()),
        "plan": lambda: train(dataset).then(Curriculum()),
        "list": lambda: train(cp.Pipe(videos)),
    }[kind]()
    list(loader := cp.Loader(pipe))
    monkeypatch.setattr(Curriculum, "step", 3)
    videos.reverse()
    assert summary(loader) == epoch_of(pipe, 1)


@pytest.mark.usefixtures("no_earlier_threads")
@pytest.mark.parametrize("end", ["close", "del", "break"])
def test_its_threads_end_with_the_loader(dataset, end):
    before, loader = set(threading.enumerate()), cp.Loader(train(dataset))
    list(loader)
    assert set(threading.enumerate()) - before
    if end == "close":
        loader.close()
    elif end == "del":
        del loader
    else:
        list(islice(loader, 4))
    assert not set(threading.enumerate()) - before


def test_a_program_ends_though_its_head_start_waits_for_a_server(dataset, s3):
    s3.upload(dataset, "videos")
    script = f"""
import clippipes as cp
loader = cp.Loader(cp.recipes.kinetics_train("{s3.bucket}/videos", batch_size=12, size=8,
                                             storage_options={s3.storage_options}), num_workers=0)
for _ in loader:
    print(flush=True), input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as program:
        program.stdout.readline()
        s3.fail_fraction(1, ["stall"])
        program.communicate(b"\n", timeout=60)
    assert program.returncode == 0

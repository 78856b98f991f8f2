"""Folders of images in a bucket."""

import threading

import pytest
from PIL import Image

import clippipes as cp
from clippipes.testing import FaultyFolder


def write_frames(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("RGB", (8, 8)).save(folder / f"{number:05}.png")


@pytest.mark.parametrize("reads_ahead", [False, True])
@pytest.mark.usefixtures("no_earlier_threads")
def test_leaving_a_loop_ends_the_reads_of_a_stalled_bucket(tmp_path, monkeypatch, reads_ahead):
    for name in "abc":
        write_frames(tmp_path / "cat" / name, 4)
    stalled, released = threading.Event(), threading.Event()
    admit = FaultyFolder._admit

    def stall(self, method, path, byte_range):
        if "/c/" in path and not path.endswith("00000.png"):
            stalled.set()
            released.wait(20)
            released.set()
        return admit(self, method, path, byte_range)

    bucket = FaultyFolder(tmp_path)
    clips = cp.list_videos(bucket.url, frame_folders=True).sample_clips(cp.RandomClips(4))
    monkeypatch.setattr(FaultyFolder, "_admit", stall)
    for _ in clips.read_ranges().decode_clips(threads=1) if reads_ahead else clips.decode_clips(threads=3):
        assert stalled.wait(20)
        break
    assert not released.is_set()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("clippipes")]
    released.set()

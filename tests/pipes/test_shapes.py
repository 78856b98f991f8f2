"""Shape buckets."""

from collections import Counter
from itertools import islice

import pytest
import torch

import clippipes as cp
from clippipes.sources.videos import measuring
from clippipes.testing import check_pipe, read_stamps, write_video

pytestmark = pytest.mark.filterwarnings("ignore:batch_by_shape leaves out")

SIZES = {(4, 32, 48): 3, (8, 32, 48): 2, (4, 48, 32): 1}
KINDS = [
    ((64, 96), 5, (4, 32, 48)),
    ((64, 100), 9, (8, 32, 48)),
    ((96, 64), 9, (4, 48, 32)),
    ((64, 96), 3, None),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    for number in range(52):
        size, frames, _ = KINDS[number % 4]
        write_video(root / f"{number:02d}.mp4", size=size, num_frames=frames, video_id=number)
    return root


def planned(videos, **options):
    return videos.batch_by_shape(list(SIZES), SIZES, **options)


def test_each_video_comes_once_in_its_bucket(root):
    with pytest.warns(cp.ClipPipesWarning, match="13 of 52"):
        loader = cp.Loader(
            planned(cp.list_videos(root)).shard().read_ranges().decode_clips().collate_clips("TCHW")
        )
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert len(batches) == len(loader) == 4 + 6 + 13
        assert max(Counter(n for batch in batches for n in batch["video_index"].tolist()).values()) == 1
        for batch in batches:
            size, frames, _, *sides = batch["video"].shape
            ids, numbers = read_stamps(batch["video"])
            assert {KINDS[n % 4][2] for n in ids[:, 0].tolist()} == {(frames, *sides)}
            assert size == SIZES[frames, *sides] and torch.equal(numbers, batch["frame_indices"])
    assert [batch["path"] for batch in epochs[0]] != [batch["path"] for batch in epochs[1]]
    assert (loader.stats()["shape_unfit"], loader.stats()["shape_left_over"]) == (2 * 13, 2 * 2)


@pytest.mark.parametrize("together", [False, True])
def test_the_contract(root, together):
    check_pipe(lambda: planned(cp.list_videos(root), same_shape_across_ranks=together).shard())


@pytest.mark.parametrize("together", [False, True])
def test_resuming_twice_on_other_ranks(root, together):
    plan, state, seen = planned(cp.list_videos(root), same_shape_across_ranks=together), None, []
    for world_size, steps in ((2, 3), (3, 2), (1, None)):
        loaders = [cp.Loader(plan.shard(rank=rank, world_size=world_size)) for rank in range(world_size)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        for step in islice(zip(*loaders, strict=True), steps):
            assert (
                not together or len({batch[0].spatial for batch in step}) == len({len(b) for b in step}) == 1
            )
            seen += [clip.index for batch in step for clip in batch]
        state = loaders[-1].state_dict()
    assert sorted(seen) == sorted(clip.index for batch in plan for clip in batch)


def test_a_mix_keeps_its_length_in_every_epoch(root):
    parts = cp.list_videos(root).split([0.5, 0.5])
    plan = planned(cp.mix(parts, [3, 1], num_samples=24))
    for epoch in range(6):
        plan.set_epoch(epoch)
        batches = list(plan)
        assert len(batches) == len(plan)
        for batch in batches:
            [shape] = {KINDS[int(clip.path[-6:-4]) % 4][2] for clip in batch}
            assert (len(batch), batch[0].spatial.size) == (SIZES[shape], shape[1:])


def test_segments_and_rates_decide_the_length(root):
    rows = [{"path": str(root / "01.mp4"), "label": 0, "end": end} for end in (5 / 30, 9 / 30)]
    for videos in (cp.list_videos(rows), cp.list_videos(rows).map(lambda video: video)):
        for options, lengths in (({}, [4, 8]), ({"fps": 15}, [4]), ({"stride": 2}, [4])):
            batches = videos.batch_by_shape(list(SIZES), 1, **options)
            assert sorted(clip.sampler.num_frames for [clip] in batches) == lengths


def test_sizes_come_from_the_index_or_one_probing(root, tmp_path, monkeypatch):
    cp.build_index(root, tmp_path / "index.parquet", num_workers=0)
    assert len(cp.list_videos(root).filter(lambda video: video.info.height > 64)) == 13
    monkeypatch.setattr(measuring, "info_of", None)
    for videos in (cp.list_videos(root), cp.list_videos(root, index=tmp_path / "index.parquet")):
        assert len(planned(videos.filter(lambda video: video.info.num_frames > 5))) == 6 + 13


def test_a_stand_in_has_the_same_shape(tmp_path):
    paths = [write_video(tmp_path / f"{n}.mp4", size=(64, 96), num_frames=9) for n in range(5)]
    plan = planned(cp.list_videos(tmp_path))
    with open(plan[0][0].path, "wb") as file:
        file.write(b"not a video")
    with pytest.warns(cp.ClipPipesWarning):
        batches = list(plan.decode_clips(on_error="replace").collate_clips())
    assert [batch["video"].shape for batch in batches] == [(2, 3, 8, 32, 48)] * 2
    assert len({path for batch in batches for path in batch["path"]}) == len(paths) - 1

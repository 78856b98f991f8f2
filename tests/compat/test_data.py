import pickle
import random
from fractions import Fraction
from functools import partial
from itertools import chain, repeat

import av
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

import clippipes as cp
from clippipes.compat.pytorchvideo import data
from clippipes.compat.pytorchvideo.data import make_clip_sampler
from clippipes.compat.pytorchvideo.data.clip_sampling import ClipInfo, ClipSampler
from clippipes.compat.pytorchvideo.data.encoded_video import EncodedVideo
from clippipes.compat.pytorchvideo.data.encoded_video_dataset import EncodedVideoDataset
from clippipes.compat.pytorchvideo.data.labeled_video_dataset import LabeledVideoDataset
from clippipes.compat.pytorchvideo.data.labeled_video_paths import LabeledVideoPaths
from clippipes.compat.pytorchvideo.data.utils import thwc_to_cthw

NOISE = torch.randint(256, (25, 16, 24, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
LONG, SHORT = (thwc_to_cthw(part).float() for part in NOISE.split([15, 10]))
SOUND = np.random.default_rng(0).integers(-9000, 9000, (24000, 2), np.int16)


def write_lossless(path, video, sound=None):
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264rgb", 5, options={"crf": "0", "g": "4"})
        stream.height, stream.width, stream.pix_fmt = 16, 24, "rgb24"
        if sound is not None:
            track = container.add_stream("pcm_s16le", 8000, layout="stereo")
            frame = av.AudioFrame.from_ndarray(sound.reshape(1, -1), "s16", "stereo")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(track.encode(frame) + track.encode(None))
        for picture in video.byte().permute(1, 2, 3, 0).contiguous().numpy():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("compat")
    write_lossless(root / "running" / "a b.mp4", LONG)
    write_lossless(root / "cleaning windows" / "c.mp4", SHORT)
    (root / "list.csv").write_text(f"{root}/running/a b.mp4 0\n{root}/cleaning windows/c.mp4 1\n")
    return root


def listed(root, *sampler, **options):
    return data.Kinetics(root / "list.csv", make_clip_sampler(*sampler), SequentialSampler, **options)


def assert_clips(samples, expected):
    samples = list(samples)
    assert [sample["label"] for sample in samples] == [label for label, _ in expected]
    for sample, (_, video) in zip(samples, expected, strict=True):
        assert sample["video"].dtype == torch.float32
        assert torch.equal(sample["video"], video)


def test_a_path_with_a_space_listed_twice_gives_both(root, tmp_path):
    (tmp_path / "twice.txt").write_text("running/a b.mp4 0\nrunning/a b.mp4 1\nrunning/a b.mp4\n")
    sampler = make_clip_sampler("uniform", 3)
    dataset = data.Ucf101(tmp_path / "twice.txt", sampler, SequentialSampler, video_path_prefix=root)
    assert_clips(dataset, [(0, LONG), (1, LONG), (-1, LONG)])
    sample = next(iter(dataset))
    del sample["video"]
    assert sample == {"video_name": "a b.mp4", "video_index": 0, "clip_index": 0, "aug_index": 0, "label": 0}


def test_folders_are_labelled_in_sorted_order_and_a_long_clip_is_the_whole_video(root):
    for sampler in (("uniform", 9), ("random", 9), ("constant_clips_per_video", 9, 1)):
        dataset = data.labeled_video_dataset(root, make_clip_sampler(*sampler), SequentialSampler)
        assert_clips(dataset, [(0, SHORT), (1, LONG)])


def test_an_empty_folder_keeps_its_label(tmp_path):
    for name in ("a", "b/deeper", ".hidden"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("b/deeper/x.avi", "b/z.mp4", "b/notes.txt", "loose.mp4"):
        (tmp_path / name).touch()
    expected = [(f"{tmp_path}/b/{name}", {"label": 1}) for name in ("z.mp4", "deeper/x.avi")]
    assert list(LabeledVideoPaths.from_directory(tmp_path)) == expected


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 2, 16])
def test_uniform_clips_come_once_each(root, workers):
    loader = DataLoader(listed(root, "uniform", 1 - 1e-9), batch_size=None, num_workers=workers)
    samples = sorted(loader, key=lambda sample: (sample["label"], sample["clip_index"]))
    assert_clips(
        samples, [(0, clip) for clip in LONG.split(5, 1)] + [(1, clip) for clip in SHORT.split(5, 1)]
    )


@pytest.mark.parametrize("under", [0, 1e-9, 1e-6, 1e-4])
def test_constant_clips_per_video(root, under):
    expected = [(0, LONG[:, :2]), (0, LONG[:, 7:9]), (1, SHORT[:, :2]), (1, SHORT[:, 4:6])]
    assert_clips(listed(root, "constant_clips_per_video", 0.4 - under, 2), expected)


def test_a_float_duration_neither_adds_a_frame_nor_loses_a_clip(root):
    expected = [(0, clip) for clip in LONG[:, :14].split(2, 1)] + [(1, clip) for clip in SHORT.split(2, 1)]
    assert_clips(listed(root, "uniform", 0.4), expected)


def test_stride_and_backpad(root):
    samples = [sample for sample in listed(root, "uniform", 1.2, 0.8, True) if sample["label"] == 0]
    assert_clips(samples, [(0, LONG[:, start : start + 6]) for start in (0, 4, 8, 9)])
    assert [sample["clip_index"] for sample in samples] == [0, 1, 2, 3]


def test_each_aug_gets_a_fresh_copy(root):
    dataset = listed(
        root, "constant_clips_per_video", 1, 2, 2, transform=lambda s: s | {"video": s["video"].add_(1)}
    )
    samples = list(dataset)[:4]
    assert [(s["clip_index"], s["aug_index"]) for s in samples] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert_clips(samples, [(0, LONG[:, :5] + 1)] * 2 + [(0, LONG[:, 5:10] + 1)] * 2)


def test_random_clips_follow_pythons_generator(root):
    generator = random.Random(3)
    starts = [int(np.ceil(5 * generator.uniform(0, 2))) for _ in range(3)]
    random.seed(3)
    assert_clips([next(listed(root, "random", 1))], [(0, LONG[:, starts[0] :][:, :5])])
    sample = next(listed(root, "random_multi", 1, 2))
    assert (sample["clip_index"], sample["aug_index"]) == ([0, 0], [0, 0])
    assert torch.equal(torch.stack(sample["video"]), torch.stack([LONG[:, n : n + 5] for n in starts[1:]]))


def test_a_users_own_sampler_sees_the_annotation(root):
    class Marked(ClipSampler):
        def __call__(self, last_clip_time, video_duration, annotation):
            assert (last_clip_time, video_duration) == (0, 3)
            return ClipInfo(annotation["at"], annotation["at"] + self._clip_duration, 0, 0, True)

    dataset = EncodedVideoDataset([(root / "running/a b.mp4", {"label": "x", "at": 2})], Marked(0.6))
    assert_clips(dataset, [("x", LONG[:, 10:13])])


def many(root, video_sampler=torch.utils.data.RandomSampler):
    paths = LabeledVideoPaths([("running/a b.mp4", label) for label in range(10)], path_prefix=root)
    return LabeledVideoDataset(paths, make_clip_sampler("random", 0.2), video_sampler)


def test_ranks_split_the_videos_and_differently_in_the_next_epoch(root):
    ranks = [many(root, partial(DistributedSampler, num_replicas=2, rank=rank)) for rank in (0, 1)]
    shares = []
    for epoch in (0, 1):
        for dataset in ranks:
            dataset.video_sampler.set_epoch(epoch)
        first, second = ([sample["label"] for sample in dataset] for dataset in ranks)
        assert sorted(first + second) == list(range(10))
        shares.append(set(first))
    assert shares[0] != shares[1]
    assert ranks[0].num_videos == 5


def test_set_epoch_reaches_persistent_workers(root):
    dataset = many(root, partial(DistributedSampler, num_replicas=2, rank=1))
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    expected = DistributedSampler(range(10), 2, 1)
    for epoch in (0, 1):
        dataset.video_sampler.set_epoch(epoch)
        expected.set_epoch(epoch)
        assert [sample["label"] for sample in loader] == list(expected)


def test_the_distributed_sampler_class_takes_its_rank_from_the_group(root, monkeypatch):
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 1)
    expected = list(DistributedSampler(range(10), 2, 1))
    assert [sample["label"] for sample in many(root, DistributedSampler)] == expected


@pytest.mark.parametrize(("persistent", "context"), [(False, "fork"), (True, "fork"), (True, "forkserver")])
def test_workers_share_one_shuffle_that_is_new_each_epoch(root, persistent, context):
    options = {"persistent_workers": persistent, "generator": torch.Generator().manual_seed(0)}
    loader = DataLoader(many(root), batch_size=2, num_workers=2, multiprocessing_context=context, **options)
    first, second = (torch.cat([batch["label"] for batch in loader]).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_it_is_its_own_iterator_and_pickles_in_mid_pass(root):
    dataset = listed(root, "uniform", 1, transform=None)
    assert [next(dataset)["clip_index"] for _ in range(2)] == [0, 1]
    assert len(list(pickle.loads(pickle.dumps(dataset)))) == 5
    assert [s["clip_index"] for s in chain.from_iterable(repeat(iter(dataset), 2))] == [0, 1, 2, 0, 1] * 2
    assert next(dataset, None) is None


def test_a_transform_can_drop_samples_and_its_errors_are_not_hidden(root):
    assert list(listed(root, "uniform", 1, transform=lambda s: s["clip_index"] or None)) == [1, 2, 1]
    with pytest.raises(cp.VideoError, match="empty"):
        next(listed(root, "uniform", 1, transform=lambda _: cp.probe(b"")))


def test_bad_videos_are_skipped_until_ten_come_in_a_row(root):
    bad, good = (
        [(root / "list.csv", {}), (root / "gone.mp4", {}), (root / "gone.mp4", {})],
        (root / "running/a b.mp4", 7),
    )
    sampler = make_clip_sampler("uniform", 3)
    with pytest.warns(cp.ClipPipesWarning, match="skipping"):
        assert_clips(LabeledVideoDataset([*bad * 3, good] * 2, sampler, SequentialSampler), [(7, LONG)] * 2)
        with pytest.raises(RuntimeError, match="10 videos in a row"):
            list(LabeledVideoDataset(bad * 4, sampler))


def test_get_clip_is_half_open_with_its_own_span_of_sound(tmp_path):
    path = write_lossless(tmp_path / "sound.mov", LONG, SOUND)
    video = EncodedVideo.from_path(path)
    assert (video.name, video.duration) == ("sound.mov", 3)
    for span, frames in {
        (0, 1): (0, 5),
        (0.1, 1.1): (1, 6),
        (-1, Fraction(2, 5)): (0, 2),
        (2.5, np.inf): (13, 15),
    }.items():
        assert torch.equal(video.get_clip(*span)["video"], LONG[:, slice(*frames)])
    np.testing.assert_allclose(video.get_clip(1, 1.5)["audio"], SOUND[8000:12000].mean(1) / 32768, atol=1e-6)
    assert video.get_clip(3, 4) == video.get_clip(2, 1) == {"video": None, "audio": None}
    video.close()
    with path.open("rb") as file:
        clip = EncodedVideo(file, decode_audio=False).get_clip(0, 9)
    assert clip["audio"] is None
    assert torch.equal(clip["video"], LONG)
    assert next(LabeledVideoDataset([(path, {})], make_clip_sampler("uniform", 1)))["audio"].shape == (8000,)


def test_hmdb51(tmp_path):
    name = "April_09_brush_hair_u_nm_np1_ba_goo_0.avi"
    write_lossless(tmp_path / "brush_hair" / name, SHORT)
    (tmp_path / "splits").mkdir()
    (tmp_path / "splits/brush_hair_test_split1.txt").write_text(f"{name} 1 \nother.avi 2 \n")
    (tmp_path / "splits/brush_hair_test_split2.txt").write_text(f"{name} 2 \nother.avi 0 \n")
    make = partial(
        data.Hmdb51, tmp_path / "splits", make_clip_sampler("uniform", 2), video_path_prefix=tmp_path
    )
    for dataset in (make(), make(split_id=2, split_type="test")):
        assert_clips(dataset, [("brush_hair", SHORT)])
        assert next(iter(dataset))["meta_tags"] == ["u", "nm", "np1", "ba", "goo"]


def test_s3(root, s3):
    url, sampler = s3.upload(root), make_clip_sampler("uniform", 3)
    dataset = data.Kinetics(url, sampler, SequentialSampler, storage_options=s3.storage_options)
    assert_clips(dataset, [(0, SHORT), (1, LONG)])


def test_mistakes_are_explained(root, tmp_path):
    (tmp_path / "names.txt").write_text("a.mp4 0\nb.mp4 cat\n")
    with pytest.raises(ValueError, match="line 2"):
        LabeledVideoPaths.from_csv(tmp_path / "names.txt")
    with pytest.raises(FileNotFoundError):
        LabeledVideoPaths.from_path(tmp_path / "nothing")
    with pytest.raises(RuntimeError, match="not a video"):
        EncodedVideo.from_path(root / "list.csv")
    for arguments in (
        ("sideways", 1),
        ("uniform", 0),
        ("uniform", 1, -1),
        ("constant_clips_per_video", 1, 0),
    ):
        with pytest.raises(cp.UsageError):
            make_clip_sampler(*arguments)

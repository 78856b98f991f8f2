import shutil
from collections import Counter

import pyarrow as pa
import pytest
import torch
from torch.utils.data import TensorDataset

import clippipes as cp
from clippipes.recipes import balanced_batches
from clippipes.testing import FaultyFolder, check_pipe, read_stamps

pytestmark = pytest.mark.filterwarnings("ignore:cannot read", "ignore:bucket_by_class")

CLIPS = {"num_frames": 2, "stride": 1, "spatial": cp.Resize((64, 64))}
SHAPE = {"classes_per_batch": 2, "examples_per_class": 2}


def shown(batch):
    """The (video, first frame) in each sample's pixels. Video n has label n // 4."""
    return [tuple(int(field[0]) for field in read_stamps(clip.transpose(0, 1))) for clip in batch["video"]]


def counts(values):
    return list(Counter(values).values())


@pytest.fixture
def damaged(dataset, tmp_path):
    root = shutil.copytree(dataset, tmp_path / "damaged")
    for path in sorted(root.glob("*/*.mp4"))[::3]:
        path.write_bytes(b"not a video")
    return root


def test_videos_stay_exact_with_bad_files_slow_reads_and_workers(damaged, quick_retries):
    slow = FaultyFolder(damaged)
    slow.latency_seconds = 0.002
    slow.fail_fraction(0.2)
    runs = []
    for source, workers in ((damaged, 2), (slow.url, 0)):
        loader = cp.Loader(balanced_batches(source, **SHAPE, **CLIPS, num_batches=6), num_workers=workers)
        batches = list(loader)
        for batch in batches:
            assert [video // 4 for video, _ in shown(batch)] == batch["label"].tolist()
            assert counts(batch["label"].tolist()) == [2, 2]
            assert len(set(batch["path"])) == 4
        assert len(loader.failures) == 4
        runs.append([shown(batch) for batch in batches])
    assert runs[0] == runs[1]


@pytest.mark.parametrize("method", ["batch_by_class", "bucket_by_class"])
def test_a_stand_in_shares_the_key_that_is_balanced(damaged, method):
    clips = cp.list_videos(damaged).sample_clips(cp.RandomClips(2))
    planned = getattr(clips, method)(2, 3, key=lambda video: video.index % 2)
    batches = list(planned.decode_clips(CLIPS["spatial"], on_error="replace").collate_clips())
    assert [counts(video % 2 for video, _ in shown(batch)) for batch in batches] == [[3, 3]] * 2
    assert sum(batch["failed"].sum() for batch in batches) == 4


def test_a_small_class_repeats_with_different_clips(dataset):
    paths = sorted(dataset.glob("*/*.mp4"))
    source = [(paths[0], "one"), *[(path, "many") for path in paths[1:]]]
    loader = cp.Loader(balanced_batches(source, classes_per_batch=2, examples_per_class=6, **CLIPS))
    for _ in range(3):
        [batch] = loader
        assert len(set(shown(batch))) == 12
        assert sorted(counts(batch["path"])) == [1] * 6 + [6]


def test_a_path_a_pipe_of_videos_and_a_pipe_of_clips_agree(dataset):
    videos = cp.list_videos(dataset)
    expected = [shown(batch) for batch in balanced_batches(dataset, **SHAPE, **CLIPS)]
    assert [shown(batch) for batch in balanced_batches(videos, **SHAPE, **CLIPS)] == expected
    clips = videos.sample_clips(cp.RandomClips(2, stride=1))
    assert [shown(batch) for batch in balanced_batches(clips, **SHAPE, spatial=CLIPS["spatial"])] == expected
    first = next(iter(balanced_batches(videos, **SHAPE, num_frames=3, size=32, layout="TCHW", flip=True)))
    assert first["video"].shape == (4, 3, 3, 32, 32)
    assert next(iter(balanced_batches(dataset, **SHAPE)))["video"].shape == (4, 3, 16, 224, 224)


def test_the_contract(dataset):
    check_pipe(lambda: balanced_batches(dataset, **SHAPE, num_frames=1, size=16), world_sizes=[3])


def test_weights_by_class_name(dataset):
    weights = {"class_000": 2, "class_001": 0, "class_002": 1}
    assert Counter(video.label for video in cp.list_videos(dataset).sample_weighted(weights=weights)) == {
        0: 8,
        2: 4,
    }


class Pairs:
    def __len__(self):
        return 12

    def __getitem__(self, number):
        return range(12)[number], number % 3


@pytest.mark.parametrize(
    "source",
    [
        [{"id": n, "label": n % 3} for n in range(12)],
        [(torch.tensor(n), n % 3) for n in range(12)],
        cp.Pipe([(f"text {n}", n % 3) for n in range(12)]),
        TensorDataset(torch.arange(12), torch.arange(12) % 3),
        Pairs(),
    ],
)
def test_other_labelled_sources_give_lists_of_their_items(source):
    shares = [
        list(balanced_batches(source, **SHAPE, rank=rank, world_size=3, cache=None)) for rank in range(3)
    ]
    for [batch] in shares:
        assert counts(int(item["label" if isinstance(item, dict) else 1]) for item in batch) == [2, 2]
    assert len({repr(item) for [batch] in shares for item in batch}) == 12


def test_options_that_would_be_ignored_are_refused(dataset):
    items, videos = [{"label": n % 3} for n in range(12)], cp.list_videos(dataset)
    for source, options in [
        (items, {"num_frames": 16}),
        (items, {"transform": abs}),
        (items, {"storage_options": {"anon": True}}),
        (videos, {"split": "train"}),
        (videos.sample_clips(cp.RandomClips(2)), {"stride": 2}),
    ]:
        with pytest.raises(cp.UsageError, match=f"^{next(iter(options))}.* would have no effect"):
            balanced_batches(source, **SHAPE, **options)


def test_a_sampler_and_a_crop_replace_the_recipes_own(dataset):
    options = {"num_frames": 8, "sampler": cp.RandomClips(4), "size": 64, "spatial": cp.CenterCrop(32)}
    with pytest.warns(cp.ClipPipesWarning, match="has no effect"):
        pipe = balanced_batches(dataset, **SHAPE, **options)
    assert next(iter(pipe))["video"].shape == (4, 3, 4, 32, 32)


def test_refusals(dataset):
    with pytest.raises(cp.DatasetError, match="4 of 4 are unlabelled"):
        balanced_batches(dataset / "class_000", **SHAPE)
    with pytest.raises(cp.UsageError, match="unbalance"):
        balanced_batches(dataset, **SHAPE, on_error="skip")
    with pytest.raises(cp.DatasetError, match=r"'class_00.' has 4 examples"):
        balanced_batches(dataset, classes_per_batch=2, examples_per_class=5, small_classes="raise")


def test_a_table_is_a_list_of_videos(dataset):
    table = pa.Table.from_pylist([{"path": v.path, "label": v.label} for v in cp.list_videos(dataset)])
    from_table, from_folder = (balanced_batches(source, **SHAPE, **CLIPS) for source in (table, dataset))
    assert [shown(batch) for batch in from_table] == [shown(batch) for batch in from_folder]

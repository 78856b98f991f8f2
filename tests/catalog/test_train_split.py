"""A held-out split takes the class numbers of the training split beside it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clippipes as cp
from clippipes.sources.videos import large_tables
from clippipes.storage import children
from clippipes.storage.clients.s3 import S3Client
from clippipes.testing import write_dataset
from tests.catalog.trees import tree, write, write_tar
from tests.released.cases import STORED

pytestmark = pytest.mark.filterwarnings(
    "error::clippipes.errors.ClipPipesWarning", "ignore:scanning archives"
)


def build(root, path, classes):
    """A split of one video for each letter of `classes`, in the layout that `path` spells."""
    path = root / path
    if "{}" in str(path):
        for name in classes:
            write(type(path)(str(path).format(name)), name)
    elif path.suffix == ".tar":
        is_labelled = "cls" in path.parts
        members = {f"{n}.{suffix}": n.encode() for n in classes for suffix in ("mp4", "cls")}
        write_tar(path, members if is_labelled else {f"{n}/1.mp4": b"" for n in classes})
    elif path.suffix == ".parquet":
        path.parent.mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist([{"video": b"1", "label": n} for n in classes]), path)
    elif path.suffix == ".jsonl":
        write(path, "\n".join(json.dumps({"file_name": f"{n}.mp4", "label": n}) for n in classes))
        tree(path.parent, *(f"{n}.mp4" for n in classes))
    else:
        write(path, "".join(f"{n}.mp4,{n}\n" for n in classes))


def labels(videos):
    return "".join(videos.classes), [video.labels or video.label for video in videos]


@pytest.mark.parametrize(
    ("train", "held_out", "source", "options"),
    [
        ("train/{}/1.mp4", "val/{}/1.mp4", "val", {}),
        ("Training/{}/x/1.avi", "Validation/{}/1.mp4", "Validation/*/*.mp4", {}),
        ("train/{}/1.dat", "eval/{}/1.dat", "eval/**/*.dat", {}),
        ("train/{}/1.mp4", "eval/{}/1.mp4", ".", {"split": "eval"}),
        ("train/{}/1.mp4", "test_public/{}/1.mp4", "test_public/[a-z]/*", {}),
        ("{}/train/1.mp4", "{}/dev/1.mp4", "*/dev/*.mp4", {}),
        ("train/train_256/{}/1.mp4", "val/val_256/{}/1.mp4", "val", {}),
        ("train/train_256/{}/1.mp4", "val/val_256/{}/1.mp4", "val/val_256", {}),
        ("train/rgb/{}/v/1.jpg", "val/rgb/{}/v/1.jpg", "val/rgb", {"frame_folders": True}),
        ("train.csv", "val.csv", "val.csv", {}),
        ("k.training.txt", "k.test.csv", "k.test.csv", {}),
        ("train.csv", "val.csv", ".", {"annotations": "val.csv"}),
        ("l/k400_train.txt", "l/k400_validate.csv", ".", {"annotations": "l/k400_validate.csv"}),
        ("l/trainlist.txt", "l/testlist.txt", ".", {"annotations": "l", "split": "testlist"}),
        ("l/train.csv", "l/dev.csv", ".", {"annotations": "l", "split": "val"}),
        ("l/train.csv", "l/val.csv", "l/*.csv", {"split": "val"}),
        ("train/list.csv", "test/list.csv", "test/list.csv", {}),
        ("train/{}/1.mp4", "val.csv", "val.csv", {}),
        ("train.csv", "val/{}/1.mp4", "val", {}),
        ("train/metadata.jsonl", "test/metadata.jsonl", "test", {}),
        ("train.tar", "val.tar", "val.tar", {}),
        ("train_256/{}/1.mp4", "val/{}/1.mp4", "val", {}),
        ("train_labels.csv", "test.csv", "test.csv", {}),
        ("train-0.tar", "val/{}/1.mp4", "val", {}),
        ("train/{}/1.mp4", "val-0.tar", "val-*.tar", {}),
        ("train.tar", "val/{}/1.mp4", "val", {}),
        ("train/0.tar", "val/0.tar", ".", {"split": "val"}),
        ("cls/train/0.tar", "cls/val/0.tar", "cls/val", {}),
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet", "data", {"split": "test"}),
    ],
)
def test_every_layout(tmp_path, monkeypatch, train, held_out, source, options):
    build(tmp_path, train, "abc")
    build(tmp_path, held_out, "ac")
    write(tmp_path / "train.py", "a, b = 1, 2")
    if "annotations" in options:
        tree(tmp_path, "a.mp4", "c.mp4")
    monkeypatch.chdir(tmp_path)
    assert labels(cp.list_videos(source, **options)) == ("abc", [0, 2])


@pytest.mark.parametrize("suffix", [".tar", ".csv"])
def test_all_the_training_shards_count(tmp_path, suffix):
    for name, classes in {
        "train-000": "a",
        "train-001": "b",
        "train-002": "cd",
        "val-000": "a",
        "val-001": "c",
    }.items():
        build(tmp_path, name + suffix, classes)
    names = [f"{tmp_path}/val-{number}{suffix}" for number in ("{000..001}", "*", "000", "001")]
    for source in (names[0], names[1], names[2:]):
        assert labels(cp.list_videos(source)) == ("abcd", [0, 2])


def test_the_number_of_a_fold_or_a_dataset_is_no_shards(tmp_path):
    for name, classes in {"train_400": "abc", "train_600": "Aabc", "val_400": "ac"}.items():
        build(tmp_path, name + ".csv", classes)
    assert labels(cp.list_videos(tmp_path / "val_400.csv")) == ("abc", [0, 2])


def test_one_class_of_subfolders_is_no_wrapper(tmp_path):
    tree(tmp_path, "train/a/1.mp4", "train/b/1.mp4", "val/b/x/1.mp4", "val/b/y/1.mp4")
    (tmp_path / "train/again").symlink_to(tmp_path / "train")
    assert labels(cp.list_videos(tmp_path / "val")) == ("ab", [1, 1])


@pytest.mark.parametrize(("own", "expected"), [("xy", "xy"), ("abcd", "abcd"), ("acd", None), ("abd", None)])
def test_classes_that_train_lacks(tmp_path, own, expected):
    build(tmp_path, "train/{}/1.mp4", "abc")
    build(tmp_path, "val/{}/1.mp4", own)
    tree(tmp_path, "train/d/notes.txt")
    if expected is None:
        with pytest.raises(cp.DatasetError, match=r"lacks \('d'\).*classes="):
            cp.list_videos(tmp_path / "val")
    classes = None if expected else list("abcd")
    expected = expected or "abcd"
    assert labels(cp.list_videos(tmp_path / "val", classes=classes)) == (
        expected,
        [*map(expected.index, own)],
    )


def test_a_training_split_that_cannot_be_read(tmp_path):
    build(tmp_path, "val.csv", "ac")
    write(tmp_path / "train.csv", b"\0\1\2")
    with pytest.raises(cp.DatasetError, match=r"pass classes=.*train\.csv: not a text"):
        cp.list_videos(tmp_path / "val.csv")
    assert labels(cp.list_videos(tmp_path / "val.csv", classes=["c", "a"])) == ("ca", [1, 0])
    assert labels(cp.list_videos(write(tmp_path / "val.csv", "a.mp4,0\nc.mp4,2"))) == ("012", [0, 2])


def test_a_cached_catalog_follows_the_training_split(tmp_path, monkeypatch):
    monkeypatch.setattr(large_tables, "LARGE_BYTES", 1)
    write(tmp_path / "val.csv", "path,labels\n1.mp4,a;d\n2.mp4,d\n")
    for classes in ("ad", "abd", "abcd"):
        build(tmp_path, "train.csv", classes)
        last = len(classes) - 1
        assert labels(cp.list_videos(tmp_path / "val.csv")) == (classes, [(0, last), (last,)])


def test_a_bucket_is_listed_only_as_far_as_each_first_video(tmp_path, s3, monkeypatch):
    tree(tmp_path / "k", "val/a/1.mp4", "val/c/1.mp4", "train/B/notes.txt")
    tree(tmp_path / "k", *(f"train/{name}/{n}.mp4" for name in "abc" for n in range(4)))
    url, list_page, keys = s3.upload(tmp_path / "k"), S3Client.list_page, []

    def counted(self, url, prefix, **query):
        if denied and not prefix.startswith(("k/val", denied)):
            raise PermissionError
        page = list_page(self, url, prefix, **query)
        keys.extend(item["Key"] for item in page.get("Contents", ()))
        return page

    monkeypatch.setattr(S3Client, "list_page", counted)
    monkeypatch.setattr(children, "_FIRST_PAGE_KEYS", 2)
    for denied, expected in (("", ("abc", [0, 2])), ("k/val", ("ac", [0, 1]))):  # noqa: B007
        assert labels(cp.list_videos(f"{url}/val", storage_options=s3.storage_options)) == expected
    assert not [key for key in keys if key.endswith(("2.mp4", "3.mp4"))]


def test_index_and_prepare(tmp_path):
    write_dataset(tmp_path / "train")
    classes = cp.list_videos(tmp_path / "train").classes
    for name in classes[::2]:
        write(tmp_path / "val" / name / "1.mp4", min((tmp_path / "train" / name).iterdir()).read_bytes())
    cp.build_index(tmp_path / "val", tmp_path / "index.parquet", num_workers=0)
    cp.prepare(tmp_path / "val", tmp_path / "out", copy=True, num_workers=0)
    for videos in (
        cp.list_videos(tmp_path / "val", index=tmp_path / "index.parquet"),
        cp.list_videos(tmp_path / "out"),
    ):
        assert labels(videos) == ("".join(classes), [0, 2])
    # With no training split beside its source, it meets one only where it is prepared.
    cp.prepare((tmp_path / "val").rename(tmp_path / "far"), tmp_path / "small/val", copy=True, num_workers=0)
    cp.prepare(tmp_path / "train", tmp_path / "small/train", copy=True, num_workers=0)
    assert labels(cp.list_videos(tmp_path / "small", split="val")) == ("".join(classes), [0, 2])


def test_tfrecords(tmp_path):
    content = (STORED / "records/ant.tfrecord").read_bytes()
    for name in ("train/a-0-of-2", "train/a-1-of-2", "train/b", "train/c", "val/a", "val/c"):
        write(tmp_path / f"{name}.tfrecord", content)
    records = cp.list_tfrecords(tmp_path / "val")
    assert (records.classes, {(r.path[-10], r.label) for r in records}) == (list("abc"), {("a", 0), ("c", 2)})
    assert {record.label for record in cp.list_tfrecords(tmp_path / "train/a-*")} == {-1}
    names = iter(["z"] * len(records) + ["y", "z"] * len(records))
    assert {r.label for r in cp.list_tfrecords(tmp_path / "val", label=lambda _: next(names))} == {1}


def test_a_state_over_shards_that_were_each_a_class_still_loads(tmp_path):
    for number, name in enumerate(("ant", "bee")):
        content = (STORED / f"records/{name}.tfrecord").read_bytes()
        write(tmp_path / f"train-0000{number}-of-00002.tfrecord", content)
    sequence = [
        {"stage": "list_tfrecords", "examples": 8, "dataset": "a1d60652a9650883"}
    ]  # As 818ad67 wrote it.
    loader = cp.Loader(cp.list_tfrecords(tmp_path))
    loader.load_state_dict({"version": 1, "epoch": 0, "position": 6, "sequence": sequence})
    assert [record.index for record in loader] == [6, 7]


def test_what_does_not_number_the_training_videos_does_not_count(tmp_path):
    tree(tmp_path, "train/a/1.mp4", "train/b/1.avi", "train/c/1.mp4", "val/a/1.mp4", "val/c/1.mp4")
    write(table := tmp_path / "lists/chosen.csv", "path,label\na/1.mp4,a\nc/1.mp4,c\n")
    build(tmp_path, "alone/test-0.tar", "ac")
    assert labels(cp.list_videos(tmp_path / "val/*/*.mp4")) == ("ac", [0, 1])
    assert labels(cp.list_videos(tmp_path / "val", annotations=table)) == ("ac", [0, 1])
    assert labels(cp.list_videos(tmp_path / "alone/test-*.tar")) == ("ac", [0, 1])


def test_numbered_training_folders_are_refused_for_the_held_out_split_too(tmp_path):
    tree(tmp_path, *(f"train/{n}/1.mp4" for n in range(12)), "val/0/1.mp4", "val/2/1.mp4")
    with pytest.raises(cp.DatasetError, match=r"classes=\[str\(n\) for n in range\(12\)\]"):
        cp.list_videos(tmp_path / "val")

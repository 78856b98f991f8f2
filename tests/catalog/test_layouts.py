"""Splits in folders and archives, Hugging Face's layouts, and sidecars."""

import io
import json
import tarfile
import warnings
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clippipes as cp
from clippipes.cli import main
from clippipes.testing import write_dataset
from tests.catalog.trees import column, contents, load, pairs, tree, write, write_tar

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")


@pytest.mark.parametrize(
    "layout",
    ["{split}/{cls}/1.mp4", "data/{split}/{cls}/1.mp4", "{split}_videos/{cls}/1.mp4", "{cls}/{split}/1.mp4"],
)
@pytest.mark.parametrize("held_out", ["val", "test", "eval"])
def test_splits_are_listed_together_only_on_request(tmp_path, layout, held_out):
    names = [layout.format(split=s, cls=c) for s, c in [("train", "a"), ("train", "b"), (held_out, "b")]]
    tree(tmp_path, *names)
    with pytest.raises(cp.DatasetError, match='split="all"'):
        load(tmp_path)
    assert pairs(load(tmp_path, split="train")) == [(names[0], 0), (names[1], 1)]
    assert pairs(load(tmp_path, split=held_out)) == [(names[2], 1)]
    assert dict(pairs(load(tmp_path, split="all"))) == dict(zip(names, [0, 1, 1], strict=True))


def test_classes_may_have_the_names_of_splits(tmp_path):
    tree(tmp_path, "test/1.mp4", "train/1.mp4")
    assert column(load(tmp_path, classes=["train", "test"]), "label") == [1, 0]
    tree(tmp_path, "bus/1.mp4", "car/1.mp4", "van/1.mp4")
    assert load(tmp_path).classes == ["bus", "car", "test", "train", "van"]


def test_a_split_that_is_called_all_is_that_one(tmp_path):
    tree(tmp_path, "all/a/1.mp4", "all/b/1.mp4", "train/a/1.mp4")
    assert column(load(tmp_path, split="all"), "name") == ["all/a/1.mp4", "all/b/1.mp4"]


def test_archives_and_tables_that_are_named_for_splits(tmp_path):
    for split, label in [("train", b"0"), ("val", b"1")]:
        write_tar(tmp_path / f"tars/{split}-000.tar", {"1.mp4": b"x", "1.cls": label})
        write(tmp_path / f"tables/{split}-000.csv", b"path,label\n1.mp4," + label)
        write(tmp_path / f"flat/{split}_1.mp4", "")
    assert column(load(tmp_path / "flat", split="val"), "name") == ["val_1.mp4"]
    for source in (tmp_path / "tars", tmp_path / "tables", tmp_path / "tables/*.csv"):
        with pytest.raises(cp.DatasetError, match='split="all"'):
            load(source)
        assert [column(load(source, split=split), "label") for split in ("val", "all")] == [[1], [0, 1]]


def test_commands_need_no_split_and_keep_them_apart(tmp_path, capsys):
    for split, count in {"train": 2, "val": 1}.items():
        write_dataset(tmp_path / "in" / split, classes=2, videos_per_class=count)
    source, out = str(tmp_path / "in"), str(tmp_path / "out")
    assert main(["check", source, "--num-workers", "0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"] == 6
    assert main(["preview", source, "-o", str(tmp_path / "p.png"), "--size", "16"]) == 0
    assert cp.prepare(source, out, copy=True, format="tar", num_workers=0).videos == 6
    with pytest.raises(cp.DatasetError, match='split="all"'):
        cp.list_videos(out)
    assert [len(cp.list_videos(out, split=split)) for split in ("train", "val", "all")] == [4, 2, 6]


def write_shard(path, videos, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = pa.array(
        [{"bytes": v, "path": None} for v in videos], pa.struct({"bytes": pa.binary(), "path": pa.string()})
    )
    pq.write_table(pa.table({"video": rows, "label": pa.array([0] * len(rows), pa.int64()), **columns}), path)


@pytest.mark.parametrize("name", ["default/{}/000{}.parquet", "data/{}-0000{}-of-00002.parquet"])
def test_parquet_splits_and_empty_shards(tmp_path, dataset, name):
    videos = [path.read_bytes() for path in sorted(dataset.rglob("*.mp4"))]
    write_shard(tmp_path / "in" / name.format("test", 0), [])
    write_shard(tmp_path / "in" / name.format("test", 1), videos[:1])
    write_shard(tmp_path / "in" / name.format("train", 0), videos[1:3])
    cp.prepare(tmp_path / "in", tmp_path / "out", copy=True, num_workers=0)
    for source in (tmp_path / "in", tmp_path / "out"):
        with pytest.raises(cp.DatasetError, match='split="all"'):
            cp.list_videos(source)
        assert [len(cp.list_videos(source, split=split)) for split in ("train", "test", "all")] == [2, 1, 3]
    assert contents(load(tmp_path / "in", split="train")) == videos[1:3]


def test_a_column_of_lists_of_videos_is_not_read(tmp_path):
    others = [[{"bytes": b"y" * 99, "path": "y.mp4"}]]
    write_shard(tmp_path / "a.parquet", [b"x"], views=others)
    assert "extras" not in load(tmp_path / "a.parquet").table.column_names
    pq.write_table(pa.table({"videos": others}), tmp_path / "b.parquet")
    with pytest.raises(cp.DatasetError, match="`videos` holds a list of videos"):
        load(tmp_path / "b.parquet")


@pytest.mark.parametrize("header", ["file_name", "video_file_name", "clip_file_name"])
def test_metadata_reaches_videos_in_subfolders(tmp_path, header):
    tree(tmp_path, "a/1.mp4", "b/2.mp4")
    write(tmp_path / "metadata.csv", f"{header},caption\nb/2.mp4,Two.\na/1.mp4,One.")
    catalog = load(tmp_path)
    assert (pairs(catalog), catalog.classes) == ([("a/1.mp4", 0), ("b/2.mp4", 1)], ["a", "b"])
    assert catalog.column("caption").to_pylist() == ["One.", "Two."]


def test_metadata_that_datasets_refuses_is_refused(tmp_path):
    write(tree(tmp_path, "1.mp4") / "metadata.csv", "video,label\n1.mp4,3")
    with pytest.raises(cp.DatasetError, match=r'no column called `file_name`.*columns=\{"path": "video"\}'):
        load(tmp_path)
    assert pairs(load(tmp_path, columns={"path": "video"})) == [("1.mp4", 3)]
    write(tmp_path / "metadata.jsonl", '{"file_name": "1.mp4", "label": 2}')
    with pytest.raises(cp.DatasetError, match="annotations="):
        load(tmp_path)
    assert pairs(load(tmp_path, annotations=tmp_path / "metadata.jsonl")) == [("1.mp4", 2)]


@pytest.fixture
def loose(tmp_path):
    root = tree(tmp_path / "v", "a.1.mp4", "a.2.mp4")
    write(root / "a.txt", "Of neither.")
    for n, encoding in [(1, "utf-8-sig"), (2, "utf-16")]:
        write(root / f"a.{n}.txt", f"Café {n}.\r\n".encode(encoding))
        write(root / f"a.{n}.json", json.dumps({"label": n, "score": n / 2}))
    return root


OWN = [(1, {"score": 0.5, "txt": "Café 1."}), (2, {"score": 1.0, "txt": "Café 2."})]


def own(source, **options):
    return [(video.label, video.extras) for video in cp.list_videos(source, sidecars=True, **options)]


def test_sidecars_of_loose_videos(loose, tmp_path):
    assert [video.extras for video in cp.list_videos(loose)] == [{}, {}]
    manifest = write(tmp_path / "list.txt", "v/a.1.mp4\nv/a.2.mp4")
    for source in (loose, loose / "*.mp4", sorted(loose.glob("*.mp4")), manifest):
        assert own(source) == OWN
    table = write(tmp_path / "t.csv", "path,class,score\na.2.mp4,5,9\na.1.mp4,6,8")
    assert own(loose, annotations=table)[0] == (5, {"score": 9, "txt": "Café 2.", "label": 2})
    write(loose / "a.1.txt", "Changed.")
    tree(loose, "b.mp4")
    with pytest.warns(cp.ClipPipesWarning, match="1 of 3 videos .* have no sidecar"):
        assert own(loose)[0][1]["txt"] == "Changed."


def test_sidecars_in_a_bucket_are_read_once(loose, s3):
    url = s3.upload(loose)
    for reads in (4, 0):
        s3.reset_counts()
        assert own(url, storage_options=s3.storage_options) == OWN
        assert sum("/a." in str(request) for request in s3.log) == reads


def test_captioned_clips_finds_sidecars(tmp_path):
    write_dataset(tmp_path, classes=2, videos_per_class=1)
    for video in tmp_path.rglob("*.mp4"):
        write(video.with_suffix(".txt"), f"{video}\n")
    [batch] = cp.recipes.captioned_clips(tmp_path, batch_size=2, size=16)
    assert batch["caption"] == batch["path"]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"0.rgb.mp4": b"", "0.cls": b"2", "0.meta.json": b'{"n": 1}'}, [(2, {"n": 1})]),
        ({"0.video.mp4": b"", "0.label.cls": b"2", "0.caption.txt": b"Up."}, [(2, {"caption": "Up."})]),
        ({"0.mp4": b"", "0.info.json": b'{"label": 2}', "0.boxes.json": b"[1]"}, [(2, {"boxes": [1]})]),
        ({"0.mp4": b"", "0.cls": b"2", "0.caption.txt": b"Up."}, [(2, {"caption": "Up."})]),
        ({"a.1.mp4": b"", "a.2.mp4": b"", "a.2.txt": b"Two."}, [(-1, {"txt": None}), (-1, {"txt": "Two."})]),
        ({"a.1.mp4": b"", "a.2.cls": b"1"}, [(-1, {})]),
        ({"0.mp4": b"", "0.json": b'["It rises.", "Up."]'}, [(-1, {"json": ["It rises.", "Up."]})]),
        ({"a.1.mp4": b"", "a.1.cls": b"1", "a.other.json": b'{"n": 1}'}, [(1, {})]),
    ],
)
def test_webdataset_keys(tmp_path, members, expected):
    videos = cp.list_videos(write_tar(tmp_path / "s.tar", members))
    assert [(video.label, video.extras) for video in videos] == expected


def test_a_key_that_comes_again_is_another_sample(tmp_path):
    with tarfile.open(tmp_path / "s.tar", "w") as tar:
        for key, data in [("0", b"1"), ("1", b"2"), ("0", b"3")]:
            for suffix in ("mp4", "cls"):
                (info := tarfile.TarInfo(f"{key}.{suffix}")).size = 1
                tar.addfile(info, io.BytesIO(data))
    catalog = load(tmp_path / "s.tar")
    assert sorted(zip(contents(catalog), column(catalog, "label"), strict=True)) == [
        (b"1", 1),
        (b"2", 2),
        (b"3", 3),
    ]


def test_a_sidecars_list_of_spans_divides_it_and_a_lone_span_must_be_named(tmp_path):
    about = json.dumps({"timestamps": [[0, 1], [2, 3]], "sentences": ["Up.", "Down."]}).encode()
    members = {"a/0.mp4": b"x", "a/0.json": about, "b/1.mp4": b"y", "b/1.json": about}
    catalog = load(write_tar(tmp_path / "s.tar", members))
    assert (contents(catalog), column(catalog, "label")) == ([b"x", b"x", b"y", b"y"], [0, 0, 1, 1])
    assert catalog.column("sentences").to_pylist() == ["Up.", "Down."] * 2
    shard = write_tar(tmp_path / "t.tar", {"0.mp4": b"x", "0.json": b'{"timestamp": [5, 6], "label": 0}'})
    assert [cp.list_videos(shard, columns=c)[0].start_seconds for c in (None, {"span": "timestamp"})] == [
        None,
        5,
    ]


def test_a_word_in_a_class_is_no_split(tmp_path):
    classes = ["driving_test", "training dog", "yoga"]
    for name in (f"{split}/{name}.tar" for split in ("train", "val", "extra") for name in classes):
        write_tar(tmp_path / name, {"1.mp4": b"x", "1.cls": name.partition("/")[2][:-4].encode()})
    for split in ("train", "val"):
        assert column(load(tmp_path, split=split), "label") == [0, 1, 2]


@pytest.mark.parametrize("folder", ["data", "train_data", "eval"])
def test_a_splits_own_name_comes_first(tmp_path, folder):
    splits = ["train_all", "eval", "test", "holdout"]
    for label, name in enumerate(splits):
        write(tmp_path / f"csv/{folder}/{name}.csv", f"path,label\n1.mp4,{label}")
        write_shard(tmp_path / f"hub/{folder}/{name}-00000-of-00001.parquet", [b"x"], label=[label])
    for source in (tmp_path / f"csv/{folder}/*.csv", tmp_path / "hub" / folder):
        for label, split in enumerate(["train", *splits[1:]]):
            assert column(load(source, split=split), "label") == [label]
    assert len(load(tmp_path / f"csv/{folder}/*.csv", split="all")) == 4


@pytest.mark.parametrize(
    "folders",
    [["trainval", "test"], ["TrainValVideo", "TestVideo"], ["trainset", "testset"], ["train", "val", *"xyz"]],
)
def test_other_names_for_splits(tmp_path, folders):
    tree(tmp_path, *(f"{folder}/{name}/1.mp4" for folder in folders for name in "ab"))
    with pytest.raises(cp.DatasetError, match='split="all"') as error:
        load(tmp_path)
    catalog = load(tmp_path, split=str(error.value).split('"')[1])
    assert pairs(catalog) == [(f"{folders[0]}/a/1.mp4", 0), (f"{folders[0]}/b/1.mp4", 1)]


def test_a_split_in_an_archive_beside_one_in_a_folder(tmp_path):
    write_tar(tree(tmp_path, "train/a/1.mp4", "train/b/1.mp4") / "test.tar", {"b/2.mp4": b"x"})
    with pytest.raises(cp.DatasetError, match='split="all"'):
        load(tmp_path)
    assert pairs(load(tmp_path, split="test")) == [("test.tar/b/2.mp4", 1)]
    assert column(load(tmp_path, split="all"), "label") == [0, 1, 1]


@pytest.mark.parametrize("header", ["path,label\n", ""])
def test_prepare_and_a_manifest_remember_the_splits_of_tables(dataset, tmp_path, header):
    names = [str(path.relative_to(dataset)) for path in sorted(dataset.rglob("*.mp4"))]
    for split, own in {"train": names[:9], "test": names[9:]}.items():
        write(tmp_path / f"lists/{split}.csv", header + "".join(f"{name},0\n" for name in own))
    cp.prepare(dataset, tmp_path / "out", annotations=tmp_path / "lists", copy=True, num_workers=0)
    with pytest.raises(cp.DatasetError, match='split="all"'):
        cp.list_videos(tmp_path / "out")
    main(["check", str(tmp_path / "out"), "--num-workers", "0", "--manifest", str(tmp_path / "all.csv")])
    for source in (tmp_path / "out", tmp_path / "all.csv"):
        assert [len(cp.list_videos(source, split=split)) for split in ("train", "test", "all")] == [9, 3, 12]
    assert cp.list_videos(tmp_path / "out", split="all")[0].extras == {}


def test_a_list_that_spans_split_folders_is_prepared_whole(tmp_path):
    videos = [
        video for split in ("train", "test") for video in write_dataset(tmp_path / "in" / split, classes=1)
    ]
    cp.prepare([(video.url, 0) for video in videos], tmp_path / "out", copy=True, num_workers=0)
    assert len(cp.list_videos(tmp_path / "out")) == 8


@pytest.mark.parametrize(
    "layout", ["{split}.tar/{cls}/1.mp4", "{split}_videos/{cls}/1.mp4", "{cls}/{split}/1.mp4"]
)
def test_a_class_that_is_called_train_is_no_split(tmp_path, layout):
    classes = ["bus", "car", "train"]
    for split in ("train", "test"):
        names = [layout.format(split=split, cls=name) for name in classes]
        if ".tar" in layout:
            write_tar(tmp_path / f"{split}.tar", {name.partition("/")[2]: b"" for name in names})
        else:
            tree(tmp_path, *names)
    for split in ("train", "test"):
        expected = [(layout.format(split=split, cls=name), label) for label, name in enumerate(classes)]
        assert pairs(load(tmp_path, split=split)) == expected


def test_splits_among_many_other_shards(tmp_path):
    for label, name in enumerate(["train-00000", "test-00000", *(f"other-0000{n}" for n in range(3))]):
        write_shard(tmp_path / f"{name}.parquet", [b"x"], label=[label])
    with pytest.raises(cp.DatasetError, match='split="all"'):
        load(tmp_path)
    assert column(load(tmp_path, split="test"), "label") == [1]


@pytest.mark.parametrize("name", ["ann", "ann/*.csv"])
def test_a_split_column_counts_within_a_file_that_is_named_for_one(tmp_path, name):
    warnings.filterwarnings("ignore", ".*have no row")
    root = tree(tmp_path / "v", "1.mp4", "2.mp4", "3.mp4")
    write(tmp_path / "ann/train.csv", "path,label,split\n1.mp4,0,train\n2.mp4,0,val")
    write(tmp_path / "ann/test.csv", "path,label,split\n3.mp4,0,test")
    assert column(load(root, annotations=tmp_path / name, split="train"), "name") == ["1.mp4"]


def test_folds_of_lists_are_never_joined(tmp_path):
    root = tree(tmp_path / "v", "1.mp4")
    for fold in (1, 2):
        write(tmp_path / f"ann/ucf101_train_split_{fold}_videos.txt", f"1.mp4 {fold}")
    assert column(load(root, annotations=tmp_path / "ann", split="train", fold=2), "label") == [2]
    for fold in (None, 3):
        with pytest.raises(cp.UsageError, match="not select exactly one file"):
            load(root, annotations=tmp_path / "ann", split="train", fold=fold)


@pytest.mark.parametrize("recipe", ["kinetics_train", "captioned_clips", "balanced_batches"])
def test_a_training_recipe_refuses_a_column_of_several_splits(dataset, tmp_path, recipe):
    rows = [
        {"path": path, "label": n % 2, "text": "Up.", "subset": "training" if n < 8 else "Test"}
        for n, path in enumerate(sorted(dataset.rglob("*.mp4")))
    ]
    cp.prepare(rows, tmp_path / "out", copy=True, num_workers=0)
    sizes = {"classes_per_batch": 2, "examples_per_class": 2} if "balanced" in recipe else {"batch_size": 4}
    for source in (write(tmp_path / "rows.json", json.dumps(rows, default=str)), tmp_path / "out"):
        assert len(cp.list_videos(source)) == 12
        with pytest.raises(cp.DatasetError, match='split="training"'):
            getattr(cp.recipes, recipe)(source, **sizes)
        assert [len(getattr(cp.recipes, recipe)(source, split=s, **sizes)) for s in ("train", "all")] == [
            2,
            3,
        ]


@pytest.mark.parametrize("column", ["Subset", "part"])
def test_a_recipe_refuses_a_pipe_that_still_has_several_splits(dataset, column):
    rows = [
        {"path": video.path, "label": video.label, column: "test" if video.index % 3 else "train"}
        for video in cp.list_videos(dataset)
    ]
    named = {"columns": {"split": column}} if column == "part" else {}
    videos, other = cp.list_videos(rows, **named), cp.list_videos(dataset)
    train = videos.filter(lambda video: video.extras[column] == "train")
    both = cp.concat([videos, other], labels="separate")
    scheduled = cp.mix([videos], {0: [1]}, num_samples=10**12)
    for recipe in (cp.recipes.kinetics_train, cp.recipes.kinetics_eval):
        for mixed in (
            videos,
            videos.split([0.75, 0.25])[0],
            videos.take(4),
            videos.map(replace),
            both,
            scheduled,
        ):
            with pytest.raises(cp.DatasetError, match="the splits 'train', 'test'; pass split=\"train\""):
                recipe(mixed, batch_size=1)
        with pytest.raises(cp.DatasetError, match="it has the splits"):
            recipe(rows, **named)
        for pipe, count in [
            (train, 4),
            (cp.mix([train, other], labels="separate"), 16),
            (both.filter(lambda video: video.extras[column] != "test"), 16),
            (cp.list_videos(rows, split="all", **named), 12),
        ]:
            assert len(recipe(pipe, batch_size=1)) == count


def test_a_pipe_is_checked_by_the_column_that_split_would_select(dataset, tmp_path):
    rows = [
        {
            "path": video.path,
            "label": video.label,
            "subset": "web",
            "split": ("train", "test")[video.index % 2],
        }
        for video in cp.list_videos(dataset).take(2)
    ]
    cp.prepare(rows, tmp_path / "prepared", split="all")
    for source in (rows, tmp_path / "prepared"):
        assert len(cp.list_videos(source, split="test")) == 1
        with pytest.raises(cp.DatasetError, match="the splits 'train', 'test'"):
            cp.recipes.kinetics_train(cp.list_videos(source), batch_size=1)


@pytest.mark.parametrize(
    ("column", "train", "held_out", "others"),
    [
        ("phase", "train", "test", {}),
        ("subset", "train", "val", {"split": 1}),
        ("set", "train", "test", {"subset": "web"}),
        *(("split", "train", name, {}) for name in ("val_seen", "testA", "test-dev")),
    ],
)
def test_held_out_rows_are_refused_however_their_column_is_named(dataset, column, train, held_out, others):
    rows = [
        {"path": video.path, "label": video.label, **others, column: held_out if video.index % 3 else train}
        for video in cp.list_videos(dataset)
    ]
    recipe = partial(cp.recipes.kinetics_train, batch_size=1)
    for source in (rows, cp.list_videos(rows)):
        with pytest.raises(cp.DatasetError, match=f'with columns={{"split": "{column}"}}'):
            recipe(source)
    assert len(recipe(rows, split="train", columns={"split": column})) == 4
    assert len(recipe(rows, split="all")) == len(recipe(rows, columns={"split": None})) == 12
    assert len(recipe(cp.list_videos(rows, columns={"split": None}))) == 12


def test_splits_are_found_in_prepared_and_joined_tables(dataset, tmp_path):
    first, second = (video.path for video in cp.list_videos(dataset).take(2))
    write(tmp_path / "part-0.csv", f"path,label,split\n{first},0,train")
    write(tmp_path / "part-1.csv", f"path,label,subset\n{second},0,test")
    rows = [{"path": first, "label": 0, "phase": "train"}, {"path": second, "label": 0, "phase": "test"}]
    cp.prepare(rows, tmp_path / "prepared", copy=True, columns={"split": "phase"})
    for source in (f"{tmp_path}/part-*.csv", tmp_path / "prepared"):
        with pytest.raises(cp.DatasetError, match="the splits 'train', 'test'"):
            cp.recipes.kinetics_train(source, batch_size=1)
        assert len(cp.recipes.kinetics_train(source, batch_size=1, split="all")) == 2
    train = cp.list_videos(tmp_path / "prepared").filter(lambda video: video.extras["phase"] == "train")
    assert len(cp.recipes.kinetics_train(train, batch_size=1)) == 1

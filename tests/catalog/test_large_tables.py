"""Shards that are parsed one by one give what their joined table gives."""

import os
import warnings

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import pytest

import clippipes as cp
from clippipes.sources.videos import large_tables, parsed_shard
from clippipes.sources.videos.shard_tables import ShardTables
from clippipes.storage import derived
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from tests.loader.tools import damaged, resumed, shown, state_after, summary, train


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPPIPES_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(large_tables, "LARGE_BYTES", 1)
    return tmp_path / "cache"


@pytest.fixture
def parsed(monkeypatch):
    names, read = [], parsed_shard.read_annotations
    monkeypatch.setattr(
        parsed_shard, "read_annotations", lambda url, *rest: names.append(url[-11:]) or read(url, *rest)
    )
    return names


def write(folder, shard, suffix="parquet", name="part", **columns):
    """Six rows. A column is a function of the row's number in the whole table."""
    columns = {
        "path": "v/{}.mp4".format,
        "label": lambda n: "zyxw"[n // 5 % 4],
        "score": lambda n: n % 7,
    } | columns
    table = pa.table(
        {key: [*map(own, range(6 * shard, 6 * shard + 6))] for key, own in columns.items() if own}
    )
    folder.mkdir(exist_ok=True)
    writer = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    writer(table, folder / f"{name}-{shard:03d}.{suffix}")


def outcome(source, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            videos = cp.list_videos(source, **options)
        except cp.ClipPipesError as error:
            return type(error)
    rows = [(repr(video), video.files, video.listed_class) for video in videos]
    return rows, videos.classes, len(caught), videos._stage.catalog.table.to_pylist()


def in_split(n):
    return "train" if n < 6 or (n < 12 and n % 2) else "val"


CASES = {
    "names": ({}, {}),
    "numbers": ({"label": lambda n: n // 4}, {}),
    "several labels in one shard": ({"label": lambda n: "a;b" if n == 13 else "b"}, {}),
    "some unlabelled": ({"label": lambda n: None if n < 8 else "a"}, {}),
    "classes": ({}, {"classes": list("wxyzv")}),
    "an unknown class": ({}, {"classes": list("xyz")}),
    "a split": ({"split": in_split}, {"split": "val"}),
    "no such split": ({"split": in_split}, {"split": "test"}),
    "splits for training": ({"split": lambda n: "train" if n < 6 else "val"}, {"split": "?"}),
    "a fold": ({"fold": lambda n: n // 8}, {"fold": 1}),
    "no column of splits": ({}, {"split": "val"}),
    "whole and broken numbers": ({"score": lambda n: n if n < 6 else n + 0.5}, {}),
    "an empty column": ({"score": lambda n: None if n < 6 else n}, {}),
    "ids": ({"score": lambda n: f"{n:02d}"}, {}),
    "a large id beside floats": ({"score": lambda n: 2**53 + 1 if n < 6 else 0.5}, {}),
    "names with their numbers": ({"label": lambda n: "abc"[n // 7], "label_id": lambda n: n // 7}, {}),
    "names with other numbers": ({"label": lambda n: "cab"[n // 6], "label_id": lambda _: 0}, {}),
    "a shard of totals": ({"path": lambda n: "Total" if n > 11 else f"{n}.mp4"}, {}),
    "spans": ({"timestamps": lambda n: f"[[0, 1], [2, {n + 3}]]"}, {}),
    "streams": ({"other": "w/{}.mp4".format}, {"columns": {"path": {"a": "path", "b": "other"}}}),
    "lists in one shard": ({"path": lambda n: '["a.mp4", "b.mp4"]' if n > 11 else '["a.mp4"]'}, {}),
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("name", CASES)
def test_the_listing_is_that_of_the_joined_table(tmp_path, monkeypatch, name, suffix):
    columns, options = CASES[name]
    for shard in range(3):
        write(tmp_path / "all", shard, suffix, **columns)
    sources = [tmp_path / "all/*", tmp_path / "all", sorted((tmp_path / "all").iterdir())]
    found = [outcome(source, **options) for source in sources]
    monkeypatch.setattr(large_tables, "LARGE_BYTES", 1 << 40)
    assert found == [outcome(source, **options) for source in sources]


def test_a_new_or_changed_shard_costs_only_itself(tmp_path, parsed):
    for shard in (1, 2):
        write(tmp_path / "all", shard)
    assert cp.list_videos(tmp_path / "all/*").classes == list("wxy")
    write(tmp_path / "all", 0)
    write(tmp_path / "all", 2, label=lambda _: "a")
    parsed.clear()
    videos = cp.list_videos(tmp_path / "all/*")
    assert parsed == ["000.parquet", "002.parquet"]
    assert "".join(videos.classes[video.label] for video in videos) == "zzzzzyyyyyxxaaaaaa"


def test_a_restart_walks_no_rows(tmp_path, monkeypatch, parsed):
    def build():
        return train(cp.list_videos(tmp_path / "all/*").filter(pc.field("score") > 2))

    for shard in range(3):
        write(tmp_path / "all", shard, caption=lambda n: os.urandom(100_000).hex())
    state = cp.Loader(build()).state_dict()
    for name in ("parsed_shard.fingerprints", "parsed_shard.read_annotations", "catalog.hub_files"):
        monkeypatch.setattr(f"clippipes.sources.videos.{name}", None)
    monkeypatch.setattr(ShardTables, "table", None)
    monkeypatch.setattr("clippipes.stages.filter_rows.FilterRows._tested", None.__class__)
    monkeypatch.setattr(derived, "_checksums", None)
    assert len(resumed(build(), state)) == 4


def test_a_large_cached_shard_that_is_damaged_is_parsed_again(tmp_path, cache):
    write(tmp_path / "all", 0, caption=lambda n: str(n) * 300_000)
    truth = outcome(tmp_path / "all/*")
    [kept] = (path for path in cache.iterdir() if path.stat().st_size > 1 << 20)
    kept.write_bytes(kept.read_bytes().replace(b"33", b"34"))
    assert outcome(tmp_path / "all/*") == truth


def test_signed_urls_stay_out_of_the_cache(tmp_path, cache):
    write(tmp_path / "all", 0)
    write(tmp_path / "all", 1, path="https://127.0.0.1/{}.mp4?signature=SECRET".format)
    assert len(cp.list_videos(tmp_path / "all/*")) == 12
    write(tmp_path / "other", 0, source=lambda n: ["https://127.0.0.1/a?X-Amz-Signature=SECRET"])
    assert len(cp.list_videos(tmp_path / "other/*")) == 6
    stored = b"".join(path.read_bytes() for path in cache.iterdir())
    assert b"v/0.mp4" in stored and b"SECRET" not in stored


def test_an_error_names_the_shard_and_row_also_from_the_cache(tmp_path):
    for shard in range(2):
        write(tmp_path / "all", shard, label=lambda n: "cat" if n == 8 else str(n))
    for _ in range(2):
        with pytest.raises(cp.DatasetError, match=r"part-001.parquet, row 3: the label 'cat'"):
            cp.list_videos(tmp_path / "all/*")


def test_a_held_out_split_takes_the_training_shards_classes(tmp_path):
    for shard, name in enumerate(["train", "train", "val"]):
        write(tmp_path / "all", shard, name=name, label=lambda n: "abc"[min(n // 4, 2)])
    for videos in (cp.list_videos(tmp_path / "all/val-*"), cp.list_videos(tmp_path / "all/*", split="val")):
        assert videos.classes == list("abc") and {video.label for video in videos} == {2}


@pytest.fixture
def real(dataset, tmp_path):
    root, _ = damaged(dataset, tmp_path, [4])
    paths = [str(path.relative_to(root)) for path in sorted(root.rglob("*.mp4"))]
    for shard in range(2):
        write(root, shard, path=paths.__getitem__, label=lambda n: n // 4)
    return root / "part-*"


@pytest.mark.filterwarnings("ignore:cannot read")
def test_checkpoints_know_the_shards(real, monkeypatch):
    state = state_after(train(real), 2)
    rest = summary(resumed(train(real), state, num_workers=1, multiprocessing_context="forkserver"))
    with monkeypatch.context() as patch:
        patch.setattr(large_tables, "LARGE_BYTES", 1 << 40)
        second, first = state_after(train(real), 2), state_after(train(real), 2) | {"version": 1}
        first["sequence"][0]["stage"] = "list_videos"
    assert (
        summary(resumed(train(real), first))
        == summary(resumed(train(real), second))
        == rest
        == summary(train(real))[2:]
    )
    write(real.parent, 1, label=lambda n: n // 4)
    for old in (state, first):
        with pytest.raises(cp.CheckpointError, match="another dataset"):
            resumed(train(real), old)


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize("large_bytes", [1, 1 << 40])
def test_an_expression_filters_as_a_function_does(real, monkeypatch, large_bytes):
    monkeypatch.setattr(large_tables, "LARGE_BYTES", large_bytes)
    videos = cp.list_videos(real).filter(lambda video: video.index != 1)
    by_function = train(videos.filter(lambda video: video.extras["score"] < 6 and video.label < 2))
    by_expression = train(videos.filter((pc.field("score") < 6) & (pc.field("label") < 2)))
    assert summary(by_expression) == summary(by_function)
    assert {number for batch in by_expression for number in shown(batch)} == {0, 2, 3, 5, 7}
    assert len(list(resumed(by_expression, state_after(by_function, 1)))) == 2


def test_an_expression_that_cannot_apply_is_refused(tmp_path):
    write(tmp_path, 0, score=lambda n: n or None)
    videos = cp.list_videos(tmp_path / "*.parquet")
    assert [video.index for video in videos.filter(pc.field("score") < 3)] == [1, 2]
    for pipe, expression, cause in [
        (videos, pc.field("aesthetic") > 5, "aesthetic.*score: int64"),
        (videos, pc.field("score"), "true or false"),
        (videos.map(str), pc.field("score") > 5, "before map"),
    ]:
        with pytest.raises(cp.UsageError, match=cause):
            pipe.filter(expression)


def test_an_expression_divides_as_python_does_and_sees_several_labels(tmp_path):
    write(tmp_path, 0, h=lambda _: 2, label=lambda n: "a;b" if n else "a")
    videos = cp.list_videos(tmp_path / "*.parquet")
    assert [video.index for video in videos.filter(pc.field("score") / pc.field("h") > 2)] == [5]
    assert [video.index for video in videos.filter(pc.list_value_length(pc.field("labels")) == 1)] == [0]
    with pytest.raises(cp.UsageError, match="labels: list"):
        videos.filter(pc.field("label") != 0)


def test_shards_of_the_same_videos_keep_their_order(tmp_path):
    for shard in range(2):
        write(tmp_path, shard, path=lambda n: f"{n % 6}.mp4", label=lambda _: 0)
    shards = sorted(tmp_path.glob("*.parquet"))
    with pytest.raises(cp.CheckpointError, match="another order"):
        resumed(cp.list_videos(shards[::-1]), state_after(cp.list_videos(shards), 1))


def test_a_slow_function_is_told_of_expressions(tmp_path, monkeypatch):
    for shard in range(2):
        write(tmp_path, shard)
    monkeypatch.setattr("clippipes.stages.filter._TIMED_ITEMS", 1)
    monkeypatch.setattr("clippipes.stages.filter._SLOW_SECONDS", 0)
    with pytest.warns(cp.ClipPipesWarning, match="pyarrow.compute"):
        assert len(cp.list_videos(tmp_path / "*.parquet").filter(lambda video: video.index % 2)) == 6


def test_a_pattern_of_shards_does_not_list_the_videos_beside_them(tmp_path, s3, monkeypatch):
    write(tmp_path / "all", 0)
    write(tmp_path / "all/v", 1)
    url, scanned, scandir = s3.upload(tmp_path / "all", "all"), [], os.scandir
    found = Storage(s3.storage_options)
    assert list(list_files(found, url, "*.parquet")) == ["part-000.parquet"]
    assert len(cp.list_videos(f"{url}/*.parquet", storage_options=s3.storage_options)) == 6
    monkeypatch.setattr(os, "scandir", lambda folder: scanned.append(str(folder)) or scandir(folder))
    assert len(cp.list_videos(tmp_path / "all/*.parquet")) == 6 and str(tmp_path / "all/v") not in scanned

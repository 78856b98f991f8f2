"""`columns=`, and label and class files as public datasets ship them."""

import ast
import json
import re

import pyarrow as pa
import pytest

import clippipes as cp
from clippipes.labels import text
from clippipes.labels.roles import parse_columns
from clippipes.sources.videos import large_tables, load
from tests.catalog.trees import tree
from tests.video.zoo import h264

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "videos").mkdir()
    for name in ("c0", "c1"):
        (tmp_path / f"videos/{name}.mp4").write_bytes(h264())

    def listed(content, **options):
        (tmp_path / "labels.csv").write_text(content if isinstance(content, str) else json.dumps(content))
        return cp.list_videos(tmp_path / "videos", annotations=tmp_path / "labels.csv", **options)

    return listed


def labels(videos):
    return [video.labels or video.label for video in videos]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("c0,0902,0.1,0.2,0.7,0.9,11,0\nc1,0903,0.1,0.2,0.7,0.9,12,0", [11, 12]),
        ("c0.mp4,rowing,3,0\nc1.mp4,baking,3,0", [1, 0]),
        ("c0.mp4 0 1 7\nc1.mp4 2", [(0, 1, 7), (2,)]),
        ("c0 30 1 7\nc1 30 2", [(1, 7), (2,)]),
        ("video_id,verb_class,noun_class\nc0,4,0\nc1,2,1", [4, 2]),
        ("path,text\nc0.mp4,A boat.\nc1.mp4,A dog.", [-1, -1]),
        ("id,label,label_id\nc0,wave,0\nc1,clap,1", [1, 0]),
        ([{"file": f"c{n}.mp4", "label": {"action": [n]}} for n in (0, 1)], [(0,), (1,)]),
        ([{"video": f"c{n}.mp4", "label": n, "url": "x", "start": 2, "end": 5} for n in (0, 1)], [0, 1]),
        ([{"vid_name": f"c{n}", "label": n, "start_frame": 0, "end_frame": 9} for n in (0, 1)], [0, 1]),
    ],
)
def test_a_message_shows_the_columns_that_settle_it(listed, content, expected):
    with pytest.raises(cp.DatasetError) as error:
        listed(content, strict=True)
    shown = re.search(r"columns=(\{.*?\})", str(error.value))[1]
    assert labels(listed(content, columns=ast.literal_eval(shown), strict=True)) == expected
    assert parse_columns([shown]) == ast.literal_eval(shown)


@pytest.mark.parametrize(
    "content",
    [
        "c0;Rolling a hoop\nc1;Lifting a lid, slowly",
        "c0 100 1\nc1 101 0",
        "videoid,label,contentUrl\nc0,1,https://example.invalid/a.mp4\nc1,0,https://example.invalid/b.mp4",
    ],
)
def test_ids_without_a_suffix(listed, content):
    assert [(v.path[-6:], v.label) for v in listed(content)] == [("c0.mp4", 1), ("c1.mp4", 0)]


@pytest.mark.parametrize(("start", "end"), [("start_frame", "stop_frame"), ("start", "duration")])
def test_a_segment_is_never_half_read(listed, start, end):
    content = f"path,label,{start},{end}\nc0.mp4,0,0,9\nc1.mp4,1,5,9"
    with pytest.raises(cp.DatasetError, match="not bounded") as error:
        listed(content)
    part, whole = map(ast.literal_eval, re.findall(r"columns=(\{.*?\})", str(error.value)))
    videos = listed(content, columns=part)[1], listed(content, columns=whole)[1]
    assert [video.start_frame or video.start_seconds for video in videos] == [5, None]


def test_a_first_class_that_may_be_a_header(tmp_path):
    (path := tmp_path / "classes.csv").write_text("action\ncomedy")
    with pytest.raises(cp.DatasetError, match="header `name`"):
        cp.list_videos([("a.mp4", 1)], classes=path)
    path.write_text("name\naction\ncomedy")
    assert cp.list_videos([("a.mp4", 1)], classes=path).classes == ["action", "comedy"]


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (range(1, 11), [str(n) for n in range(11)], [1, 10, *range(2, 10)]),
        (["ice hockey", "ice_hockey"], ["ice hockey"], [0, 0]),
        (["A", "a"], ["a", "A"], [1, 0]),
    ],
)
def test_class_folders_with_two_readings(tmp_path, names, classes, expected):
    tree(tmp_path, *(f"{name}/1.mp4" for name in names))
    with pytest.raises(cp.DatasetError, match="classes="):
        cp.list_videos(tmp_path)
    assert labels(cp.list_videos(tmp_path, classes=classes)) == expected


def test_broken_metadata_is_not_passed_over(tmp_path):
    tree(tmp_path, "a/1.mp4", "b/1.mp4").joinpath("metadata.jsonl").write_text(
        '{"file_name": "a/1.mp4"}\n{"fi'
    )
    with pytest.raises(cp.DatasetError, match=r"metadata\.jsonl, line 2") as error:
        cp.list_videos(tmp_path)
    assert labels(cp.list_videos(str(error.value).split("`")[-2])) == [0, 1]


def test_activitynet(listed, tmp_path):
    for path in (tmp_path / "videos").iterdir():
        path.rename(path.with_name(f"v_{path.name}"))
    parts = [{"segment": [0.5, 2], "label": "row"}, {"segment": [3, 3], "label": "row"}]
    videos = {
        "c0": {"subset": "training", "annotations": parts},
        "c1": {"subset": "testing", "annotations": []},
    }
    with pytest.warns(cp.ClipPipesWarning, match="1 empty or reversed"):
        [video] = listed({"version": "1.3", "taxonomy": [], "database": videos}, split="train")
    assert (video.path[-8:], video.start_seconds, video.end_seconds, video.label) == ("v_c0.mp4", 0.5, 2, 0)


def test_a_column_that_is_not_the_label_arrives_untouched(listed):
    rows = [{"path": f"c{n}.mp4", "target": "He opens it; then leaves", "labels": [0, 0, n]} for n in (0, 1)]
    clips = listed(rows, columns={"label": None}).sample_clips(cp.RandomClips(2))
    [batch] = clips.batch(2).decode_clips().collate_clips()
    assert batch["target"] == ["He opens it; then leaves"] * 2
    assert [list(row) for row in batch["labels"]] == [[0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(("role", "last"), [("end_frame", 8), ("last_frame", 9)])
def test_segments_in_frames_survive_prepare(listed, tmp_path, role, last):
    columns = {"path": "clip", "label": "y", "start_frame": "a", role: "b"}
    videos = listed("clip,y,a,b\nc0,0,5,9\nc1,1,5,9", columns=columns)
    cp.prepare(
        tmp_path / "videos",
        tmp_path / "out",
        annotations=tmp_path / "labels.csv",
        columns=columns,
        num_workers=0,
    )
    for source in (videos, cp.list_videos(tmp_path / "out")):
        for sample in source.sample_clips(cp.SpacedClips(last - 4, clips_per_video=1)).decode_clips():
            assert sample["frame_indices"].tolist() == list(range(5, last + 1))


@pytest.mark.parametrize(
    "columns", [{"lable": "y"}, {"label": "z"}, {"path": None}, {"start": 1, "end_frame": 2}]
)
def test_wrong_columns_are_refused(listed, columns):
    with pytest.raises(cp.UsageError, match="columns="):
        listed("path,y\nc0.mp4,0\nc1.mp4,1", columns=columns)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("action\nBaking\nRowing", ["Baking", "Rowing"]),
        ("sep=,\nname\nbake\nrow", ["bake", "row"]),
        ("action\ncomedy", ["action", "comedy"]),
        ("id,label\nA000,row\nA001,bake", ["row", "bake"]),
        ('Verbs\n\nid,key,instances,category\n1,roll,"[a, b]",move\n0,lift,[c],move', ["lift", "roll"]),
        ("0,lift,up,move\n1,roll,on,move", ["lift", "roll"]),
        ("air horn,251\nbee,30\ncat,90", ["air horn", "bee", "cat"]),
        ("1: bend\n3: kneel", ["0", "bend", "2", "kneel"]),
        ("flip\nhop\nflip", ["flip", "hop", "flip"]),
        ('[["Back", "1som"], ["Back", "2som"]]', ["Back 1som", "Back 2som"]),
    ],
)
def test_class_files(tmp_path, content, expected):
    (tmp_path / "classes.txt").write_text(content)
    assert cp.list_videos([("a.mp4", 1)], classes=tmp_path / "classes.txt").classes == expected


def test_a_repeated_class_name_serves_no_named_label(tmp_path):
    (tmp_path / "classes.txt").write_text("flip\nhop\nflip")
    with pytest.raises(cp.DatasetError, match="use numbers"):
        cp.list_videos([("a.mp4", "flip")], classes=tmp_path / "classes.txt")


@pytest.mark.parametrize("line", ["path,label\n{}.mp4,{}\n", "{}.mp4 {}\n"])
def test_shards_are_one_table(tmp_path, line):
    names = ["train-00000.csv", "train-00001.csv", "val-00000.csv"]
    for number, name in enumerate(names):
        (tmp_path / name).write_text(line.format(f"c{number}", "zyx"[number]))
    for source in (tmp_path, tmp_path / "*.csv", [tmp_path / name for name in names]):
        videos = cp.list_videos(source, split="train")
        assert [(v.path, v.label) for v in videos] == [(f"{tmp_path}/c0.mp4", 1), (f"{tmp_path}/c1.mp4", 0)]


def test_tables_in_memory():
    rows = [{"video": "/data/a.mp4", "label": "z", "n": 1}, {"video": "/data/b/c.mp4", "label": "y", "n": 2}]
    for source in (rows, pa.Table.from_pylist(rows)):
        found = [(video.path, video.label, video.extras) for video in cp.list_videos(source)]
        assert found == [("/data/a.mp4", 1, {"n": 1}), ("/data/b/c.mp4", 0, {"n": 2})]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(("header", "gap"), [("path,label\r\n", ","), ("", " ")])
def test_a_large_manifest_is_read_in_blocks_and_once(tmp_path, monkeypatch, encoding, header, gap):
    monkeypatch.setattr(text, "BLOCK_BYTES", 600)
    monkeypatch.setattr(large_tables, "LARGE_BYTES", 1000)
    rows = [(f"{'café' if n > 150 else 'take'}/{n}.mp4", n % 7) for n in range(200)]
    (tmp_path / "all.csv").write_bytes(
        (header + "".join(f"{p}{gap}{n}\r\n" for p, n in rows)).encode(encoding)
    )
    for _ in range(2):
        assert [(v.path, v.label) for v in cp.list_videos(tmp_path / "all.csv")] == [
            (f"{tmp_path}/{p}", n) for p, n in rows
        ]
        monkeypatch.setattr(load, "read_annotations", None)

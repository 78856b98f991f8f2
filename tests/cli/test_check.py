import json
import shutil
import tarfile

import av
import pytest

import clippipes as cp
from clippipes.cli import main
from clippipes.testing import write_dataset, write_video


@pytest.fixture
def check(capsys):
    def run(*arguments, workers=0):
        code = main(["check", *map(str, arguments), "--num-workers", str(workers), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def root(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "videos")


def examples(pipe, without=()):
    return [
        (video.path, video.label, video.labels, video.start_seconds, video.end_seconds)
        for video in pipe
        if not any(part in video.path for part in without)
    ]


def test_the_report_describes_the_dataset(check, root):
    write_video(root / "class_000" / "odd.webm", num_frames=10, size=(48, 80), fps=5, codec="vp9", gop=5)
    code, report = check(root, "--num-frames", 8, "--stride", 2, workers=2)
    assert code == 0
    assert report == {
        "deep": False,
        "examples": 13,
        "videos": 13,
        "readable_videos": 13,
        "hours": pytest.approx(14 / 3600),
        "with_audio": 0,
        "duration": {"min": 1, "median": 1, "max": 2},
        "frames_per_keyframe": {"min": 5, "median": 10, "max": 10},
        "codecs": {"h264": 12, "vp9": 1},
        "sizes": {"64x64": 12, "80x48": 1},
        "rates": {"30": 12, "5": 1},
        "class_counts": {"class_000": 5, "class_001": 4, "class_002": 4},
        "imbalance": 1.25,
        "unlabelled": 0,
        "clip_span": 15,
        "too_short": [{"name": "class_000/odd.webm", "frames": 10}],
        "unreadable": {},
        "columns": {},
        "listing_notes": [],
        "manifest": None,
    }
    assert not check(root, "--num-frames", 8, "--stride", 2, "--fps", 15)[1]["too_short"]


def test_bad_files_are_named_with_causes_and_left_out_of_the_manifest(root, tmp_path, capsys):
    (root / "class_000" / "bad empty.mp4").touch()
    (root / "class_001" / "bad, text.mp4").write_text("not a video" * 9)
    (root / "class_002" / "bad_cut.mp4").write_bytes((root / "class_000/video_000000.mp4").read_bytes()[:900])
    assert main(["check", str(root), "--manifest", str(tmp_path / "clean.csv"), "--num-workers", "0"]) == 1
    out = capsys.readouterr().out
    for text in (
        "12 readable of 15",
        "empty.mp4: the file is empty",
        "text.mp4: not a video",
        "cut.mp4: truncated",
    ):
        assert text in out
    clean = cp.list_videos(tmp_path / "clean.csv")
    assert examples(clean) == examples(cp.list_videos(root), without=["/bad ", " text", "/bad_cut"])
    assert clean.classes == ["class_000", "class_001", "class_002"]


def test_only_deep_finds_damage_inside(check, root):
    path = root / "class_001" / "video_000005.mp4"
    with av.open(path) as container:
        packet = list(container.demux())[13]
    data = bytearray(path.read_bytes())
    data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)
    assert check(root)[0] == 0
    code, report = check(root, "--deep")
    assert (code, list(report["unreadable"])) == (1, ["class_001/video_000005.mp4"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["ant", "bee", "cat"], None),  # The class of the missing video, bee, must keep its number.
        (["ant", "ant", "cat"], ["cat", "ant"]),
        (["a, b", "c", "c"], ["a, b", "c"]),
        ([7, 9, 3], None),
        (["2", "1", "3"], ["1", "2", "3"]),
        ([["a", "c"], ["b"], []], None),
        ([["a"], ["b"], ["b"]], None),
        ([None] * 3, None),
    ],
)
def test_a_manifest_keeps_labels_classes_and_segments(check, root, tmp_path, labels, classes):
    names = ["class_000/video_000000.mp4", "missing.mp4", "class_000/video_000000.mp4"]
    rows = [
        {"path": name, "start_seconds": n / 4, "end_seconds": 0.9}
        | ({} if label is None else {"label": label})
        for n, (name, label) in enumerate(zip(names, labels, strict=True))
    ]
    (root / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "classes.json").write_text(json.dumps(classes))
    given = ["--classes", tmp_path / "classes.json"] if classes else []
    code, report = check(root / "all.jsonl", "--manifest", root / "clean.csv", *given)
    assert (code, report["examples"], report["videos"], report["manifest"]["examples"]) == (1, 3, 2, 2)
    whole = cp.list_videos(root / "all.jsonl", classes=classes)
    assert examples(cp.list_videos(root / "clean.csv")) == examples(whole, without=["/missing"])
    if names := report["manifest"]["classes"]:
        named = cp.list_videos(root / "clean.csv", classes=names)
        assert (named.classes, examples(named)) == (whole.classes, examples(whole, without=["/missing"]))


def test_mismatches_and_impossible_segments_are_reported(check, root, tmp_path):
    rows = "class_000/video_000000.mp4,a,0,1\nclass_000/video_000000.mp4,a,5,6\ngone.mp4,b,0,1\n"
    (tmp_path / "labels.csv").write_text("path,label,start,end\n" + rows)
    code, report = check(root, "--annotations", tmp_path / "labels.csv")
    assert (code, report["class_counts"]) == (1, {"a": 1, "b": 0})
    assert "starts at 5 s" in str(report["unreadable"].values())
    assert all(name in " ".join(report["listing_notes"]) for name in ("gone.mp4", "video_000001"))
    assert main(["check", str(root), "--annotations", str(tmp_path / "labels.csv"), "--strict"]) == 2


def test_nothing_readable_writes_no_manifest(tmp_path, capsys):
    (tmp_path / "bad.mp4").touch()
    assert main(["check", str(tmp_path), "--manifest", str(tmp_path / "clean.csv")]) == 1
    assert "0 readable of 1" in capsys.readouterr().out
    assert not (tmp_path / "clean.csv").exists()


def test_an_archive_on_s3_gets_a_manifest_there(check, dataset, tmp_path, s3):
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        for name in ("class_000", "class_002"):
            archive.add(dataset / name, name)
    url, options = s3.upload(tmp_path / "shard.tar"), {"storage_options": s3.storage_options}
    manifest = f"{s3.bucket}/clean.csv"
    assert check(url, "--manifest", manifest, "--storage-option", json.dumps(s3.storage_options))[0] == 0
    assert examples(cp.list_videos(manifest, **options)) == examples(cp.list_videos(url, **options))


@pytest.mark.parametrize("format", ["files", "tar"])
def test_a_prepared_dataset_gets_a_manifest_that_decodes(check, dataset, tmp_path, format):
    cp.prepare(dataset / "class_000", tmp_path / "small", format=format, num_workers=0)
    assert check(tmp_path / "small", "--deep", "--manifest", tmp_path / "clean.csv")[0] == 0
    assert examples(cp.list_videos(tmp_path / "clean.csv")) == examples(cp.list_videos(tmp_path / "small"))
    assert check(tmp_path / "clean.csv")[1]["readable_videos"] == 4


def test_a_storage_failure_is_not_blamed_on_files(dataset, s3, capsys):
    url = s3.upload(dataset)
    s3.upload(f"{url}/class_000/video_000000.mp4 0\ns3://no-such-bucket/b.mp4 0".encode(), "list.txt")
    options = ["--storage-option", json.dumps(s3.storage_options)]
    assert main(["check", f"{s3.bucket}/list.txt", "--num-workers", "0", *options]) == 2
    assert "no-such-bucket" in capsys.readouterr().err


def test_a_manifests_cells_stay_text_in_a_spreadsheet_and_read_back_the_same(tmp_path):
    write_dataset(tmp_path, classes=["+cmd", "-2+3", "=A1", "@x", "plain"], videos_per_class=1, num_frames=2)
    main(["check", str(tmp_path), "--manifest", str(tmp_path / "clean.csv"), "--num-workers", "0"])
    cells = (tmp_path / "clean.csv").read_text().replace("\n", ",").split(",")
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    before, after = cp.list_videos(tmp_path), cp.list_videos(tmp_path / "clean.csv")
    assert (after.classes, [(v.path, v.label) for v in after]) == (
        before.classes,
        [(v.path, v.label) for v in before],
    )


@pytest.mark.parametrize("roles", [{"span": "timestamps"}, {"label": None, "start": None, "end": None}])
def test_a_manifest_keeps_every_column(check, root, tmp_path, roles):
    texts = ["=SUM(A1)", "'-quoted", 'Two\nlines, "said" she.', "Café", "\u3000-indented", "\xa0=1"]
    rows = [
        {"video": str(path), "path": "elsewhere", "category": 3, "timestamps": [0.1, 0.5], "caption": text}
        | {"score": -0.5, "code": "007", "tags": ["a", "b"]}
        for path, text in zip(sorted(root.rglob("*.mp4")), texts, strict=False)
    ]
    (source := tmp_path / "rows.json").write_text(json.dumps(rows))
    check(source, "--columns", repr(roles), "--manifest", tmp_path / "clean.csv")
    before, after = cp.list_videos(source, columns=roles), cp.list_videos(tmp_path / "clean.csv", strict=True)
    assert examples(after) == examples(before)
    assert [[*video.extras.values()] for video in after] == [[*video.extras.values()] for video in before]
    assert ",'=SUM(A1)," in (tmp_path / "clean.csv").read_text()

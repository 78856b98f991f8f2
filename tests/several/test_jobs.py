"""`index`, `prepare`, `check` and `preview` on examples of several files."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import clippipes as cp
from clippipes.cli import main
from clippipes.testing import write_video
from tests.several.tools import PAIR, decoded, depths, stamps, write_frames, write_lossless, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore:.*no column is called `label`")
CLIP = cp.FrameNumbers([0, 4])
STARTS = PAIR | {"start": {"wrist": "delay"}}


def seen(source, **listing):
    def of(video):
        return (
            {name: stamps(v) for name, v in video.items()}
            if isinstance(video, dict)
            else [*map(stamps, video)]
        )

    samples = decoded(source, CLIP, listing=listing or {"split": None})
    return [(of(sample["video"]), sample.get("note")) for sample in samples]


def table(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(capsys, *arguments):
    return main([*map(str, arguments), "--json"]), json.loads(capsys.readouterr().out)


@pytest.fixture
def pairs(tmp_path):
    rows = write_pairs(tmp_path / "source", wrist={"num_frames": 40})
    return table(tmp_path / "source/pairs.jsonl", [row | {"delay": n / 10} for n, row in enumerate(rows)])


@pytest.fixture
def lists(pairs):
    cells = [[], ["top/0.mp4", "wrist/1.mp4"], ["top/2.mp4"], []]
    return table(
        pairs.with_name("lists.jsonl"), [{"videos": c, "note": f"n{n}"} for n, c in enumerate(cells)]
    )


@pytest.fixture
def flow(tmp_path):
    for n, name in enumerate(["jump/a", "run/b"]):
        write_frames(tmp_path / "flow" / name, n, range(6), "flow_x_{:05d}.jpg")
        write_frames(tmp_path / "flow" / name, 10 + n, range(6), "flow_y_{:05d}.jpg")
    return tmp_path / "flow"


@pytest.fixture(params=["streams", "lists", "flow", "flow in a tar"])
def case(request, tmp_path):
    if request.param == "streams":
        return request.getfixturevalue("pairs"), {"columns": STARTS}
    if request.param == "lists":
        return request.getfixturevalue("lists"), {"columns": {"path": "videos"}}
    source = request.getfixturevalue("flow")
    if request.param != "flow":
        with tarfile.open(archive := source / "flow.tar", "w") as tar:
            for name in ("jump", "run"):
                tar.add(source / name, name)
        source = archive
    return source, {"frame_folders": True}


@pytest.mark.filterwarnings("error::clippipes.ClipPipesWarning", "ignore:.*no column is called `label`")
def test_an_index_covers_every_file(case, tmp_path):
    source, listing = case
    cp.build_index(source, index := tmp_path / "index.parquet", num_workers=0, **listing)
    videos = cp.list_videos(source, index=index, **listing)
    assert all(file.index_row is not None for video in videos for file in video.files)
    assert seen(source, index=index, **listing) == seen(source, **listing)


@pytest.mark.parametrize("format", ["files", "tar"])
def test_a_prepared_dataset_has_the_same_examples(case, tmp_path, format):
    source, listing = case
    assert cp.prepare(source, out := tmp_path / "out", format=format, num_workers=0, **listing).complete
    assert seen(out) == seen(source, **listing)
    assert json.loads((out / "clippipes.json").read_text())["version"] == 2
    assert not cp.prepare(source, out, format=format, num_workers=0, **listing).written


def test_prepare_leaves_out_the_whole_example_of_a_bad_file(pairs, lists, tmp_path):
    expected = seen(pairs, columns=STARTS), seen(lists)
    (pairs.parent / "wrist/1.mp4").write_bytes(b"damaged")
    for source, columns, before in zip((pairs, lists), (STARTS, None), expected, strict=True):
        report = cp.prepare(source, out := tmp_path / source.stem, columns=columns, num_workers=0)
        assert [Path(name).name for name in report.unreadable] == ["1.mp4"]
        assert seen(out) == before[:1] + before[2:]


def test_frames_with_one_more_than_their_flow_can_be_prepared(flow, tmp_path, capsys):
    for name in ("jump/a", "run/b"):
        write_frames(flow / name, 5, range(7), "img_{:05d}.jpg")
    assert run(capsys, "prepare", flow, "--frames", "x=flow_x_*,rgb=img_*", "-o", tmp_path / "out")[0] == 0
    assert seen(tmp_path / "out") == [({"x": (n, [0, 4]), "rgb": (5, [0, 4])}, None) for n in range(2)]


def test_prepare_refuses_fps_where_only_the_first_stream_starts_late(pairs, tmp_path):
    with pytest.raises(cp.UsageError, match="out of step"):
        cp.prepare(pairs, tmp_path / "out", columns=PAIR | {"start": {"top": "delay"}}, fps=3)


def test_prepare_does_not_hide_a_missing_image(tmp_path):
    rows = [
        {
            "top": write_frames(tmp_path / f"s/a{n}", 0, range(6)),
            "wrist": write_frames(tmp_path / f"s/b{n}", n, own),
        }
        for n, own in enumerate([range(6), [0, 1, 3, 4, 5, 6]])
    ]
    report = cp.prepare(rows, tmp_path / "out", columns=PAIR, frame_folders=True, num_workers=0)
    assert "out of step" in str(report.unreadable) and len(cp.list_videos(tmp_path / "out")) == 1


@pytest.mark.parametrize("option", [{"cut": True}, {"fps": 10}])
def test_prepare_refuses_what_would_put_streams_out_of_step(pairs, tmp_path, option):
    with pytest.raises(cp.UsageError, match="out of step"):
        cp.prepare(pairs, tmp_path / "out", columns=STARTS, **option)


@pytest.mark.parametrize("format", ["gray16le", "gray12le", "gray"])
def test_prepare_keeps_depth_without_loss(tmp_path, format):
    frames = [frame.astype(np.uint8) if format == "gray" else frame for frame in depths(size=(64, 96))]
    (tmp_path / "s").mkdir()
    top = write_video(tmp_path / "s/v.mp4", num_frames=6, size=(64, 96))
    rows, out = (
        [{"top": top, "wrist": write_lossless(tmp_path / "s/d.mkv", frames, format)}],
        tmp_path / "out",
    )
    if format != "gray":
        with pytest.raises(cp.UsageError, match="pass pixels='raw'"):
            cp.prepare(rows, out, columns=PAIR, short_side=32, num_workers=0)
    else:  # The rerun must redo what this stores with loss.
        cp.prepare(rows, out, columns=PAIR, short_side=32, num_workers=0)
    cp.prepare(rows, out, columns=PAIR, short_side=32, pixels={"wrist": "raw"}, num_workers=0)
    [sample] = decoded(out, CLIP, listing={"split": None}, pixels={"wrist": "raw"})
    assert np.array_equal(sample["video"]["wrist"][:, 0], np.array(frames)[[0, 4], 1::2, 1::2])


def test_check_finds_a_short_stream_and_lists_the_other_examples(pairs, tmp_path, capsys):
    expected, manifest = seen(pairs, columns=STARTS), tmp_path / "clean.csv"
    write_video(pairs.parent / "wrist/2.mp4", num_frames=33)
    columns = "path.top=top,path.wrist=wrist,start.wrist=delay"
    code, report = run(capsys, "check", pairs, "--columns", columns, "--manifest", manifest)
    assert (code, report["examples"], report["videos"], len(report["too_short"])) == (1, 4, 8, 4)
    [(name, cause)] = report["unreadable"].items()
    assert name.endswith("wrist/2.mp4") and cause.startswith("too short")
    assert seen(manifest, columns=report["manifest"]["columns"]) == expected[:2] + expected[3:]


def test_check_writes_lists_back_as_lists(lists, tmp_path, capsys):
    expected = seen(lists)
    (lists.parent / "wrist/1.mp4").unlink()
    code, report = run(capsys, "check", lists, "--manifest", tmp_path / "clean.csv")
    assert (code, report["examples"], report["videos"], report["manifest"]["examples"]) == (1, 4, 3, 3)
    assert seen(tmp_path / "clean.csv") == expected[:1] + expected[2:]


def test_check_opens_both_series_of_a_flow_folder(flow, capsys):
    (flow / "run/b/flow_y_00000.jpg").write_bytes(b"damaged")
    code, report = run(capsys, "check", flow, "--frame-folders")
    assert (code, report["videos"], report["class_counts"]) == (1, 4, {"jump": 1, "run": 0})


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_preview_draws_every_stream_and_every_video_of_a_list(lists, tmp_path, capsys, suffix):
    row = {"top": "top/0.mp4", "wrist": write_lossless(tmp_path / "d.mkv", depths(30), "gray16le")}
    options = ("--columns", "path.top=top,path.wrist=wrist", "--pixels", "wrist=raw")
    picture, source = tmp_path / f"p.{suffix}", table(lists.with_name("depth.jsonl"), [row])
    code, shown = run(capsys, "preview", source, *options, "--size", 32, "-o", picture)
    assert (code, shown["shape"]) == (0, {"top": [1, 3, 16, 32, 32], "wrist": [1, 1, 16, 32, 32]})
    code, shown = run(capsys, "preview", lists, "-o", picture)
    assert code == 0 and sorted(map(len, shown["shape"])) == [0, 0, 1, 2] and Image.open(picture).height > 200

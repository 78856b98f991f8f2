import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from PIL import Image

from clippipes.cli import main
from clippipes.cli.bottleneck import Measurement, diagnose
from clippipes.cli.options import parse_storage_options
from clippipes.errors import UsageError
from clippipes.testing import write_dataset

SMALL = ["--num-frames", "4", "--stride", "2", "--size", "32"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_the_demo_needs_no_source_and_no_extras(tmp_path):
    hide = "import sys, runpy; sys.modules.update(dict.fromkeys(['moto', 'h5py', 'pytest', 'torchvision']))"
    command = [sys.executable, "-c", f"{hide}; runpy.run_module('clippipes', run_name='__main__')", "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert "(8, 3, 16, 224, 224)" in done.stdout
    assert "clips/s" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["clippipes-demo.png"]


def test_the_demo_copes_with_less_than_a_batch_on_s3(run, dataset, s3):
    url = s3.upload(dataset / "class_001")
    options = ["--storage-options", json.dumps(s3.storage_options)]
    code, out, _ = run("demo", url, "--json", "-o", "sheet.png", *SMALL, *options)
    assert code == 0
    assert json.loads(out)["shapes"]["video"] == [4, 3, 4, 32, 32]
    with Image.open("sheet.png") as sheet:
        assert sheet.format == "PNG"


def test_a_gif_plays_every_frame_at_the_clips_speed(run, dataset):
    assert run("preview", dataset, "-o", "clips.gif", "--max-clips", 5, *SMALL)[:2] == (
        0,
        "Wrote clips.gif\n",
    )
    with Image.open("clips.gif") as gif:
        assert gif.n_frames == 4
        assert gif.info["duration"] in (60, 70)


def test_preview_reports_the_evaluation_views(run, dataset):
    code, out, _ = run("preview", dataset, "--eval", "--json", *SMALL)
    frames = json.loads(out)["frame_indices"][0]
    assert (code, len(frames), frames[0], frames[-1]) == (0, 30, [0, 2, 4, 6], [23, 25, 27, 29])


@pytest.mark.parametrize("command", [["preview"], ["demo"], ["bench", "--seconds", "0"]])
def test_a_bad_file_is_one_warning_and_exit_code_1(run, dataset, tmp_path, command):
    shutil.copytree(dataset / "class_000", tmp_path / "videos")
    (tmp_path / "videos" / "bad.mp4").touch()
    code, _, err = run(*command, "videos", *SMALL)
    assert (code, err) == (1, f"warning: cannot read {tmp_path}/videos/bad.mp4: the file is empty\n")


@pytest.mark.parametrize("workers", [0, 2])
def test_bench_gives_the_loaders_stats(run, dataset, workers):
    code, out, _ = run("bench", dataset, "--seconds", 0, "--json", "--num-workers", workers, *SMALL)
    result = json.loads(out)
    assert (code, result["clips"], result["stats"]["frames_delivered"], result["remote"]) == (0, 8, 32, False)
    assert result["advice"]


def test_bench_prints_a_bottleneck(run, dataset):
    code, out, _ = run("bench", dataset, "--seconds", 0.2, "--eval", "--batch-size", 1, *SMALL)
    assert code == 0
    assert all(text in out for text in ("videos/s", "frames_decoded", "decode_seconds", "Bottleneck: "))


OWN_PIPES = """
import clippipes as cp

def pipe():
    return cp.recipes.kinetics_train({!r}, batch_size=3, num_frames=2, size=16).map(len)

def loader():
    return cp.Loader(pipe(), num_workers=1)

def listing():
    return cp.Pipe([1])
"""


def test_bench_takes_the_users_own_pipe(run, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_pipes.py").write_text(OWN_PIPES.format(str(dataset)))
    for source, workers in {"own_pipes:pipe": 0, f"{tmp_path}/own_pipes.py:loader": 1}.items():
        result = json.loads(run("bench", source, "--seconds", 0, "--rate", 50, "--json")[1])
        assert (result["clips"], result["num_workers"], result["stats"]["frames_delivered"]) == (
            3,
            workers,
            6,
        )
        assert result["cores_for_rate"] == pytest.approx(
            50 * result["busy_cores"] / result["clips_per_second"]
        )
    assert "since one process keeps" in run("bench", "own_pipes:pipe", "--seconds", 0)[1]
    for cause, arguments in {
        "--size would have no effect": ["own_pipes:pipe", "--size", 3],
        "returns a Loader": ["own_pipes:loader", "--num-workers", 2],
        "no decoded clips": ["own_pipes:listing"],
        "no module nowhere": ["nowhere:pipe"],
        "raised TypeError": ["json:loads"],
        "is a script": [f"{tmp_path}/own_pipes.py"],
    }.items():
        code, _, err = run("bench", *arguments)
        assert code == 2 and cause in err


@pytest.mark.parametrize(
    ("stats", "changes", "bottleneck", "first"),
    [
        ({"decode_seconds": 9, "frames_decoded": 70, "frames_delivered": 10}, {}, "decoding", "7.0 frames"),
        ({"decode_seconds": 9, "scans": 5}, {}, "decoding", "clippipes index"),
        ({"decode_seconds": 9}, {"busy_cores": 1}, "decoding", "--num-workers"),
        ({"decode_seconds": 60}, {"busy_cores": 3}, "the GIL", "--num-workers"),
        ({"decode_seconds": 9, "augment_seconds": 20}, {}, "augmentation", "Fewer operations"),
        ({"decode_seconds": 2, "transform_seconds": 7}, {"busy_cores": 2}, "the transform", "augment="),
        ({"decode_seconds": 2, "decode_wait_seconds": 1}, {}, "the pipe's own functions", "map"),
        ({"decode_seconds": 1, "convert_seconds": 3}, {}, "scaling", "clippipes prepare"),
        ({"read_wait_seconds": 9, "open_seconds": 9}, {}, "opening files", "clippipes index"),
        ({"decode_seconds": 2, "open_seconds": 9}, {}, "opening files", "clippipes index"),
        ({"read_wait_seconds": 9}, {"busy_cores": 1}, "storage", "clippipes prepare"),
        ({"read_wait_seconds": 9}, {"remote": True}, "storage", "--cache"),
        ({"read_wait_seconds": 9, "requests": 90, "retries": 9}, {"remote": True}, "storage", "retried"),
    ],
)
def test_advice_follows_the_stats(stats, changes, bottleneck, first):
    found = Measurement(
        clips=9, seconds=9, first_batch_seconds=1, passes=1, remote=False, cores=8, busy_cores=8, stats=stats
    )
    named, advice = diagnose(replace(found, **changes), indexed=False, cached=False)
    assert named == bottleneck
    assert first in advice[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "nowhere"], "nowhere"),
        (["demo", "."], "no videos"),
        (["preview", ".", "-o", "x.pdf"], ".png"),
        (["preview", ".", "--eval", "--flip"], "--flip"),
        (["check", ".", "--fps", "-1"], "fps"),
        (["check", ".", "--manifest", "x.txt"], ".csv"),
        (["check", "x.csv", "--manifest", "x.csv"], "overwrite"),
        (["prepare", ".", "-o", "out", "--sample-rate", "8000"], "--audio"),
        (["bench", ".", "--seconds", "inf"], "--seconds"),
        (["bench", ".", "--storage-option", "anon"], "KEY=VALUE"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(run, arguments, cause):
    code, out, err = run(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("error: ")
    assert cause in err


def test_bench_gives_no_advice_on_a_source_that_it_cannot_read(run, tmp_path):
    (tmp_path / "bad.mp4").write_text("no video")
    code, out, err = run("bench", ".", "--seconds", 0)
    assert (code, out) == (2, "")
    assert "no video could be read" in err


def test_an_output_that_cannot_be_written_is_one_line(run, dataset, tmp_path):
    (tmp_path / "file").touch()
    code, _, err = run("preview", dataset, "-o", "file/x.png", *SMALL)
    assert (code, err.count("\n")) == (2, 1)


def test_help_version_and_unknown_options(run):
    for command in ("demo", "check", "preview", "bench"):
        code, out, _ = run(command, "--help")
        assert code == 0
        assert all(option in out for option in ("--annotations", "--num-frames", "--json"))
    assert run("--version")[1].startswith("clippipes 0.")
    assert run("check", ".", "--nonsense")[0] == 2


def test_names_are_printed_as_text(run, tmp_path):
    write_dataset(tmp_path, classes=["[bold]a", "b\x1b[2J\n"], videos_per_class=1, num_frames=2)
    (tmp_path / "[bold]a" / "\x1b]0;x\x07.mp4").touch()
    for command in (["check", ".", "--num-workers", 0], ["preview", ".", *SMALL]):
        code, out, err = run(*command)
        assert code == 1
        assert "[bold]a/\\x1b]0;x\\x07.mp4" in out + err
        assert "\x1b" not in out + err


def test_storage_options():
    given = ['{"key": "k"}', "anon=False", "secret=007=", "client_kwargs.region_name=eu", 'a={"b": 1}']
    expected = {
        "key": "k",
        "anon": False,
        "secret": "007=",
        "client_kwargs": {"region_name": "eu"},
        "a": {"b": 1},
    }
    assert parse_storage_options(given) == expected
    for bad in (['{"secret": "hunter2'], ["hunter2"], ["a=hunter2", "a.b=hunter2"]):
        with pytest.raises(UsageError) as error:
            parse_storage_options(bad)
        assert "hunter2" not in str(error.value)

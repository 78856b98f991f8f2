import json
import shutil

import clippipes as cp
from clippipes.cli import main


def test_index_reports_bad_files_and_exits_1(dataset, tmp_path, capsys):
    folder, index = shutil.copytree(dataset, tmp_path / "data"), str(tmp_path / "index.parquet")
    assert main(["index", str(folder), "-o", index, "--num-workers", "0"]) == 0
    assert capsys.readouterr().out == f"Scanned 12 of 12 videos. {index} is ready.\n"
    (folder / "class_000" / "[bold].mp4").touch()
    assert main(["index", str(folder), "-o", index]) == 1
    assert "class_000/[bold].mp4  the file is empty" in capsys.readouterr().out


def test_prepare_takes_its_settings_and_refuses_others_in_one_line(dataset, tmp_path, capsys):
    command = ["prepare", str(dataset), "-o", str(tmp_path / "out"), "--format", "tar", "--num-workers", "0"]
    assert main([*command, "--short-side", "32", "--fps", "10", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["written"] == 12
    video = next(iter(cp.list_videos(tmp_path / "out")))
    tables, row = video.origin.index, video.index_row
    assert (tables.frame_table(row).height, tables.frame_table(row).num_frames) == (32, 10)
    assert main(command) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "was prepared with short_side=32" in line

import re
import runpy
from pathlib import Path

import pytest

import clippipes as cp


def run(name, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_kinetics_keeps_its_labels_in_a_split_that_lacks_a_class(monkeypatch, capsys):
    with pytest.warns(cp.ClipPipesWarning, match="gone"):
        out = run("kinetics_as_downloaded.py", monkeypatch, capsys)
    assert "train: -0abc_DEF12_000040_000050.mp4 is 2, zumba" in out
    assert "val: h2_000040_000050.mp4 is 1, hurling (sport)" in out
    assert "val: batches of (1, 6, 3, 16, 224, 224)" in out


def test_charades_gives_videos_and_actions(monkeypatch, capsys):
    out = run("charades_hdf5.py", monkeypatch, capsys)
    assert "video 46GP8: c092, c147" in out
    spans = {"c092": (0, 1), "c147": (1.5, 3), "c008": (1, 2)}
    actions = re.findall(r"action (\w+): (\S+) to (\S+) s", out)
    assert len(actions) == 2
    for name, start, end in actions:
        assert spans[name][0] <= float(start) < float(end) < spans[name][1]

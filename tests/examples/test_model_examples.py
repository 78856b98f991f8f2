import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_videomae_trains_and_is_evaluated(run, tmp_path):
    assert re.search(
        r"^accuracy [01]\.\d\d$", run("finetune_videomae.py", "--output", tmp_path, "--epochs", 1), re.M
    )
    assert list(tmp_path.glob("checkpoint-*/clippipes_state.json"))


def test_multi_crop_learns(run):
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run("multi_crop.py"))]
    assert losses[-1] < 0.8 * losses[0]


def test_text_to_video_meets_every_bucket(run):
    shapes = set(re.findall(r"\((.*)\)", run("text_to_video.py")))
    assert shapes == {"4, 3, 5, 32, 48", "2, 3, 9, 32, 48", "4, 3, 5, 48, 32", "2, 3, 9, 48, 32"}


def test_features_carry_on(run, tmp_path):
    assert "3 videos" in run("extract_features.py", tmp_path)
    files = sorted(tmp_path.iterdir())
    before = [torch.load(file)["features"] for file in files]
    assert [len(features) for features in before] == [11, 5, 25]
    files[1].unlink()
    assert "1 videos" in run("extract_features.py", tmp_path)
    assert torch.allclose(torch.load(files[1])["features"], before[1], atol=1e-5)

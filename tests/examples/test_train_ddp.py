import re
import runpy
import sys
from pathlib import Path

from tests.distributed.launch import torchrun

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "train_ddp.py")


def video_top1(printed):
    return float(re.search(r"^20 videos: .* video top-1 (\S+)$", printed, re.MULTILINE)[1])


def test_it_starts_on_one_rank_resumes_on_two_and_learns_the_motion(tmp_path, monkeypatch, capsys):
    options = ["--checkpoint", str(tmp_path / "run.pt")]
    monkeypatch.setattr(sys, "argv", [EXAMPLE, *options, "--epochs", "1"])
    monkeypatch.delenv("RANK", raising=False)
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert video_top1(capsys.readouterr().out) < 0.8
    printed = torchrun(EXAMPLE, *options)
    assert "resuming in epoch 0" in printed and video_top1(printed) >= 0.9

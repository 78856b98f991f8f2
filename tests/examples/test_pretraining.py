"""The examples for pretraining, on real ranks."""

import io
import json
import re
import runpy
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

import numpy as np

import clippipes as cp
from clippipes.testing import write_motion_dataset
from tests.distributed.launch import run_ranks, torchrun

EXAMPLES = Path(__file__).parents[2] / "examples"


def _fsdp(_, *arguments):
    with redirect_stdout(printed := io.StringIO()):
        runpy.run_path(str(EXAMPLES / "train_fsdp.py"))["main"](*arguments)
    return [json.loads(indices) for indices in re.findall(r"on (.*)", printed.getvalue())]


def test_fsdp_resumes_on_other_ranks_with_a_source_appended(dataset, tmp_path):
    runs = [run_ranks(2, _fsdp, tmp_path, 4, dataset), run_ranks(3, _fsdp, tmp_path, 8, dataset, dataset)]
    seen = [index for ranks in runs for step in zip(*ranks, strict=True) for batch in step for index in batch]
    unbroken = cp.mix([cp.list_videos(dataset)] * 2, {0: [1, 0], 16: [1, 1]}, num_samples=100)
    assert seen == [video.index for video in islice(unbroken, 16 + 24)]


def test_latents_are_encoded_on_two_ranks_resumably_and_trained_from_s3(s3, tmp_path, monkeypatch, capsys):
    def latents():
        files = cp.list_files(f"{s3.bucket}/latents/*.tar").read_ranges()
        return {file.path[-13:]: np.load(io.BytesIO(file.data))["latent"] for file in files}

    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    write_motion_dataset(tmp_path, videos_per_class=5)
    assert "20 videos" in torchrun(EXAMPLES / "latents.py", "encode", tmp_path, f"{s3.bucket}/latents")
    first, example = latents(), runpy.run_path(str(EXAMPLES / "latents.py"))
    assert list(first) == [f"{number:09d}.npz" for number in range(20)]

    example["fsspec"].filesystem("s3", skip_instance_cache=True).rm(f"{s3.bucket}/latents/000001.tar")
    example["encode"](tmp_path, f"{s3.bucket}/latents")
    assert all(np.allclose(own, first[name], atol=1e-5) for name, own in latents().items())
    example["train"](f"{s3.bucket}/latents")
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+) on 20", printed)]
    assert "8 videos" in printed and losses[-1] < 0.7 * losses[0]

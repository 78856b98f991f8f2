import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

from clippipes.testing import read_stamps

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


def test_behaviour_cloning_learns(run):
    errors = [float(error) for error in re.findall(r"error (\S+)", run("behaviour_cloning.py"))]
    assert errors[-1] < 0.5 * errors[0]


def test_masks_stay_on_their_objects(run):
    assert float(re.findall(r"accuracy (\S+)", run("segment_masks.py"))[-1]) > 0.97


def test_boxes_follow_the_crop_and_the_flip(run, tmp_path):
    assert len(run("action_boxes.py").splitlines()) == 3
    example, flips = runpy.run_path(str(EXAMPLES / "action_boxes.py")), set()
    for batch in example["batches"](*example["generated"](tmp_path)):
        flips.update(batch["crop_flip"].tolist())
        for clip, boxes in zip(batch["video"], batch["boxes"], strict=True):
            if len(white := (clip[0, 2] > 128).nonzero().flip(1)):
                assert (torch.cat([white.amin(0), white.amax(0) + 1]) - boxes[0]).abs().max() <= 1
    assert flips == {False, True}


def test_a_processor_is_told_the_times_of_the_frames_that_it_gets(run):
    assert "[0.0, 0.5, 1.0, 1.5, 2.0, 2.5]" in run("video_chat.py")
    example, counts = runpy.run_path(str(EXAMPLES / "video_chat.py")), []
    for batch in example["batches"](example["generated"]()):
        counts += [chat[0]["content"].count("<video>") for chat in batch["messages"]]
        assert counts[-len(batch["video"]) :] == list(map(len, batch["video"]))
        given = example["video_arguments"](batch)
        for clip, facts in zip(given.get("videos", ()), given.get("video_metadata", ()), strict=True):
            assert (read_stamps(clip)[1] / facts.fps).tolist() == facts.timestamps
    assert sorted(counts) == [0, 1, 2]


def test_qwens_processor_writes_those_times_into_the_prompt():
    pytest.importorskip("torchvision", reason="transformers' video processors need it")
    import tokenizers
    import transformers

    letters = tokenizers.Tokenizer(tokenizers.models.BPE({chr(n): n for n in range(128)}, []))
    marks = [f"<|{name}|>" for name in ("vision_start", "vision_end", "video_pad", "image_pad")]
    processor = transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(),
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=letters, pad_token="\0", extra_special_tokens=marks
        ),
        transformers.Qwen3VLVideoProcessor(),
        chat_template="{{ messages[0].content }}",
    )
    example, times = runpy.run_path(str(EXAMPLES / "video_chat.py")), []
    for batch in example["batches"](example["generated"]()):
        for ids in example["processed"](processor, batch)["input_ids"].tolist():
            times.append(re.findall(r"<(\S+) seconds>", "".join(chr(n) for n in ids if n < 128)))
    short, long = ["0.2", "1.2"], ["0.2", "1.2", "2.2"]  # The middle of each pair of frames.
    assert sorted(times) == sorted([[], short + long, long])

"""Write stages and a sampler of your own, and unit-test them. Run it, or collect it with pytest."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

import clippipes as cp
from clippipes.testing import check_pipe, read_stamps, write_dataset


@dataclass(frozen=True)
class LastFrames:
    """A sampler: the end of each video."""

    num_frames: int

    def count(self, timeline):
        return 1

    def frames(self, timeline, clip_index, fraction):
        return [max(0, timeline.num_frames - back) for back in range(self.num_frames, 0, -1)]


def both_ways(sample):
    """For `flat_map`: a decoded clip, and the same clip played backwards."""
    backwards = {key: sample[key].flip(0) for key in ("video", "frame_indices", "pts_seconds")}
    return [sample, sample | backwards]


@dataclass
class MaskFrames(cp.Map):
    """Adds a random mask to each batch. With a `seed`, it is the same after a resume and for any workers."""

    share: float
    seed: int = 0

    def apply(self, batch):
        return batch | {"mask": torch.rand(batch["frame_indices"].shape) < self.share}


@dataclass
class Curriculum(cp.Plan):
    """Goes round only the first `easy` examples in epoch 0, and through all of them later."""

    easy: int

    def items(self, positions, run):
        return self.parent.items(positions if run.epoch else positions % self.easy, run)


def build(root):
    """`shard` can stand anywhere. Here it comes after decoding, and a rank still decodes only its share."""
    return (
        cp.list_videos(root)
        .then(Curriculum(easy=4))
        .shuffle_epochs()
        .sample_clips(LastFrames(3))
        .decode_clips()
        .flat_map(both_ways, count=2)
        .batch(2)
        .shard()
        .collate_clips("TCHW")
        .then(MaskFrames(share=0.5))
    )


def test_both_ways(tmp_path):
    write_dataset(tmp_path, videos_per_class=2, num_frames=10)
    pipe = build(tmp_path)
    _, frame_numbers = read_stamps(pipe[0]["video"])
    assert frame_numbers.tolist() == [[7, 8, 9], [9, 8, 7]]
    assert {int(batch["video_index"][0]) for batch in pipe} == {0, 1, 2, 3}
    check_pipe(lambda: build(tmp_path))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        test_both_ways(Path(folder))
    print("The pipe keeps the contract")

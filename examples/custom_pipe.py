"""Write a stage and a sampler of your own, and unit-test them. Run it, or collect it with pytest."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from torch.utils.data import IterDataPipe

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


class BothWays(IterDataPipe):
    """A stage: each decoded clip, and then the same clip played backwards."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for sample in self.source:
            yield sample
            yield {
                **sample,
                "video": sample["video"].flip(0),
                "frame_indices": sample["frame_indices"].flip(0),
            }

    def __len__(self):
        return 2 * len(self.source)


def build(root):
    clips = cp.list_videos(root).shuffle_epochs().sample_clips(LastFrames(3)).decode_clips()
    return cp.Pipe(BothWays(clips)).batch(2).shard().collate_clips("TCHW")


def test_both_ways(tmp_path):
    write_dataset(tmp_path, videos_per_class=1, num_frames=10)
    _, frame_numbers = read_stamps(next(iter(build(tmp_path)))["video"])
    assert frame_numbers.tolist() == [[7, 8, 9], [9, 8, 7]]
    check_pipe(lambda: build(tmp_path))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        test_both_ways(Path(folder))
    print("BothWays keeps the contract")

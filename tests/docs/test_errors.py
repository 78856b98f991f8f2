"""The guide to errors quotes messages that the mistakes really give."""

import re
import socket
import warnings
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import clippipes as cp
from clippipes.recipes import kinetics_train
from clippipes.testing import write_dataset, write_video

GUIDE = Path(__file__).parents[2] / "docs/guides/errors.md"


def train(source, **options):
    return kinetics_train(source, **{"batch_size": 2, "num_frames": 2, "size": 16} | options)


def clips(source):
    return cp.list_videos(source).sample_clips(cp.RandomClips(2))


def table(text):
    Path("table.csv").write_text(text)
    return "table.csv"


def no_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options = {"endpoint_url": f"http://127.0.0.1:{unused.getsockname()[1]}", "retry_seconds": 0}
        cp.list_videos("s3://bucket/train", storage_options=options)


def two_passes():
    loader = DataLoader(train("data/train"), batch_size=None)
    return list(loader), list(loader)


def no_shard():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", "0")
        patch.setenv("WORLD_SIZE", "2")
        list(cp.Loader(clips("data/train")))


MISTAKES = [
    lambda: cp.list_videos("vidoes"),
    lambda: cp.list_videos("notes"),
    lambda: train("data"),
    lambda: cp.list_videos("other/train", annotations=table("path,label\na/video_000000.mp4,a\nz.mp4,a\n")),
    lambda: cp.list_videos(table("path,url,start,end\na.mp4,https://127.0.0.1/watch,1,2\n")),
    lambda: cp.list_videos("other/val"),
    no_server,
    lambda: list(train("broken")),
    lambda: list(train("broken", max_failures=0)),
    lambda: list(train("data/train", batch_size=64)),
    lambda: list(clips("sizes").batch(2).decode_clips().collate_clips()),
    lambda: train("data/train", num_workers=2),
    lambda: clips("data/train").shard().shuffle_epochs(),
    two_passes,
    no_shard,
    lambda: cp.Loader(train("data/train", seed=1)).load_state_dict(
        cp.Loader(train("data/train")).state_dict()
    ),
]


def message(mistake):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", cp.ClipPipesWarning)
        try:
            mistake()
        except cp.ClipPipesError as error:
            return f"{type(error).__name__}: {error}"
    return next(f"ClipPipesWarning: {w.message}" for w in caught if w.category is cp.ClipPipesWarning)


def test_each_quoted_message_is_what_its_mistake_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {"data/train": "ab", "data/val": "ab", "other/train": "ac", "other/val": "ab", "broken": "ab"}
    for folder, classes in folders.items():
        write_dataset(folder, classes=list(classes), videos_per_class=2, num_frames=2)
    Path("broken/a/video_000000.mp4").write_bytes(b"")
    write_video("sizes/a.mp4", num_frames=2)
    write_video("sizes/b.mp4", num_frames=2, size=(32, 48))
    Path("notes").mkdir()
    Path("notes/readme.txt").touch()

    quotes = re.findall(r"^\*\*`(\w+(?:Error|Warning): .*)`\*\*", GUIDE.read_text(), re.MULTILINE)
    for quote, mistake in zip(quotes, MISTAKES, strict=True):
        assert re.match(
            ".*".join(re.escape(part.strip()) for part in quote.split("…")), message(mistake), re.DOTALL
        )

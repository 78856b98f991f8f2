"""A frame's shape cannot exhaust memory, or raise anything but a bad file's error."""

import numpy as np
import pytest
from PIL import Image

import clippipes as cp
from clippipes.compat.pytorchvideo.data.frame_video import FrameVideo
from clippipes.media import scaler
from tests.video.zoo import encode

pytestmark = pytest.mark.filterwarnings("ignore:cannot read")


def images(root, width, height):
    (folder := root / "a/v").mkdir(parents=True)
    for number in (1, 2):
        Image.new("1", (width, height)).save(folder / f"{number}.png")
    return folder


def clips_of(root, **options):
    return cp.list_videos(root, **options).sample_clips(cp.RandomClips(2)).batch(1)


@pytest.mark.parametrize("how", ["fast", "no kernel", "bilinear", "bicubic", "nearest"])
def test_a_thin_frame_is_scaled_only_within_the_limit(tmp_path, monkeypatch, how):
    if how == "no kernel":
        monkeypatch.setattr(scaler, "_kernel", None)
    mode = {"interpolation": "fast" if how == "no kernel" else how}
    (tmp_path / "v.mp4").write_bytes(encode("mp4", frames=np.zeros((2, 2, 8192, 3), np.uint8)))
    images(tmp_path / "images", 2, 8192)
    for clips in (clips_of(tmp_path / "v.mp4"), clips_of(tmp_path / "images", frame_folders=True)):
        for spatial in (
            cp.Resize(256, **mode),
            cp.CenterCrop(224, resize=256, **mode),
            cp.RandomCrop(224, **mode),
            cp.ThreeCrop(224, **mode),
        ):
            with pytest.raises(cp.VideoError, match=r"v(\.mp4)?: its \d+x\d+ frames are too thin"):
                list(clips.decode_clips(spatial))
        [marked] = clips.decode_clips(spatial, on_error="mark").collate_clips()
        assert marked["failed"].all() and cp.preview(marked).width
        for spatial in (cp.Resize((32, 32), **mode), cp.RandomResizedCrop(32, **mode), cp.CenterCrop(2)):
            [[sample]] = clips.decode_clips(spatial)
            assert sample["video"].shape[2:] == spatial.output_size and not sample["video"].any()


def test_an_image_that_ffmpeg_cannot_scale_or_encode_is_a_bad_file(tmp_path):
    images(tmp_path / "in", 200_000, 1)
    with pytest.raises(cp.VideoError, match="v: its frames cannot be decoded or converted"):
        list(clips_of(tmp_path / "in", frame_folders=True).decode_clips(cp.Resize((2, 2))))
    with pytest.raises(cp.DatasetError, match="a/v: its frames cannot be decoded or converted"):
        cp.prepare(tmp_path / "in", tmp_path / "out", frame_folders=True, num_workers=0)


def test_an_image_past_the_limit_is_refused_by_its_header(tmp_path):
    with pytest.raises(RuntimeError, match="8200x8200 frames are past the limit"):
        FrameVideo.from_directory(images(tmp_path, 8200, 8200)).get_clip(0, 1)

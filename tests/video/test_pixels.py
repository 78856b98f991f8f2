"""Orientation, colour, cropping and scaling, against arithmetic and torch."""

import io
from random import Random

import av
import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

import clippipes as cp
from clippipes.media.pixels import Painter
from clippipes.media.video.read import open_source
from clippipes.sampling.spatial import CenterCrop, RandomCrop, RandomResizedCrop, Resize, ThreeCrop
from tests.video.zoo import ZOO, encode, h264, plain_decode

TURNS = [(degrees, mirrored) for degrees in (0, 90, 180, 270) for mirrored in (False, True)]


def smooth(size=(72, 120), count=2):
    """Colour waves that differ along both axes, so that a shifted or turned crop shows."""
    y, x = np.mgrid[: size[0], : size[1]]
    waves = np.stack([np.sin(x / 7 + y / 19), np.sin(y / 6 - x / 23), np.sin(x / 11 + y / 9)], -1)
    return [(128 + 60 * waves).astype(np.uint8)] * count


def turned(degrees, mirrored, format="mp4"):
    return encode(format, frames=smooth(), prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored))


def paint(source, number, spatial, seed=0):
    """Each view of one frame, with what torch makes of the same view of the native frame."""
    video, native = open_source(source, None), cp.read_frames(source, [number]).float()
    painter = Painter(video.table, spatial.interpolation, spatial.antialias)
    ((_, frame),) = video.decode([number])
    for view in spatial.views(video.table.height, video.table.width, Random(seed)):
        out = np.zeros((3, view.crop.height, view.crop.width), np.uint8)
        painter.paint(frame, view, out)
        mode = "bilinear" if spatial.interpolation == "fast" else spatial.interpolation
        antialias = spatial.antialias and mode != "nearest"
        truth = interpolate(native[..., *view.source.slices], view.size, mode=mode, antialias=antialias)
        truth = truth[0, :, *view.crop.slices].round().clamp(0, 255)
        yield torch.from_numpy(out).float(), truth.flip(-1) if view.flip else truth


def psnr(ours, truth):
    return 10 * torch.log10(255**2 / (ours - truth).square().mean()).item()


@pytest.mark.parametrize(("degrees", "mirrored"), TURNS)
def test_frames_are_turned_upright(degrees, mirrored):
    truth = np.rot90(plain_decode(encode("mp4", frames=smooth())), degrees // 90, (2, 3))
    truth = truth[..., ::-1] if mirrored else truth
    for format in ("mp4", "matroska"):
        data = turned(degrees, mirrored, format)
        assert (cp.probe(data).height, cp.probe(data).width) == truth.shape[2:]
        assert np.array_equal(cp.read_frames(data, [0, 1]), truth)


@pytest.mark.parametrize(("degrees", "mirrored"), TURNS)
def test_crops_are_taken_from_the_upright_frame(degrees, mirrored):
    data = turned(degrees, mirrored)
    for seed, spatial in enumerate([RandomResizedCrop((32, 48), flip=True), ThreeCrop(40, resize=48)] * 2):
        assert min(psnr(*pair) for pair in paint(data, 1, spatial, seed)) > 32


def flat_yuv(format, codec, colorspace, full_range, yuv, bits):
    file, pix_fmt = io.BytesIO(), "yuv420p" if bits == 8 else "yuv420p10le"
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, 25, {"qp": "0"} if codec == "libx264" else {"lossless": "1"})
        stream.width, stream.height, stream.pix_fmt = 64, 64, pix_fmt
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, 1 + full_range
        frame = av.VideoFrame(64, 64, pix_fmt)
        frame.colorspace, frame.color_range = colorspace, 1 + full_range
        for plane, value in zip(frame.planes, yuv, strict=True):
            np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = value << bits - 8
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("colorspace", "kr", "kb"),
    [(2, 0.299, 0.114), (5, 0.299, 0.114), (6, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)],
    ids=["untagged", "bt470bg", "bt601", "bt709", "bt2020"],
)
@pytest.mark.parametrize(
    ("format", "codec", "bits"), [("mp4", "libx264", 8), ("mp4", "libx264", 10), ("webm", "libvpx-vp9", 8)]
)
def test_colours_follow_the_matrix_and_range(format, codec, bits, colorspace, kr, kb, full_range):
    yuv = (110, 84, 190)
    y = yuv[0] if full_range else (yuv[0] - 16) * 255 / 219
    u, v = ((value - 128) * (1 if full_range else 255 / 224) for value in yuv[1:])
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    truth = torch.tensor([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue])[:, None, None]
    data = flat_yuv(format, codec, colorspace, full_range, yuv, bits)
    assert (cp.read_frames(data, [0])[0] - truth).abs().max() <= 3
    for spatial in (Resize(32), Resize((31, 33)), RandomResizedCrop(24)):
        ((ours, _),) = paint(data, 0, spatial)
        assert (ours - truth).abs().max() <= 3, spatial


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_named_interpolations_are_exactly_torch(interpolation, antialias):
    options = {"interpolation": interpolation, "antialias": antialias, "flip": True}
    spatials = [Resize(37, **options), ThreeCrop(90, resize=99, **options), RandomResizedCrop(24, **options)]
    for data in (h264(), turned(90, True)):
        for seed, spatial in enumerate(spatials):
            assert all(torch.equal(*pair) for pair in paint(data, 1, spatial, seed)), spatial


@pytest.mark.parametrize("name", ["header_last.mp4", "odd_size.webm", "ten_bit.mp4"])
def test_a_crop_with_no_scaling_is_exact(name):
    for spatial in (CenterCrop(31), RandomCrop((20, 33), flip=True), ThreeCrop(24)):
        assert all(torch.equal(*pair) for pair in paint(ZOO[name](), 7, spatial))


@pytest.mark.parametrize(
    ("size", "pix_fmt"),
    [((72, 120), "yuv420p10le"), ((72, 120), "yuv422p"), ((71, 119), "yuv420p"), ((71, 119), "bgr0")],
)
def test_the_fast_resize_takes_any_size_and_pixel_format(size, pix_fmt):
    data = encode("matroska", "ffv1", frames=smooth(size), pix_fmt=pix_fmt)
    for seed, spatial in enumerate(
        [Resize(48), Resize((33, 47)), CenterCrop(99), *[RandomResizedCrop(40)] * 3]
    ):
        assert min(psnr(*pair) for pair in paint(data, 1, spatial, seed)) > 32, spatial


def test_the_fast_resize_fills_every_column_at_every_width():
    data = flat_yuv("mp4", "libx264", 1, False, (110, 84, 190), 8)
    for width in range(1, 70):
        ((ours, truth),) = paint(data, 0, Resize((24, width)))
        assert (ours - truth).abs().max() <= 3, width


def test_the_fast_resize_scales_an_interlaced_frame_whole():
    data = encode("mp4", frames=smooth((96, 128)), params="interlaced=1")
    assert psnr(*next(paint(data, 1, Resize((30, 64))))) > 32


def test_crops_keep_their_place_after_a_change_of_size():
    small = smooth()
    large = [picture.repeat(2, 0).repeat(2, 1) for picture in small]
    data = encode("mpegts", frames=small) + encode("mpegts", frames=large)
    for spatial in (Resize(48), RandomResizedCrop(40), CenterCrop(40)):
        ((before, _),), ((after, _),) = paint(data, 0, spatial), paint(data, 3, spatial)
        assert psnr(before, after) > 28, spatial


def test_the_fast_resize_is_within_40_db_of_torch_on_real_footage(shared_data):
    for path in (shared_data / "videos/kinetics").iterdir():
        for seed, spatial in enumerate(
            [Resize(224), CenterCrop(224, resize=224), *[RandomResizedCrop(224)] * 2, Resize((112, 112))]
        ):
            assert min(psnr(*pair) for pair in paint(path, 10 * seed, spatial, seed)) >= 40, (path, spatial)

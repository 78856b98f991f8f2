"""What can be seen of GPU decoding with a software decoder in the GPU's place."""

import av
import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes.media.video import nvdec
from clippipes.media.video.decoder import new_decoder
from clippipes.media.video.read import open_source
from tests.video.zoo import encode, pictures, plain_decode


@pytest.fixture
def made(monkeypatch):
    """The formats for which a decoder was made."""
    formats = []
    monkeypatch.setattr(nvdec, "_decoders", nvdec._Decoders())
    monkeypatch.setattr(nvdec, "HWAccel", lambda *_, **__: None)
    monkeypatch.setattr(nvdec, "new_decoder", lambda format, _: formats.append(format) or new_decoder(format))
    return formats


def on_gpu(data, frames):
    video = open_source(data, None)
    decoded = video.read(lambda table: list(video.decode(frames, "cuda")))
    return np.stack([frame.to_ndarray(format="rgb24") for _, frame in decoded]).transpose(0, 3, 1, 2)


def test_a_reused_decoder_gives_each_file_its_own_size(made):
    narrow, wide = (encode("mp4", frames=pictures(3, size)) for size in [(50, 68), (64, 80)])
    at = wide.index(b"avc1", wide.index(b"stsd")) + 28
    cropped_by_container = wide[:at] + (70).to_bytes(2) + wide[at + 2 :]
    for data, width in [(narrow, 68), (wide, 80), (cropped_by_container, 70), (wide, 80), (narrow, 68)]:
        assert plain_decode(data).shape[-1] == width
        assert np.array_equal(on_gpu(data, [0, 1, 2]), plain_decode(data))
    assert len(made) == 2


def test_a_codec_that_the_gpu_lacks_is_refused():
    with pytest.raises(cp.UsageError, match="hwaccel='cuda' cannot decode prores"):
        on_gpu(encode("mov", "prores", frames=pictures(2), pix_fmt="yuv422p10le"), [1])


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_one_decoder_serves_every_run_of_every_file(made, codec):
    for seed, size in enumerate([(64, 80), (96, 64), (64, 80)]):
        data = encode("mp4", codec, frames=pictures(32, size, seed))
        assert np.array_equal(on_gpu(data, [2, 14, 31]), plain_decode(data)[[2, 14, 31]])
    assert len(made) == 1


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert (nvdec.gpu_number("cuda"), nvdec.gpu_number("cuda:1")) == (3, 1)


def test_a_gpu_error_is_neither_a_bad_file_nor_hidden(made, monkeypatch):
    class Failing:
        is_open = False

        def decode(self, packet):
            raise av.error.ExternalError(1, "out of memory")

    monkeypatch.setattr(nvdec, "new_decoder", lambda *_: Failing())
    with pytest.raises(cp.UsageError, match=r"the GPU failed.*out of memory"):
        on_gpu(encode("mp4"), [3])

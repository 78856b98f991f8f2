"""The workarounds that FFmpeg's MPEG-4 decoder applies for old encoders, stated in advance.

Left to detect them, the decoder also learns from each frame whether the encoder pads its packets. Just after
a seek it has not learned that yet, and passes a damaged frame that a start-to-end decode flags as corrupt.
"""

import re
from functools import lru_cache

from clippipes.media.video.table import StreamFormat

_XVID = re.compile(rb"\0\0\x01\xb2XviD(\d{1,9})")
_DIVX = re.compile(rb"\0\0\x01\xb2DivX(\d{1,9})(?:b|Build)(\d{1,9})")
_LAVC = re.compile(rb"\0\0\x01\xb2Lavc(\d{1,3})\.(\d{1,3})\.(\d{1,3})")
_EARLY_FFMPEG = re.compile(rb"\0\0\x01\xb2(FFmpe|ffmpeg)")
_XVID_TAGS = ("XVID", "RMP4", "ZMP4", "SIPP")


@lru_cache(64)
def workarounds(format: StreamFormat) -> str:
    """The decoder's `bug` option, as `ff_mpeg4_workaround_bugs` would set it from the encoder's name."""
    xvid, divx, lavc = (
        tuple(map(int, found[-1].groups())) if (found := list(name.finditer(format.extradata))) else ()
        for name in (_XVID, _DIVX, _LAVC)
    )
    tag, is_named = format.codec_tag.upper(), bool(xvid or divx or lavc)
    if (
        tag in ("XVIX", "UMP4")
        or (tag in _XVID_TAGS and not is_named)
        or _EARLY_FFMPEG.search(format.extradata)
        or (xvid and xvid[0] <= 3)
        or divx == (501, 20020416)
    ):
        return "autodetect"  # The earliest encoders: the decoder expects no padding, or has further rules.
    bugs = {}
    if xvid:
        bugs = {"edge": xvid[0] <= 12, "dc_clip": xvid[0] <= 32}
    elif divx:
        version, build = divx
        bugs = {
            "direct_blocksize": True,
            "hpel_chroma": True,
            "edge": version < 500,
            "qpel_chroma": version >= 500 and build < 1814,
            "qpel_chroma2": version > 502 and build < 1814,
        }
    if lavc and lavc[2] >= 100:
        bugs["iedge"] = (55, 66, 100) < lavc < (57, 66, 104) and not (57, 64, 101) <= lavc <= (57, 64, 255)
    return "+".join(["0", *(name for name, applies in bugs.items() if applies)])

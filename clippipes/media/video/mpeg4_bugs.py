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
_ENCODER_TAGS = ("XVID", "XVIX", "RMP4", "ZMP4", "SIPP", "DIVX")


@lru_cache(64)
def workarounds(format: StreamFormat) -> str:
    """The decoder's `bug` option, as `ff_mpeg4_workaround_bugs` would set it from the encoder's name."""
    xvid, divx, lavc = (
        tuple(map(int, found.groups())) if (found := name.search(format.extradata)) else ()
        for name in (_XVID, _DIVX, _LAVC)
    )
    tag, is_named = format.codec_tag.upper(), bool(xvid or divx or lavc)
    if (
        tag in ("XVIX", "UMP4")
        or (tag in _ENCODER_TAGS and not is_named)
        or re.search(rb"\0\0\x01\xb2(FFmpe|ffmpeg)", format.extradata)
        or (xvid and xvid[0] <= 3)
        or divx == (501, 20020416)
    ):
        return "autodetect"  # These encoders, of 2004 and before, may not pad at all.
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

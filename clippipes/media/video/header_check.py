"""The check of packets that only an MP4's header or an AVI's index has vouched for."""

from typing import Any

from clippipes.media.video.bitstream import (
    changes_parameters,
    is_clean_start,
    is_whole_jpeg,
    nal_units,
    picture_order,
)
from clippipes.media.video.packets import Contents
from clippipes.media.video.table import FrameTable, PacketRun, TableMismatch


def verify_against_header(
    packets: Contents, table: FrameTable, run: PacketRun, numbers: dict[Any, int]
) -> Contents:
    """Pass on packets that no scan has seen, while their own bytes agree with what the header said of them.

    Only part of the stream is in view, so being in order is not enough: each picture's count must put it
    as far from its keyframe as the header does, in frames or, where a cut left a gap, in time.
    """
    order, period = picture_order(table.format), table.end_pts - int(table.frame_pts[-1])
    origin: tuple[int, int] | None = None
    steps = {1, 2}  # Encoders count either frames or fields.
    for at, packet in enumerate(packets, run.first):
        data = memoryview(packet)
        if at == run.first > 0 and not is_clean_start(table.format, data):
            raise TableMismatch
        if table.format.codec == "mjpeg" and not is_whole_jpeg(data):
            raise TableMismatch
        if order is not None:
            units = nal_units(table.format, data)
            count, number = order.count(units), numbers.get(at)
            if count is None or (len(units) > 1 and changes_parameters(table.format, units)):
                raise TableMismatch
            origin = None if order.is_idr else origin
            if number is not None:
                origin = origin or (count, number)
                if steps != {2} or count - origin[0] != 2 * (number - origin[1]):  # Else, the usual case.
                    ticks = table.frame_pts.item(number) - table.frame_pts.item(origin[1])
                    distances = (number - origin[1], round(ticks / period))
                    steps = {step for step in steps if (count - origin[0]) / step in distances}
                if not steps:
                    raise TableMismatch
        yield packet

"""Where a dataset's videos are: a table of loose files and archive members, with no labels yet."""

import json
from collections.abc import Callable, Mapping

import pyarrow as pa

from clippipes.containers.archives import VIDEO_FILES, Wanted, list_archives
from clippipes.containers.images import at_rate, images_entry, is_images, with_numbers
from clippipes.containers.members import Member
from clippipes.labels.rows import strings
from clippipes.sources.videos.catalog import COLUMNS
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo

KnownMembers = Callable[[str, FileInfo], list[Member] | None]
"""Answers for an archive, by its name under the root, in place of a scan; None where it cannot."""


def file_table(
    storage: Storage,
    root: str,
    videos: Mapping[str, FileInfo],
    archives: Mapping[str, FileInfo],
    known_members: KnownMembers | None = None,
    wanted: Wanted = VIDEO_FILES,
    frames: Mapping[str, list[str] | None] | None = None,
) -> pa.Table:
    """The loose videos and then each archive's members, in the form that `label_files` takes.

    `frames` has the images of those `videos` that are folders of them.
    """
    loose = pa.table(
        {
            "name": strings(list(videos)),
            "file_size": pa.array([info.size for info in videos.values()], pa.int64()),
            "file_version": strings([info.version for info in videos.values()]),
        }
    )
    if frames:
        entries = [
            images_entry(frames[name], wanted.frame_rate) if name in frames else None for name in videos
        ]
        loose = loose.append_column("entry", strings(entries))
        if "" in frames:  # The source is itself one folder of frames.
            loose = loose.set_column(0, "name", strings([name or root for name in videos]))
    known = {name: known_members and known_members(name, info) for name, info in archives.items()}
    unknown = [name for name, members in known.items() if members is None]
    scans = list_archives(storage, [(urls.join(root, name), archives[name]) for name in unknown], wanted)
    known.update(zip(unknown, scans, strict=True))
    tables = [
        _member_table(root, name, archives[name], members or [], wanted) for name, members in known.items()
    ]
    return pa.concat_tables([loose, *tables], promote_options="default").combine_chunks()


def sidecar_cell(label: object, extras: Mapping[str, object]) -> str | None:
    """A member's own label and extras, as the `sidecar` column of a file table holds them."""
    return None if label is None and not extras else json.dumps([label, extras])


def without_sidecars(files: pa.Table) -> pa.Table:
    return files.select([name for name in files.column_names if name != "sidecar"])


def _entry(member: Member, wanted: Wanted) -> str | None:
    if not is_images(member.entry):
        return member.entry
    return with_numbers(
        at_rate(member.entry or "", wanted.frame_rate), member.numbers if wanted.streams else None
    )


def _member_table(root: str, archive: str, info: FileInfo, members: list[Member], wanted: Wanted) -> pa.Table:
    members = [member for member in members if wanted.frame_rate or not is_images(member.entry)]
    prefix = urls.without_query(archive)
    columns = {
        "name": [f"{prefix}/{member.name}" for member in members],
        "file": [archive] * len(members),
        "file_size": [info.size] * len(members),
        "file_version": [info.version] * len(members),
        "offset": [member.offset for member in members],
        "size": [member.size for member in members],
        "entry": [_entry(member, wanted) for member in members],
        "sidecar": [sidecar_cell(member.label, member.extras) for member in members],
    }
    table = pa.table({key: pa.array(cells, COLUMNS.get(key, pa.string())) for key, cells in columns.items()})
    if info.version is None or not urls.is_local(urls.join(root, archive)):
        return table
    return table.append_column("listed_as", pa.array([member.checksum() for member in members], pa.int64()))

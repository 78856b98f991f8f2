"""Nothing that a bucket or a web server lists, or holds, may name a file on this machine."""

import shutil

import h5py
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clippipes as cp
from clippipes.cli import main
from clippipes.compat.pytorchvideo.data.labeled_video_paths import LabeledVideoPaths
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from tests.jobs.tools import evaluation, seen, write_archive, write_tar
from tests.storage.tools import server


@pytest.fixture
def videos(dataset):
    return sorted(dataset.rglob("*.mp4"))


def with_column(path, name, values):
    table = pq.read_table(path)
    at = table.column_names.index(name)
    pq.write_table(table.set_column(at, table.schema.field(at), pa.array(values, table[name].type)), path)


@pytest.mark.parametrize("lead", ["", "file://", "local://"])
def test_a_key_that_looks_like_a_path_is_read_from_the_bucket(s3, videos, lead):
    """Video 0 is on the disk under the very name that the key gives to video 1."""
    url, options = s3.upload(videos[1], f"train/{lead}{videos[0]}"), {"storage_options": s3.storage_options}
    other, root = s3.upload(videos[2], "train/other.mp4"), f"{s3.bucket}/train"
    s3.upload(videos[3], f"train/../..{videos[0]}")
    sources = [root, f"{root}/**/*.mp4", f"{s3.bucket}/{{train,train}}", [url, other]]
    sources += [s3.upload(f"{url}\n{other}\n".encode(), "train/urls.txt")]
    sources += [s3.upload(f"./{lead}{videos[0]}\nx/../other.mp4\n".encode(), "train/names.txt")]
    for source in sources:
        columns = {"columns": {"label": None}} if source in sources[:3] else {}
        assert [video.location.url for video in cp.list_videos(source, **columns, **options)] == [url, other]
    assert seen(evaluation(root, columns={"label": None}, **options)) == [(1, -1), (2, -1)]


def test_a_link_on_a_web_page_stays_on_its_server(videos):
    links = [f"/data/{videos[0]}", f"/data/{videos[4].parent}/", "/data/file:/a.mp4"]
    pages = {"/data/": links, links[1]: [f"{links[1]}a.mp4"]}

    def answer(handler):
        page = "".join(f'<a href="{link}">' for link in pages.get(handler.path, ()))
        return 200, {}, (page or "remote").encode()

    with server(answer) as address:
        names = list_files(Storage(), root := f"{address}/data")
        assert [Storage().read_all(urls.join(root, name)) for name in names] == [b"remote"] * 3


def test_a_member_that_looks_like_a_path_is_read_from_its_archive(s3, videos, tmp_path):
    files = {f"{lead}{videos[0]}": videos[1].read_bytes() for lead in ("", "file://")}
    url = s3.upload(write_tar(tmp_path / "a.tar", files))
    with pytest.warns(cp.ClipPipesWarning, match="scanning archives"):
        pipe = evaluation(url, columns={"label": None}, storage_options=s3.storage_options)
    assert [n for n, _ in seen(pipe)] == [1, 1]


def test_a_doubled_slash_in_a_local_list_stays_in_its_folder(videos, tmp_path):
    shutil.copy(videos[1], tmp_path / "a.mp4")
    for line in (".//a.mp4", f"{tmp_path}//a.mp4"):
        (tmp_path / "list.txt").write_text(f"{line} 0\n")
        assert seen(evaluation(tmp_path / "list.txt")) == [(1, 0)]


@pytest.mark.parametrize(("format", "column"), [("files", "name"), ("tar", "file")])
def test_a_remote_prepared_dataset_may_not_name_a_local_file(s3, videos, tmp_path, format, column):
    cp.prepare(videos[:1], tmp_path / "out", format=format, copy=True)
    with_column(tmp_path / "out/labels.parquet", column, [str(videos[1])])
    with pytest.raises(cp.DatasetError, match=r"labels\.parquet: it names the local file"):
        cp.list_videos(s3.upload(tmp_path / "out"), storage_options=s3.storage_options)


def test_the_pytorchvideo_drop_in_keeps_to_the_bucket(s3, videos):
    url, options = s3.upload(videos[0], "train//cat/0.mp4"), {"storage_options": s3.storage_options}
    assert list(LabeledVideoPaths.from_path(f"{s3.bucket}/train", **options)) == [(url, {"label": 0})]
    with pytest.raises(cp.DatasetError, match="it names the local file"):
        LabeledVideoPaths.from_path(s3.upload(f"{videos[0]} 0".encode()), **options)


def test_a_doubled_slash_makes_no_class(s3, videos, tmp_path):
    for n, key in enumerate(["train//cat/0.mp4", "train//dog/1.mp4", "train/dog//2.mp4"]):
        s3.upload(videos[n], key)
    root, options = f"{s3.bucket}/train", {"storage_options": s3.storage_options}
    cp.build_index(root, tmp_path / "index", num_workers=0, **options)
    cp.prepare(root, tmp_path / "out", copy=True, num_workers=0, **options)
    flags = [
        f"--storage-option={name}={s3.storage_options[name]}" for name in ("endpoint_url", "key", "secret")
    ]
    assert main(["check", root, "--num-workers", "0", "--manifest", f"{root}/clean.csv", *flags]) == 0
    for pipe in (
        evaluation(root, index=tmp_path / "index", **options),
        evaluation(s3.bucket, split="train", **options),
        evaluation(f"{root}/*/*.mp4", **options),
        evaluation(f"{root}/clean.csv", **options),
        evaluation(tmp_path / "out"),
    ):
        assert (pipe.classes, seen(pipe)) == (["cat", "dog"], [(0, 0), (1, 1), (2, 1)])


@pytest.mark.parametrize("path", ["{}", "file://{}", "LOCAL://{}", "~/a.mp4", "/a.tar/b.mp4"])
def test_a_remote_manifest_may_not_name_a_local_file(s3, videos, path):
    rows, options = f"path,label\n{path.format(videos[0])},a\n".encode(), s3.storage_options
    shards = [s3.upload(rows, name) for name in ("0.csv", "1.csv")]
    for source in shards[0], shards:
        with pytest.raises(cp.DatasetError, match=r"0\.csv: it names the local file .* annotations="):
            cp.list_videos(source, storage_options=options)
    if path == "{}":
        assert seen(evaluation(videos[0], annotations=shards[0], storage_options=options)) == [(0, 0)]


def test_an_index_may_not_name_a_local_file(s3, dataset, videos, tmp_path):
    archive, index = write_archive(tmp_path, dataset, "chunked"), tmp_path / "index"
    with h5py.File(archive, "a") as file:
        size = videos[0].stat().st_size
        file.create_dataset("outside", (size,), "u1", external=[(str(videos[0]), 0, size)])
    with pytest.warns(cp.ClipPipesWarning, match="keep their data elsewhere"):
        cp.build_index(archive, index, num_workers=0)
    url, options = s3.upload(archive), {"index": index, "storage_options": s3.storage_options}
    with_column(index, "entry", [f'images:30:["{videos[0]}"]'] * 12)
    with pytest.raises(cp.DatasetError, match="lie outside its archive"):
        cp.list_videos(url, frame_folders=True, **options)
    with_column(index, "entry", [":outside"] * 12)
    with pytest.warns(cp.ClipPipesWarning), pytest.raises(cp.StorageError, match="lies in another file"):
        list(evaluation(url, **options))

import functools
import http.server
import shutil
import threading
import unicodedata

import fsspec
import numpy as np
import pytest

from clippipes.errors import ClipPipesWarning, DatasetError, MissingFileError, UsageError
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.load import load_catalog
from clippipes.storage.store import Storage
from tests.catalog.trees import column, contents, load, pairs, tree, write

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")

AWKWARD = ["a [1] #2 100%/x (y).MP4", "café/deep/er/é.avi", "z/#20_clap.webm"]


def test_class_folders_are_labelled_in_sorted_order(tmp_path):
    tree(tmp_path, *AWKWARD, "z/._x.mp4", "z/.DS_Store", ".trash/x.mp4", "__MACOSX/z/x.mp4", "docs/read.txt")
    catalog = load(f"{tmp_path}/")
    assert pairs(catalog) == [(name, label) for label, name in enumerate(AWKWARD)]
    assert catalog.classes == ["a [1] #2 100%", "café", "z"]
    assert column(catalog, "file_size") == [len(name.encode()) for name in AWKWARD]
    assert contents(catalog) == [name.encode() for name in AWKWARD]


def test_links_to_files_and_folders_are_followed(tmp_path):
    tree(tmp_path, "store/one.mp4", "store/dogs/two.mp4", "root/cat/own.mp4")
    (tmp_path / "root/cat/one.mp4").symlink_to("../../store/one.mp4")
    (tmp_path / "root/dog").symlink_to("../store/dogs")
    assert pairs(load(tmp_path / "root")) == [("cat/one.mp4", 0), ("cat/own.mp4", 0), ("dog/two.mp4", 1)]


def test_a_flat_folder_and_a_single_video_have_no_labels(tmp_path):
    tree(tmp_path, "b.mp4", "a.mp4")
    assert pairs(load(tmp_path)) == [("a.mp4", -1), ("b.mp4", -1)]
    assert load(tmp_path).classes is None
    assert pairs(load(tmp_path / "b.mp4")) == [("b.mp4", -1)]
    assert pairs(load(write(tmp_path / "upload", b"\0\0\0\x18ftypisom"))) == [("upload", -1)]


@pytest.mark.parametrize(
    ("names", "message", "expected"),
    [
        (["a/1.mp4", "b/2.mp4", "stray.mp4"], "outside the class folders", [0, 1]),
        (["k400/a/1.mp4", "k400/b/2.mp4"], "every video is under 'k400'", [0, 1]),
        (["train/a/1.mp4", "train/b/2.mp4", "val/b/3.mp4"], "pass split=", [0, 1, 1]),
        (["1/a.mp4", "10/b.mp4", "2/c.mp4"], "sorted as text", [0, 1, 2]),
        (["Run/a.mp4", "run/b.mp4"], "differ only in spelling", [0, 1]),
        (["a/1.mp4", "b/.keep", "c/2.mp4"], "empty folders", [0, 1]),
    ],
)
def test_a_doubtful_layout_is_warned_of_once_or_refused_if_strict(tmp_path, names, message, expected):
    tree(tmp_path, *names)
    with pytest.warns(ClipPipesWarning, match=message) as caught:
        catalog = load(tmp_path)
    assert column(catalog, "label") == expected
    assert [str(warning.message) for warning in caught] == catalog.notes
    with pytest.raises(DatasetError, match=message):
        load(tmp_path, strict=True)


def test_a_split_that_lacks_a_class_keeps_the_other_labels(tmp_path):
    tree(tmp_path, "train/a/1.mp4", "train/b/2.mp4", "train/c/3.mp4", "validation/c/4.mp4")
    assert pairs(load(tmp_path, split="val")) == [("validation/c/4.mp4", 2)]
    classes = load(tmp_path / "train").classes
    assert pairs(load(tmp_path / "validation", classes=classes)) == [("c/4.mp4", 2)]


def test_a_class_may_be_called_train(tmp_path):
    assert load(tree(tmp_path, "bus/1.mp4", "train/2.mp4")).classes == ["bus", "train"]


@pytest.mark.parametrize(
    "options",
    [{"split": "test"}, {"split": 1}, {"fold": 1}, {"annotation_format": "table"}, {"classes": {"a"}}],
)
def test_an_option_that_cannot_apply_is_refused(tmp_path, options):
    tree(tmp_path, "a/1.mp4")
    for source in (tmp_path, [tmp_path / "a/1.mp4"]):
        with pytest.raises(UsageError, match=next(iter(options))):
            load(source, **options)


def test_nothing_found_is_an_error(tmp_path):
    tree(tmp_path, "a/notes.txt")
    with pytest.raises(DatasetError, match="no videos"):
        load(tmp_path)
    with pytest.raises(DatasetError, match="empty list"):
        load([])
    for absent in ("absent", "*/*.mp4"):
        with pytest.raises(MissingFileError):
            load(tmp_path / absent)


def test_patterns(tmp_path):
    tree(tmp_path, "a/1.mp4", "a/deep/2.mp4", "b/3.avi", "b/4.mp4", "b/5.dat")
    assert pairs(load(tmp_path / "*/*.mp4")) == [("a/1.mp4", 0), ("b/4.mp4", 1)]
    assert column(load(tmp_path / "**/*.mp4"), "name") == ["a/1.mp4", "a/deep/2.mp4", "b/4.mp4"]
    assert pairs(load(tmp_path / "b/[34].*")) == [("3.avi", -1), ("4.mp4", -1)]
    assert pairs(load(tmp_path / "b/*.dat")) == [("5.dat", -1)]


def test_a_literal_path_wins_over_a_pattern(tmp_path):
    tree(tmp_path, "v[1]/a.mp4", "v1/b.mp4")
    assert pairs(load(tmp_path / "v[1]")) == pairs(load(tmp_path / "v[1]/*.mp4")) == [("a.mp4", -1)]


def test_a_python_list_keeps_its_order_and_touches_no_file():
    catalog = load([("/d/b/2.mp4", np.int64(3)), ("/d/a/1.mp4", 0), ("/d/b/2.mp4", 1)])
    assert (catalog.root, catalog.classes) == ("/d", ["0", "1", "2", "3"])
    assert pairs(catalog) == [("b/2.mp4", 3), ("a/1.mp4", 0), ("b/2.mp4", 1)]
    assert pairs(load([("/d/1.mp4", "dog"), ("/d/2.mp4", "cat")])) == [("1.mp4", 1), ("2.mp4", 0)]
    assert column(load([("/d/1.mp4", [2, 0]), ("/d/2.mp4", [])]), "labels") == [[2, 0], []]


@pytest.mark.parametrize(
    "paths",
    [
        ["/a.mp4", "/b/c.mp4"],
        ["/d/ab/1.mp4", "/d/a/1.mp4", "/d/a.mp4"],
        ["memory://x/a.mp4", "/d/b.mp4", "memory://y/a.mp4"],
        ["http://127.0.0.1/v/a%20b.mp4", "http://127.0.0.1/v/c.mp4?x=1/2", "http://127.0.0.1/v/d+e.mp4"],
    ],
)
def test_a_python_list_gives_back_the_same_paths(paths):
    assert [video.location.url for video in load(paths).videos(range(len(paths)))] == paths


@pytest.mark.parametrize("source", [3, b"a.mp4", {"a.mp4"}, [3], [("a.mp4", 1, 2)], [("a.mp4", {})], ""])
def test_a_source_of_the_wrong_type_is_refused(source):
    with pytest.raises(UsageError):
        load(source)


def test_a_copy_in_memory_or_a_bucket_has_the_same_names_and_labels(tmp_path, s3):
    local = load(tree(tmp_path, *AWKWARD))
    for name in AWKWARD:
        fsspec.filesystem("memory").pipe_file(f"/{tmp_path.name}/{name}", name.encode())
    try:
        for url in (s3.upload(tmp_path), f"{s3.bucket}/*/*/", f"memory://{tmp_path.name}"):
            catalog = load_catalog(url, Storage(s3.storage_options), Listing(classes=local.classes))
            assert column(catalog, "label") == [0, 1, 2]
            assert contents(catalog) == contents(local)
            assert "*" in url or catalog.fingerprints == local.fingerprints
    finally:
        fsspec.filesystem("memory").rm(f"/{tmp_path.name}", recursive=True)


def test_a_web_server_serves_folders_lists_and_videos(tmp_path):
    tree(tmp_path, "v/a b/1.mp4", "v/c/2#.mp4")
    write(tmp_path / "lists/train.txt", "../v/a b/1.mp4 1\n../v/c/2#.mp4 0\n")
    quiet = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(quiet, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            base = f"http://127.0.0.1:{server.server_port}"
            assert pairs(load(f"{base}/v/")) == [("a b/1.mp4", 0), ("c/2#.mp4", 1)]
            assert pairs(load(f"{base}/v", annotations=f"{base}/lists/train.txt"))[0] == ("a b/1.mp4", 1)
            assert contents(load(f"{base}/lists/train.txt")) == [b"v/a b/1.mp4", b"v/c/2#.mp4"]
            assert contents(load(f"{base}/v/a%20b/1.mp4?token=1")) == [b"v/a b/1.mp4"]
        finally:
            server.shutdown()


def test_a_manifest_as_the_source_is_the_only_file_looked_at(tmp_path):
    class Watched(Storage):
        def info(self, url, stats=None):
            seen.append(url)
            return super().info(url, stats)

    seen = []
    manifest = write(tmp_path / "list.txt", "".join(f"c/{n}.mp4 {n % 7}\n" for n in range(5000, 0, -1)))
    assert pairs(load_catalog(manifest, Watched(), Listing())) == [
        (f"c/{n}.mp4", n % 7) for n in range(5000, 0, -1)
    ]
    assert set(seen) == {str(manifest)}


@pytest.mark.parametrize(
    "form", ["{}", "./{}", "{root}/{}", "file://{root}/{}", "../videos/{}", "videos/{}", "videos\\{}"]
)
def test_annotations_find_their_videos_however_the_paths_are_written(tmp_path, form):
    root = tree(tmp_path / "videos", "a/1.mp4", "b/1.mp4")
    lines = [f"{form.format(name, root=root)} {label}\n" for name, label in (("b/1.mp4", 0), ("a/1.mp4", 1))]
    catalog = load(root, annotations=write(tmp_path / "lists/l.txt", "".join(lines)))
    assert pairs(catalog) == [("b/1.mp4", 0), ("a/1.mp4", 1)]


def test_annotations_may_leave_out_folders_and_suffixes_and_compose_accents(tmp_path):
    stored = unicodedata.normalize("NFD", "part1/é.mp4")
    root = tree(tmp_path / "v", stored, "part2/x.y.webm")
    assert pairs(load(root, annotations=write(tmp_path / "l.txt", "é 1\nx.y 0\n"))) == [
        (stored, 1),
        ("part2/x.y.webm", 0),
    ]


def test_a_row_never_borrows_a_namesake(tmp_path):
    root = tree(tmp_path / "val", "1.mp4", "2.mp4", "old/3.mp4")
    with pytest.raises(DatasetError, match="none of its 1 row"):
        load(root, annotations=write(tmp_path / "l.txt", "train/1.mp4 0\n"))
    with pytest.warns(ClipPipesWarning, match="1 of 2 rows have no video"):
        assert pairs(load(root, annotations=write(tmp_path / "l.txt", "1.mp4 0\n3.mp4 1\n"))) == [
            ("1.mp4", 0)
        ]
    shutil.copytree(root / "old", root / "older")
    with pytest.raises(DatasetError, match=r"line 1: '3.mp4' could be any of 'old/3.mp4', 'older/3.mp4'"):
        load(root, annotations=write(tmp_path / "l.txt", "3.mp4 1\n"))


def test_mismatches_are_counted_in_one_warning(tmp_path):
    root = tree(tmp_path / "v", "a.mp4", "extra1.mp4", "extra2.mp4")
    rows = write(tmp_path / "l.csv", "path,label\n" + "".join(f"{n}.mp4,x\n" for n in range(9)) + "a.mp4,y\n")
    with pytest.warns(ClipPipesWarning) as caught:
        catalog = load(root, annotations=rows)
    assert len(caught) == 1
    assert pairs(catalog) == [("a.mp4", 1)]  # A class keeps its number when its videos are missing.
    assert (
        "9 of 10 rows" in catalog.notes[0] and "'0.mp4'" in catalog.notes[0] and "line 2" in catalog.notes[0]
    )
    assert "2 of 3 videos" in catalog.notes[1] and "'extra1.mp4'" in catalog.notes[1]
    with pytest.raises(DatasetError, match="9 of 10 rows"):
        load(root, annotations=rows, strict=True)


def test_a_list_of_folders_is_refused_when_it_is_listed(dataset):
    with pytest.raises(UsageError, match="class_000 is a folder"):
        load([dataset / "class_000", dataset / "class_001"])

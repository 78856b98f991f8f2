import gzip
import hashlib
import pickle
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes.recipes import balanced_batches, qmnist_digits
from clippipes.sources.digits.files import QMNIST_MD5
from clippipes.testing import check_pipe
from tests.idx_files import random_digits, write_idx, write_qmnist
from tests.storage.web import web_server


@pytest.fixture(scope="module")
def qmnist(tmp_path_factory):
    root = tmp_path_factory.mktemp("qmnist")
    return root, *write_qmnist(root)


def joined(batches):
    batches = list(batches)
    return {key: torch.cat([batch[key] for batch in batches]).numpy() for key in batches[0]}


def write_mnist(folder, names="train-{}-idx{}-ubyte", seed=0, count=20):
    images, extended = random_digits(count, seed=seed)
    write_idx(folder / names.format("images", 3), images)
    write_idx(folder / names.format("labels", 1), extended[:, 0].astype("u1"))
    return images, extended[:, 0]


def images_of(root, **options):
    return joined(qmnist_digits(root, shuffle=False, **options))["image"][:, 0]


def test_unshuffled_gives_every_example_once_in_file_order(qmnist):
    root, images, extended = qmnist
    pipe = qmnist_digits(root, batch_size=10, shuffle=False)
    assert [len(batch["label"]) for batch in pipe] == [10] * 10 + [3]
    assert (len(pipe), pipe.classes) == (11, list("0123456789"))
    expected = {
        "image": images[:, None],
        "label": extended[:, 0].astype("i8"),
        "index": np.arange(103),
        "valid": np.ones(103, bool),
        "extended_label": extended.astype("i8"),
    }
    found = joined(pipe)
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_array_equal(found[key], value, strict=True)


@pytest.mark.parametrize("ranks", [2, 3, 20])
def test_ranks_pad_so_that_every_example_is_valid_once(qmnist, ranks):
    pipes = [
        qmnist_digits(qmnist[0], batch_size=10, shuffle=False, rank=r, world_size=ranks) for r in range(ranks)
    ]
    batches = [batch for step in zip(*pipes, strict=True) for batch in step]
    assert {len(batch["label"]) for batch in batches} == {10}
    found = joined(batches)
    assert found["index"][found["valid"]].tolist() == list(range(103))


def test_shuffled_batches_keep_images_with_their_labels_on_any_workers(qmnist):
    root, images, extended = qmnist
    loader = cp.Loader(qmnist_digits(root, batch_size=10))
    first, second = joined(loader), joined(loader)
    assert len(set(first["index"])) == len(first["index"]) == 100
    assert first["index"].tolist() != second["index"].tolist()
    assert np.array_equal(second["image"][:, 0], images[second["index"]])
    assert np.array_equal(second["extended_label"], extended[second["index"]])
    assert np.array_equal(second["label"], extended[second["index"], 0])
    assert np.array_equal(
        joined(cp.Loader(qmnist_digits(root, batch_size=10), num_workers=2))["image"], first["image"]
    )


@pytest.mark.parametrize(("key", "column"), [("label", 0), ("writer", 2), (lambda d: d.extras["writer"], 2)])
def test_balanced_by_class_or_writer(qmnist, key, column):
    options = {"classes_per_batch": 5, "examples_per_class": 6, "key": key}
    batches = list(qmnist_digits(qmnist[0], **options))
    assert [list(Counter(b["extended_label"][:, column].tolist()).values()) for b in batches] == [[6] * 5] * 3
    same = balanced_batches(cp.list_digits(qmnist[0]), **options)
    assert np.array_equal(joined(same)["image"], joined(batches)["image"])


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 16}, {"classes_per_batch": 3, "examples_per_class": 4}],
    ids=["plain", "balanced"],
)
def test_the_contract(qmnist, options):
    check_pipe(lambda: qmnist_digits(qmnist[0], **options))
    assert len(pickle.dumps(qmnist_digits(qmnist[0], **options))) < qmnist[1].nbytes / 10


def test_a_state_from_another_split_is_refused(tmp_path):
    write_qmnist(tmp_path, count=20), write_qmnist(tmp_path, "test", count=20, seed=1)
    train, test = (cp.Loader(qmnist_digits(tmp_path, split, batch_size=4)) for split in ("train", "test"))
    with pytest.raises(cp.CheckpointError, match="another dataset"):
        test.load_state_dict(train.state_dict())


def test_digits_can_be_filtered_relabelled_and_mixed(qmnist, tmp_path):
    root, images, extended = qmnist
    odd = cp.list_digits(root).filter(lambda d: d.label % 2).map(lambda d: replace(d, label=d.label // 2))
    found = joined(odd.batch(8).collate_digits())
    assert np.array_equal(found["image"][:, 0], images[extended[:, 0] % 2 == 1])
    assert np.array_equal(found["label"], found["extended_label"][:, 0] // 2)
    others, _ = write_mnist(tmp_path, seed=1)
    both = cp.Pipe([*cp.list_digits(root), *cp.list_digits(tmp_path)])
    assert np.array_equal(joined(both.batch(200).collate_digits())["image"][:, 0], [*images, *others])
    assert np.array_equal([digit.image for digit in both], [*images, *others])
    with pytest.raises(cp.UsageError, match="batch before"):
        list(cp.list_digits(root).collate_digits())


def test_the_five_splits(tmp_path):
    train, _ = write_qmnist(tmp_path, side=2)
    test, extended = write_qmnist(tmp_path, "test", 10_050, side=2, seed=1)
    nist, _ = write_qmnist(tmp_path, "nist", side=2, seed=2)
    splits = {"train": train, "test": test, "test10k": test[:10_000], "test50k": test[10_000:], "nist": nist}
    for split, images in splits.items():
        assert np.array_equal(images_of(tmp_path, split=split), images)
    assert np.array_equal(
        joined(qmnist_digits(tmp_path, "test50k", shuffle=False))["extended_label"], extended[10_000:]
    )


@pytest.mark.parametrize(
    "names",
    [
        "train-{}-idx{}-ubyte",
        "train-{}.idx{}-ubyte",
        "raw/train-{}-idx{}-ubyte.gz",
        "FashionMNIST/raw/train-{}-idx{}-ubyte",
        "EMNIST/raw/emnist-letters-train-{}-idx{}-ubyte",
    ],
)
def test_the_relatives_of_qmnist(tmp_path, s3, names):
    images, labels = write_mnist(tmp_path / "a [b]", names)
    upright = images.transpose(0, 2, 1) if "emnist" in names else images
    for root, options in ((tmp_path / "a [b]", None), (s3.upload(tmp_path / "a [b]"), s3.storage_options)):
        pipe = qmnist_digits(root, shuffle=False, storage_options=options)
        [batch] = pipe
        assert list(batch) == ["image", "label", "index", "valid"]
        assert batch["image"].is_contiguous()
        assert np.array_equal(batch["image"][:, 0], upright)
        assert np.array_equal(batch["label"], labels)
        assert pipe.classes[1] == ("a" if "emnist" in names else "1")


def test_one_of_several_datasets_is_chosen_and_never_guessed(tmp_path):
    mnist, _ = write_mnist(tmp_path / "MNIST/raw", "t10k-{}-idx{}-ubyte")
    fashion, _ = write_mnist(tmp_path / "FashionMNIST/raw", seed=1)
    with pytest.raises(cp.UsageError, match=r"several datasets.*pass dataset="):
        cp.list_digits(tmp_path)
    with pytest.raises(cp.UsageError, match="'FashionMNIST', 'MNIST'"):
        cp.list_digits(tmp_path, dataset="kmnist")
    for root in (tmp_path, tmp_path / "FashionMNIST"):
        assert np.array_equal(images_of(root, dataset="fashion-mnist"), fashion)
    assert np.array_equal(images_of(tmp_path, dataset="mnist", split="test"), mnist)
    with pytest.raises(cp.UsageError, match="only in QMNIST"):
        cp.list_digits(tmp_path, "test10k", dataset="mnist")
    train, _ = write_qmnist(tmp_path / "QMNIST/raw", count=20, seed=2)
    assert np.array_equal(images_of(tmp_path), train)
    with pytest.raises(cp.MissingFileError, match="qmnist has no test images"):
        cp.list_digits(tmp_path, "test")


@pytest.mark.parametrize(
    ("kind", "array", "cause"),
    [
        ("labels-idx1", np.zeros(19, "u1"), "train-images.* has 20 images.*train-labels.* 19 labels"),
        ("labels-idx1", np.zeros(20, "f4"), "train-labels.*integer labels"),
        ("labels-idx1", np.zeros((20, 3), "u1"), "train-labels.*integer labels"),
        ("labels-idx1", np.full(20, -2, "i1"), "train-labels.*label -2"),
        ("images-idx3", np.zeros(20, "u1"), "train-images.*uint8 images"),
    ],
)
def test_files_that_do_not_go_together_are_refused(tmp_path, kind, array, cause):
    write_mnist(tmp_path)
    write_idx(tmp_path / f"train-{kind}-ubyte", array)
    with pytest.raises(cp.DatasetError, match=cause):
        cp.list_digits(tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": "val"}, "test10k"),
        ({"classes_per_batch": 5}, "both"),
        ({"key": "writer"}, "for balanced batches"),
        ({"classes_per_batch": 5, "examples_per_class": 6, "batch_size": 32}, "leave out"),
        ({"classes_per_batch": 5, "examples_per_class": 6, "shuffle": False}, "leave out"),
        ({"classes_per_batch": 5, "examples_per_class": 6, "key": "author"}, "not a field"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": 104}, "too small"),
        ({"world_sise": 2}, "world_size"),
    ],
)
def test_refused_options(qmnist, options, cause):
    with pytest.raises(cp.UsageError, match=cause):
        qmnist_digits(qmnist[0], **options)


def test_download_fetches_what_is_missing_and_checks_it(tmp_path, monkeypatch, s3):
    served, root = tmp_path / "served", tmp_path / "new" / "root"
    images, _ = write_qmnist(served)
    with pytest.raises(cp.MissingFileError, match="download=True"):
        qmnist_digits(root)
    with web_server(served) as web:
        options = {"download": True, "download_url": web.url}
        with pytest.raises(cp.DatasetError, match=r"qmnist-train-images.*checksum"):
            qmnist_digits(root, **options)
        assert not root.exists()
        with pytest.raises(cp.UsageError, match="only QMNIST"):
            qmnist_digits(root, dataset="mnist", **options)
        for path in served.iterdir():
            monkeypatch.setitem(QMNIST_MD5, path.name, hashlib.md5(path.read_bytes()).hexdigest())
        assert np.array_equal(images_of(root, **options), images)
        (root / "qmnist-train-labels-idx2-int.gz").unlink()
        web.reset_counts()
        for _ in range(2):
            assert np.array_equal(images_of(root, **options), images)
        assert [request.path for request in web.log] == ["/qmnist-train-labels-idx2-int.gz"]
        assert np.array_equal(
            images_of(f"{s3.bucket}/q", storage_options=s3.storage_options, **options), images
        )


def test_a_web_folder_with_or_without_index_pages(tmp_path):
    images, _ = write_qmnist(tmp_path)
    with web_server(tmp_path) as web:
        assert np.array_equal(images_of(web.url), images)
        (tmp_path / "index.html").write_text("<p>No links.</p>")
        assert np.array_equal(images_of(web.url), images)


def test_the_real_files(shared_data, tmp_path):
    folder = shared_data / "digits"
    for name in (name for name in QMNIST_MD5 if "labels" in name):
        assert hashlib.md5((folder / name).read_bytes()).hexdigest() == QMNIST_MD5[name]
    pixels = gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    mnist = joined(qmnist_digits(folder, "test", shuffle=False))
    assert mnist["image"].tobytes() == pixels
    assert mnist["label"][:5].tolist() == [7, 2, 1, 0, 4]

    shutil.copy(folder / "qmnist-test-labels-idx2-int.gz", tmp_path)
    with (tmp_path / "qmnist-test-images-idx3-ubyte").open("wb") as file:
        file.write(bytes.fromhex("00000803 0000ea60 0000001c 0000001c") + pixels)
        file.truncate(16 + 60_000 * 784)
    found = joined(qmnist_digits(tmp_path, "test10k", shuffle=False))
    assert all(np.array_equal(found[key], mnist[key]) for key in mnist)
    assert found["extended_label"][0].tolist() == [7, 4, 2578, 69, 37, 279260, 0, 0]

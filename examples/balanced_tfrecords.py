"""Five TFRecord files, one a class and of unequal lengths, give batches of exactly 5 classes × 6 examples."""

import json
import struct
import tempfile
from pathlib import Path

import google_crc32c
import torch
from torch.utils.data import default_collate

import clippipes as cp

SIZES = {"ant": 60, "bee": 24, "cat": 35, "dog": 12, "eel": 19}


def with_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def write_files(folder: Path) -> None:
    """A record can hold any bytes. These hold JSON, where TensorFlow's usually hold a `tf.train.Example`."""
    for name, size in SIZES.items():
        with (folder / f"{name}.tfrecord").open("wb") as file:
            for number in range(size):
                data = json.dumps({"name": f"{name} {number}", "features": [number / size, 1.0]}).encode()
                file.write(with_checksum(struct.pack("<Q", len(data))) + with_checksum(data))


def parse(data: bytes) -> dict:
    record = json.loads(data)
    return {"name": record["name"], "features": torch.tensor(record["features"])}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        records = cp.list_tfrecords(folder)  # Or "s3://bucket/records".
        pipe = cp.recipes.balanced_batches(records, classes_per_batch=5, examples_per_class=6)
        for batch in cp.Loader(pipe.parse_records(parse).map(default_collate)):
            counts = dict(zip(pipe.classes, batch["label"].bincount().tolist(), strict=True))
            print(counts, tuple(batch["features"].shape))

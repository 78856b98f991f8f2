"""Train an embedding with a triplet loss on 5×6 batches of digits, and report retrieval accuracy.

python examples/digit_embedding.py           # on generated digits
python examples/digit_embedding.py FOLDER    # on QMNIST, MNIST, Fashion-MNIST or KMNIST
"""

import argparse
import random
import struct
import tempfile
from itertools import islice
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

import clippipes as cp


def write_digits(folder: Path, part: str, count: int) -> None:
    """Printed digits, turned and shifted at random, in MNIST's files."""
    chance, font = random.Random(part), ImageFont.load_default(22)
    glyphs = [Image.new("L", (28, 28)) for _ in range(10)]
    for digit, glyph in enumerate(glyphs):
        ImageDraw.Draw(glyph).text((14, 14), str(digit), 255, font, anchor="mm")
    labels, pixels = bytes(chance.choices(range(10), k=count)), bytearray()
    for label in labels:
        shift = chance.uniform(-4, 4), chance.uniform(-4, 4)
        pixels += glyphs[label].rotate(chance.uniform(-30, 30), translate=shift).tobytes()
    (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)


def embed(model: nn.Module, batch: dict) -> torch.Tensor:
    return nn.functional.normalize(model(batch["image"] / 255))


def triplet_loss(points: torch.Tensor, labels: torch.Tensor, margin: float = 0.3) -> torch.Tensor:
    """The mean over all triplets that break the margin. In a P×K batch every anchor has positives."""
    distance, same = 1 - points @ points.T, labels[:, None] == labels
    positive = same & ~torch.eye(len(labels), dtype=torch.bool)
    excess = (distance[:, :, None] - distance[:, None, :] + margin).relu()
    excess = excess * (positive[:, :, None] & ~same[:, None, :])
    return excess.sum() / excess.count_nonzero().clamp(min=1)


@torch.no_grad()
def retrieval_accuracy(model: nn.Module, batches: list[dict]) -> float:
    """How often an image's nearest other image is of its class."""
    points = torch.cat([embed(model, batch) for batch in batches])
    labels = torch.cat([batch["label"] for batch in batches])
    nearest = (points @ points.T).fill_diagonal_(-2).argmax(1)
    return (labels[nearest] == labels).float().mean().item()


def train(root: Path, epochs: int) -> None:
    loader = cp.Loader(cp.recipes.qmnist_digits(root, classes_per_batch=5, examples_per_class=6))
    test = list(islice(cp.recipes.qmnist_digits(root, "test", batch_size=500, shuffle=False), 10))
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(4)),
        *(nn.Flatten(), nn.Linear(128, 32)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    print(f"untrained: retrieval accuracy {retrieval_accuracy(model, test):.1%}")
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            triplet_loss(embed(model, batch), batch["label"]).backward()
            optimizer.step()
        print(f"epoch {epoch}: retrieval accuracy {retrieval_accuracy(model, test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a folder or URL of IDX files; by default, generated ones")
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.folder is None:
            write_digits(Path(scratch), "train", 3000)
            write_digits(Path(scratch), "t10k", 500)
        train(arguments.folder or Path(scratch), arguments.epochs)

"""Fine-tune VideoMAE with Hugging Face's Trainer, on one process or under torchrun.

With no arguments, a tiny model learns generated videos. For a real run:

    python examples/finetune_videomae.py --train k400/train --val k400/val --model MCG-NJU/videomae-base
"""

import argparse
import tempfile

from transformers import TrainingArguments, VideoMAEConfig, VideoMAEForVideoClassification

import clippipes as cp
from clippipes.compat.transformers import Trainer
from clippipes.testing import write_motion_dataset

normalize = cp.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def model_inputs(batch):
    """Evaluation has an axis of views, which is of length one here."""
    video = batch["video"].flatten(0, -5)
    return {"pixel_values": normalize(video), "labels": batch["label"]}


def accuracy(outputs):
    return {"accuracy": (outputs.predictions.argmax(-1) == outputs.label_ids).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--train", "--val", "--model", "--output"):
        parser.add_argument(name)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--resume", action="store_true")
    options = parser.parse_args()
    if options.train is None:
        write_motion_dataset("memory://motion", videos_per_class=6)
    source = options.train or "memory://motion"
    clip = (
        {"num_frames": 16, "stride": 4, "size": 224}
        if options.model
        else {"num_frames": 4, "stride": 2, "size": 32}
    )
    train = cp.recipes.kinetics_train(source, batch_size=4, layout="TCHW", **clip)
    val = cp.recipes.kinetics_eval(
        options.val or source,
        batch_size=5,
        clips_per_video=1,
        crops=1,
        layout="TCHW",
        classes=train.classes,
        **clip,
    )
    labels = {"id2label": dict(enumerate(train.classes))}
    if options.model:
        model = VideoMAEForVideoClassification.from_pretrained(options.model, **labels)
    else:
        tiny = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = VideoMAEForVideoClassification(
            VideoMAEConfig(image_size=32, patch_size=8, num_frames=4, **tiny, **labels)
        )
    arguments = TrainingArguments(
        options.output or tempfile.mkdtemp(),
        num_train_epochs=options.epochs,
        learning_rate=5e-5 if options.model else 3e-3,
        dataloader_pin_memory=False,
        report_to=[],
    )
    data = {"train_dataset": train.map(model_inputs), "eval_dataset": val.map(model_inputs)}
    trainer = Trainer(model, arguments, compute_metrics=accuracy, **data)
    trainer.train(resume_from_checkpoint=options.resume)
    print("accuracy {eval_accuracy:.2f}".format(**trainer.evaluate()))


if __name__ == "__main__":
    main()

"""Validates imperfect models on 1, 2 and 3 ranks, and writes their scores to JSON files.

python -m tests.dense.ranks FOLDER
"""

import json
import os
import sys
from pathlib import Path

import torch

from lightning_fastload import DetectionDataModule, SegmentationDataModule
from lightning_fastload.models.dense import Detector, Segmenter
from tests.support.trainers import quiet_trainer


class Shifted(Segmenter):
    def validation_step(self, batch, batch_idx):
        # Not rolled around, which would depend on how the batch is padded.
        self._answers = lambda _: torch.nn.functional.pad(batch.masks, (3, -3)) % 255
        super().validation_step(batch, batch_idx)


class Jittered(Detector):
    def validation_step(self, batch, batch_idx):
        found = [
            each | {"boxes": each["boxes"] + each["image_id"] % 4, "scores": each["boxes"].sum(dim=1).sin().abs()}
            for each in batch.targets
        ]
        self._answers = lambda _: found
        super().validation_step(batch, batch_idx)


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    for ranks in (3, 2, 1):  # The last one runs in this process, which cannot be forked safely afterwards.
        scores = {}
        for model, kind in ((Shifted, SegmentationDataModule), (Jittered, DetectionDataModule)):
            trainer = quiet_trainer(devices=ranks, strategy="ddp_fork" if ranks > 1 else "auto")
            data = kind(folder / "data", backend="cpu", batch_size=2, num_workers=0)
            scores |= trainer.validate(model(4, "test_resnet", channels=8), datamodule=data, verbose=False)[0]
        (folder / f"{ranks}.json").write_text(json.dumps(scores))

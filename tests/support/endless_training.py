"""Trains on our workers, and on torch's, until a signal ends it."""

import signal
import sys
import time
from pathlib import Path

from tests.support.kinds import IMAGES
from tests.support.trainers import Recorder, quiet_trainer


class Announces(Recorder):
    def training_step(self, batch, batch_idx):
        if self.global_step == 3:
            print("training", flush=True)
        time.sleep(0.01)
        return super().training_step(batch, batch_idx)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits that it is ignored.
    folder = Path(sys.argv[1])
    beside = IMAGES.build(folder, backend="pytorch", num_workers=1).train_dataloader()
    next(iter(beside))
    quiet_trainer(max_epochs=10_000).fit(Announces(len), datamodule=IMAGES.build(folder, num_workers=2))

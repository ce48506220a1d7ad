"""Loads batches that are larger than /dev/shm, in a program that has chosen the spawn start method."""

import multiprocessing
import sys

if __name__ == "__main__":
    from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe

    multiprocessing.set_start_method("spawn")
    for backend, size in (("cpu", 320), ("pytorch", 32), ("pytorch", 320)):
        data = ImageDataModule(sys.argv[1], backend=backend, recipe=ImageRecipe(size), batch_size=11, num_workers=1)
        try:
            print(f"{backend} at {size}: {sum(len(batch.ids) for batch in data.train_dataloader())} samples")
        except FastloadError as error:
            print(error)
        data.teardown()
